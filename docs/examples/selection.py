"""One question, with all 36 notes pasted in and with those that trimtab selects."""

import json
from pathlib import Path

from context_api import inspect, post, text_sent

QUESTION = "When do production deploys of the billing service run?"
notes = [json.loads(line) for line in Path(__file__).with_name("handbook.jsonl").read_text().splitlines()]

for note in notes:
    post("handbook", "notes", note)
# Without its date and source, a model could not tell the stale note from the current one.
pasted = "\n".join([*(f"{note['text']} ({note['created']}, {note['source']})" for note in notes), QUESTION])
everything = inspect("handbook", [{"role": "user", "content": pasted}])["tokens_received"]
selected = inspect("handbook", [{"role": "user", "content": QUESTION}])

print(text_sent(selected))
print(f"{len(notes)} notes pasted: {everything} tokens; selected: {selected['tokens_sent']}")
print(f"{everything / selected['tokens_sent']:.1f} times fewer")
