"""Says once for each field that it keeps calls and results from being shortened."""

import json
from collections.abc import Set

from trimtab.telemetry.logs import logger

# Clients choose the names, so they must not be able to fill the log or the memory.
MAX_LOGGED_FIELDS = 100


class ForeignFields:
    def __init__(self) -> None:
        self._logged: set[str] = set()

    def note(self, names: Set[str]) -> None:
        for name in sorted(names - self._logged)[: MAX_LOGGED_FIELDS - len(self._logged)]:
            self._logged.add(name)
            logger.warning(
                "calls and results with the field %s keep their bytes and their place: "
                "a program may read them, or a later message refer to them",
                json.dumps(name),
            )
