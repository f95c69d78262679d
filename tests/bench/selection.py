"""How selection's time grows with the number of notes. Run it as `python -m tests.bench.selection`."""

import asyncio
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import accumulate

from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import Note, Saved, Scope
from trimtab.policy.schema import NotesPolicy
from trimtab.store.open import open_store

SIZES = (1_000, 10_000)
QUERIES = 200

COMMON = """service deploy database team customer release error request config test build server user job api cache
queue report invoice order payment index backup alert region cluster schema token limit timeout retry owner review
branch pipeline metric dashboard incident rollback migration replica bucket contract budget vendor ticket sprint
latency storage network gateway certificate audit export import search billing refund warehouse shipment forecast"""
GLUE = ["the", "is", "for", "of", "in", "and", "to", "on", "with", "after"]


class Writer:
    """Prose with the statistics that matter to an index: word frequencies follow Zipf's law over a large vocabulary."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aiou"]
        self.words = COMMON.split() + ["".join(self.random.choices(syllables, k=3)) for _ in range(20_000)]
        self.weights = list(accumulate(1 / (rank + 3) for rank in range(len(self.words))))

    def content(self, count):
        return self.random.choices(self.words, cum_weights=self.weights, k=count)

    def sentence(self, words):
        return " ".join(f"{word} {self.random.choice(GLUE)}" for word in words).capitalize() + "."

    def note(self, number):
        kind = self.random.choices(["fact", "working", "episode", "document"], [14, 3, 2, 1])[0]
        words = self.content(self.random.randint(60, 120) if kind == "document" else self.random.randint(6, 18))
        created = datetime.now(UTC) - timedelta(days=self.random.uniform(0, 400))
        return Note(id=f"n{number}", text=self.sentence(words), kind=kind, created=created)

    def question(self, note, stray_words):
        """Half of a note's words, and others that have nothing to do with it."""
        words = note.text.lower().split()[::2]
        return self.sentence(self.random.sample(words, min(len(words) // 2, 6)) + self.content(stray_words))


async def _measure(folder):
    writer, store = Writer(seed=1), open_store(f"sqlite://{folder}/bench.db")
    notebook, notes = Notebook(store), [writer.note(number) for number in range(max(SIZES))]
    figures = {}
    for size in SIZES:
        await notebook.put(f"team{size}", [Saved(note, ()) for note in notes[:size]])
        started = time.perf_counter()
        await notebook.state(Scope(f"team{size}"))
        figures[f"load_ms_{size}"] = (time.perf_counter() - started) * 1e3
    for name, stray_words in (("", 3), ("long_query_", 300)):
        times, found = {size: [] for size in SIZES}, dict.fromkeys(SIZES, 0)
        for _ in range(QUERIES):
            for size in SIZES:  # In turn, so that a busy moment slows both alike.
                wanted = notes[writer.random.randrange(size)]
                query = writer.question(wanted, stray_words)
                started = time.perf_counter()
                chosen = await notebook.select(Scope(f"team{size}"), query, NotesPolicy(), present=())
                times[size].append((time.perf_counter() - started) * 1e3)
                found[size] += wanted in chosen
        figures |= {f"{name}select_ms_{size}": statistics.median(times[size]) for size in SIZES}
        figures[f"{name}ratio"] = statistics.median(times[SIZES[1]]) / statistics.median(times[SIZES[0]])
        if not name:
            figures |= {f"found_{size}": found[size] / QUERIES for size in SIZES}
    await store.close()
    return figures


def measure() -> dict[str, float]:
    """`ratio` is the median time to select from 10,000 notes over that from 1,000. Its target is at most 3."""
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_measure(folder))


if __name__ == "__main__":
    for figure, value in measure().items():
        print(f"{figure:28}{value:10.2f}")
