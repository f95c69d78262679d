"""Turns records into runs: the requests that an agent sent, in order, each once.

A record is a whole run, or one request of a log. A log's requests are told by what the user and the model said, since
clients change the rest as they go: the date in the system prompt, the tools, old results.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import Raw

from trimtab.conversation.model import Conversation, Message, Role, ToolSet, digest_of
from trimtab.conversation.steps import Kind, parts_of, step_ends
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Dialect
from trimtab.dialects.codec import Json, as_object, as_objects
from trimtab.telemetry.plain_text import excerpt
from trimtab.traces.documents import Place
from trimtab.traces.logged import Turn
from trimtab.traces.records import Record
from trimtab.traces.template import Template, turn_starts

NAME_CHARS = 80
TASK_CHARS = 160


class Step(NamedTuple):
    """One request: the start of a record."""

    source: "Source"
    turn: Turn

    @property
    def reply(self) -> Message | None:
        return self.turn.reply

    def request(self, model: str = "") -> ChatRequest:
        return self.source.dialect.parse(self.source.template.body(self.turn.items, model or self.turn.model))

    @property
    def conversation(self) -> Conversation:
        return self.request().conversation


@dataclass(frozen=True, slots=True)
class Source:
    """A record, which shares its messages with the records that repeat them."""

    position: int
    place: Place
    name: str
    format: str
    lacks: Sequence[str]
    dialect: Dialect
    template: Template
    conversation: Conversation
    ends: Sequence[int]  # of its requests, in the conversation's messages
    turns: Sequence[Turn]

    def step(self, index: int) -> Step:
        return Step(self, self.turns[index])


@dataclass(slots=True, eq=False)
class Run:
    first: Source
    steps: list[Step] = field(default_factory=list)
    records: int = 0

    @property
    def name(self) -> str:
        return excerpt(self.first.name, NAME_CHARS)

    @property
    def task(self) -> str:
        said = (message.text for message in self.first.conversation.messages if message.role is Role.USER)
        return excerpt(next(said, ""), TASK_CHARS)


def request_ends(messages: Sequence[Message]) -> list[int]:
    """A run that ends in the model's turn was not sent again after it."""
    ends = step_ends(messages)
    return ends[:-1] if len(ends) > 1 and messages[-1].role is Role.ASSISTANT else ends


def runs_of(records: Iterable[Record]) -> list[Run]:
    shelf, threads = _Shelf(), _Threads()
    sources, sessions, replayed = [], list[Run](), set[str]()
    for position, record in enumerate(records):
        source = shelf.source_of(record, position)
        if not record.logged.is_session:
            sources.append(source)
            continue
        if not (record.logged.continues and sessions):
            sessions.append(Run(source))
        sessions[-1].steps += [Step(source, turn) for turn in source.turns if turn.id not in replayed]
        replayed.update(turn.id for turn in source.turns if turn.id)
    # Shortest first, so that a log may come in any order.
    for source in sorted(sources, key=lambda source: len(source.ends)):
        threads.add(source)
    return sorted((run for run in (*sessions, *threads.runs) if run.steps), key=lambda run: run.first.position)


class _Shelf:
    """Keeps one copy of each message and tool list, however many lines repeat it."""

    def __init__(self) -> None:
        self._messages: dict[Hashable, Message] = {}
        self._toolsets: dict[bytes, ToolSet] = {}
        self._encoded: dict[bytes, Raw] = {}

    def source_of(self, record: Record, position: int) -> Source:
        request, logged, toolset = record.request, record.logged, record.request.conversation.toolset
        messages = [self._messages.setdefault(_identity(message), message) for message in request.conversation.messages]
        toolset = self._toolsets.setdefault(toolset.digest, toolset)
        key = next((key for key in ("messages", "input") if isinstance(logged.body.get(key), list)), "")
        items = logged.body[key] if key else []
        ends = request_ends(messages) if request.editable else [len(messages)]
        turns = logged.turns if logged.is_session else _turns_of(record, messages, ends, key)
        fields = {name: self._shared(value) for name, value in logged.body.items() if name != key}
        return Source(
            position,
            record.place,
            logged.name,
            record.format,
            logged.lacks,
            record.dialect,
            Template(fields, key, list(map(self._shared, items)), logged.cache_control or _breakpoint_in(items)),
            replace(request.conversation, messages=messages, toolset=toolset),
            ends,
            turns,
        )

    def _shared(self, value: object) -> Raw:
        encoded = codec.dumps(value)
        return self._encoded.setdefault(encoded, Raw(encoded))


def _breakpoint_in(items: Sequence[object]) -> Json | None:
    """A run that was saved whole keeps only its last request's breakpoint. Each earlier request ended in one too."""
    blocks = (block for item in as_objects(items)[-3:] for block in as_objects(item.get("content")))
    return next((as_object(block["cache_control"]) for block in blocks if block.get("cache_control")), None)


def _turns_of(record: Record, messages: Sequence[Message], ends: Sequence[int], key: str) -> list[Turn]:
    """Each of the model's turns answered a request. Only of the last may a log know the time and the usage."""
    items = record.logged.body[key] if key else []
    replies = (index for index, message in enumerate(messages) if message.role is Role.ASSISTANT)
    starts = dict(zip(replies, turn_starts(items, key), strict=False))
    turns = [
        Turn(
            starts.get(end, len(items)),
            record.request.model,
            None,
            None,
            messages[end] if end < len(messages) else None,
        )
        for end in ends
    ]
    return [*turns[:-1], *record.logged.turns] if record.logged.turns else turns


class _Threads:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self._waiting: defaultdict[Hashable, list[Run]] = defaultdict(list)  # by where each run stands now
        self._stands_at: dict[Run, list[Hashable]] = {}
        self._logged: dict[Hashable, Run] = {}  # by every point at which a record ended

    def add(self, source: Source) -> None:
        marks, last = _marks_of(source), len(source.ends) - 1
        run, start = self._continued(source, marks) or (Run(source), 0)
        if not run.records:
            self.runs.append(run)
        elif run.steps[-1].reply is None and start and run in self._waiting[marks[start - 1].asked]:
            origin, turn = run.steps[-1]
            run.steps[-1] = Step(origin, turn._replace(reply=source.step(start - 1).reply))
        run.steps += map(source.step, range(start, last + 1))
        run.records += 1
        for mark in self._stands_at.get(run, ()):
            self._waiting[mark].remove(run)
        self._stands_at[run] = [marks[last].answered or marks[last].asked]
        if last > 1 and not marks[last].answered:
            self._stands_at[run].append(_tail_of(source, last, len(source.ends)))
        for mark in self._stands_at[run]:
            self._waiting[mark].append(run)
        self._logged[self._stands_at[run][0]] = run

    def _continued(self, source: Source, marks: Sequence["_Marks"]) -> tuple[Run, int] | None:
        """The run that this record belongs to, and the first of its steps that the run lacks."""
        last = len(marks) - 1
        for step in reversed(range(last)):
            if waiting := self._waiting.get(marks[step].answered) or self._waiting.get(marks[step].asked):
                return self._likeliest(waiting, source), step + 1
            # A retry or a fork. Outside a log, a record that resembles another is a run of its own.
            logged = self._logged.get(marks[step].asked)
            if step == last - 1 and logged and logged.records > 1 and not marks[last].answered:
                return logged, last
        # A client that drops its oldest step for each new one.
        if last > 1 and (waiting := self._waiting.get(_tail_of(source, last - 1, len(source.ends)))):
            is_new = _tail_of(source, last, 0) != _tail_of(source, last - 1, 0)
            return (waiting[0], last) if is_new else None
        return None

    @staticmethod
    def _likeliest(runs: Sequence[Run], source: Source) -> Run:
        """Runs of one task can differ in their results or their system prompt alone."""
        for run in runs if len(runs) > 1 else ():
            last = run.steps[-1].source
            sent = last.conversation.messages[: last.ends[-1]]
            if sent == source.conversation.messages[: len(sent)]:
                return run
        return runs[0]


class _Marks(NamedTuple):
    asked: bytes  # of all that was said up to a request
    answered: bytes  # and of the reply to it; empty where the record lacks that


def _marks_of(source: Source) -> list[_Marks]:
    conversation, marks, link = source.conversation, [], b""
    for start, end in zip([0, *source.ends], source.ends, strict=False):
        spoken = (part for part in parts_of(conversation, start, end) if part.kind not in (Kind.SYSTEM, Kind.RESULT))
        link = digest_of(link, *(text for part in spoken for text in _words_of(conversation.messages[part.index])))
        reply = conversation.messages[end] if end < len(conversation.messages) else None
        marks.append(_Marks(link, digest_of(link, "reply", *_words_of(reply)) if reply else b""))
    return marks


def _words_of(message: Message) -> list[str]:
    return [message.text, *(text for call in message.calls for text in (call.name, call.arguments))]


def _tail_of(source: Source, step: int, length: int) -> Hashable:
    return length, *map(_identity, source.conversation.messages[source.ends[step - 1] : source.ends[step]])


def _identity(message: Message) -> Hashable:
    return message.digest, message.call_id, *(call.id for call in message.calls)
