"""A length of time, as a policy writes it."""

# Hours up to a day, or minutes. It has `off` too, since msgspec applies it to every string of a union.
PATTERN = r"^(?:off|(?:[1-9]|1[0-9]|2[0-3])(?:\.[0-9]{1,2})? ?h|24 ?h|[1-9][0-9]{0,2} ?m(?:in)?)$"


def seconds_in(time: str) -> int:
    """0 for `off`."""
    if time == "off":
        return 0
    return round(float(time.rstrip("hmin ")) * (3600 if time.endswith("h") else 60))
