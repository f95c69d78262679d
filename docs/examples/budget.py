"""Where the tokens go in a request with 12 tools, a history and documents."""

from context_api import call, inspect, post, tool

ACTIONS = {
    "find": "Look up a {} by its id.",
    "list": "List a customer's {}s, newest first.",
    "update": "Change one field of a {}.",
}
TOOLS = [
    tool(f"{verb}_{thing}", text.format(thing), "id")
    for thing in ("order", "parcel", "invoice", "refund")
    for verb, text in ACTIONS.items()
]
NOTES = [
    ("document", "returns.md", "A damaged parcel earns a full refund within 30 days. Ask for a photo of the box."),
    ("document", "payments.md", "A refund takes five working days. For a damaged parcel it includes the postage."),
    ("example", "replies.md", "Sorry that the parcel came damaged. I have started a full refund."),
    ("fact", "facilities", "The Ghent warehouse closes at noon on Fridays."),
]
ORDER = '{"id": "A-1042", "status": "delivered", "parcel": "P-77", "total": 36.5, "items": ["teapot", "two cups"]}'
SCANS = "\n".join(
    f"May {day}, 09:{day}0: scanned at {place}" for day, place in enumerate(["Ghent", "Lille", "Paris", "the door"], 2)
)
MESSAGES = [
    {"role": "system", "content": "You help the customers of a crockery shop. Be brief, and check before you promise."},
    {"role": "user", "content": "Where is order A-1042?"},
    *call(1, "find_order", {"id": "A-1042"}, ORDER),
    *call(2, "find_parcel", {"id": "P-77"}, SCANS),
    {"role": "assistant", "content": "It reached your door on May 5."},
    {"role": "user", "content": "The parcel was damaged. Can I get a refund?"},
]

for kind, source, text in NOTES:
    post("budget", "notes", {"kind": kind, "source": source, "key": source, "text": text})
answer = inspect("budget", MESSAGES, TOOLS)
for layer, tokens in answer["layers"].items():
    print(f"{layer:<13}{tokens:>5}")
print(f"{'total':<13}{answer['tokens_sent']:>5}")
