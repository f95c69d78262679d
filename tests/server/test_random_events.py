"""Several callers and replicas on one store, under events in a seeded random order.

The store stalls or fills, replicas restart, replies are lost, and the policy, the mode, a model or a key changes.

Every caller opens with the same task and reads the same files, so only their keys and labels tell them apart.
"""

import math
import os
import random
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import pytest

from tests.support.edge import CLEARING, eventually
from tests.support.histories import TASK, user
from tests.support.providers_client import reads
from tests.support.providers_runs import REF, ROUTES, recall_of, records_in, share_clock, through_proxy
from tests.support.proxy import serving
from trimtab.policy import folder
from trimtab.server.config import Config
from trimtab.store.base import StoreUnavailable
from trimtab.store.open import open_store

POLICIES = (
    "",
    "results: {keep_last: 2}",
    "cache: {breaks: always}\nresults: {keep_last: 3}",
    "extends: aggressive",
    "notes: {top: 2}",
    "extends: lossless",
    "tools: {max: 1}",
    "mode: shadow",
    "rollout: 0.5",
)
SEEDS = range(150 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 6)
OTHER_MODEL = {"gpt-5.6": "gpt-5.6-sol", "claude-opus-5-5": "claude-fable-5-1"}
STEPS_TO_AGREE = 3
SMALL_WINDOW = 3000


class Link:
    """One replica's way to the store. It serves `calls_left` more calls, and then stalls. A full one reads."""

    is_full = False

    def __init__(self, store):
        self._store, self.address, self.ledger, self.calls_left = store, store.address, store.ledger, math.inf

    async def close(self):
        pass

    def __getattr__(self, name):
        async def call(*arguments, **options):
            self.calls_left -= 1
            if self.calls_left < 0 or (self.is_full and name in ("write", "add", "put_notes")):
                raise StoreUnavailable("stalled")
            return await getattr(self._store, name)(*arguments, **options)

        return call


@dataclass
class Caller:
    name: str  # all that is private to it holds this word
    team: str
    key: str
    user: str = ""
    window: int | None = None  # the provider gives this key a smaller one
    agent: object = None
    steps: int = 0
    calm: int = 0  # its steps since anything went wrong
    known: bool = False  # the store has had one of its steps; until then its history is like any that is new
    last: list = field(default_factory=list)  # the answered prompts of its latest step, in all its tries
    lost: list = field(default_factory=list)  # those of the next step, whose replies it never got

    @property
    def headers(self):
        labels = {"x-trimtab-team": self.team} | ({"x-trimtab-user": self.user} if self.user else {})
        return {"authorization": f"Bearer {self.key}"} | labels


class World(AsyncExitStack):
    """Checks each step as it is taken, and prints what happened, for a failure's report."""

    def __init__(self, seed, path, log):
        super().__init__()
        self.random, self.path, self.log = random.Random(seed), path, log
        self.route = ROUTES[("chat", "messages, bound", "responses")[seed % 3]]
        self.callers = [
            Caller("ocelot", "default", "shared", user="one"),
            Caller("walrus", "default", "shared", user="two"),
            Caller("gibbon", "default", "small", window=SMALL_WINDOW),
            Caller("toucan", "other", "shared"),
        ]
        self.replicas, self.counted, self.logged, self.is_full = {}, 0, 0, False

    async def open(self):
        self.provider = await self.enter_async_context(self.route.provider().running())
        self.store = open_store(f"sqlite:///{self.path / 'store.db'}")
        self.push_async_callback(self.store.close)
        self.policies = self.path / "policies"
        self.policies.mkdir()
        self.reload(self.random.choice(POLICIES))
        (self.policies / "other.yaml").write_text("extends: default")
        for place in range(2):
            await self.start(place)
            self.push_async_callback(self.stop, place)
        for caller in self.callers:
            caller.agent = self.route.agent(None, headers=caller.headers, lines=50)
            caller.agent.history.append(user(TASK))
            if caller.user or caller.team != "default":
                note = {"text": f"The nightly export fails when {caller.name} holds the lock."}
                client = self.replicas[0][0].client
                assert (await client.post("/api/context/notes", json=note, headers=caller.headers)).status_code == 201

    def reload(self, policy):
        print("reload", repr(policy))
        (self.policies / "default.yaml").write_text(policy)
        for proxy, _, _ in self.replicas.values():
            proxy.app.runtime.policies.refresh()

    async def start(self, place):
        link, stack = Link(self.store), AsyncExitStack()
        config = Config(upstream=self.provider.url, policies=str(self.policies))
        proxy = await stack.enter_async_context(serving(config, self.provider, link))
        share_clock(proxy, self.provider)
        self.replicas[place] = proxy, link, stack

    async def stop(self, place):
        proxy, _, stack = self.replicas.pop(place)
        self.counted += (await proxy.metrics()).total("cache_breaks_total")
        await stack.aclose()

    async def disturb(self):
        caller, place = self.random.choice(self.callers), self.random.randrange(2)
        weights = {"step": 16, "stall": 3, "restart": 1, "reload": 2, "retry": 2, "fill": 1, "model": 1, "key": 1}
        event = self.random.choices(list(weights), weights.values())[0]
        if event == "fill":
            self.is_full = not self.is_full
            print("the store is full:", self.is_full)
        elif event == "model":
            caller.agent.fields["model"] = self.random.choice([self.route.model, OTHER_MODEL[self.route.model]])
        elif event == "key" and caller.steps and not caller.window:
            caller.key += "+"
            caller.agent.headers = caller.headers
        elif event == "restart":
            print(place, "restarts")
            await self.stop(place)
            await self.start(place)
        elif event == "reload":
            self.reload(self.random.choice(POLICIES))
        elif event == "stall":
            await self.step(caller, place, calls_left=self.random.choice([0, 0, self.random.randrange(8)]))
        else:
            await self.step(caller, place, lose_reply=event == "retry")

    async def step(self, caller, place, calls_left=math.inf, lose_reply=False):
        (proxy, link, _), agent, provider = self.replicas[place], caller.agent, self.provider
        history, first, requests = list(agent.history), len(provider.prompts), len(records_in(self.log))
        provider.limit, provider.otherwise = caller.window or 1_000_000, self.model_for(caller)
        agent.client, link.calls_left, link.is_full = proxy.client, calls_left, self.is_full
        reply = await agent.step()
        await eventually(lambda: len(records_in(self.log)) > requests)
        await proxy.app.runtime.engine.chores.finish()
        link.calls_left, record, prompts = math.inf, records_in(self.log)[-1], provider.prompts[first:]
        print(
            f"{caller.name} step {caller.steps} at {place}, store calls {calls_left}, lost {lose_reply}: "
            f"{record.breaks} {record.own_calls} {record.retries} {record.overflow} {record.failed_stages}"
        )
        caller.calm = 0 if record.failed_stages else caller.calm + 1
        self.check(caller, prompts, record)
        answered = [prompt for prompt in prompts if prompt.usage]
        if lose_reply:
            agent.history, caller.lost = history, caller.lost + answered
            return
        caller.known |= not record.failed_stages
        caller.steps, caller.last, caller.lost = caller.steps + 1, caller.lost + answered, []
        if not reply.calls:
            agent.history.append(user(f"Now look at part {caller.steps} of the nightly export."))

    def model_for(self, caller):
        """It may recall before it goes on, and what it searches for is its caller's alone."""
        recalls = [self.random.random() < 0.3]

        def answer(prompt):
            if recalls.pop() if recalls else False:
                refs = REF.findall(prompt.text)
                if refs and "context_recall" in prompt.tools:
                    return {"calls": [recall_of(refs[-1], search=caller.name)]}
            if caller.steps % 6 == 5:
                return {"text": "Done."}
            return {"calls": [("read_file", {"path": f"src/part_{caller.steps}.py"})]}

        return answer

    def check(self, caller, prompts, record):
        others = [each.name for each in self.callers if each is not caller]
        assert not [name for name in others for prompt in prompts if name.encode() in prompt.body]
        assert set(record.failed_stages) <= {"store"}
        if not caller.window:
            assert (record.window, record.overflow) == (None, "")
        self.logged += 0 if record.shadow else len(record.breaks)
        answered = [prompt for prompt in prompts if prompt.usage]
        # A recall ends its request's prompt, so a replica that never learnt of it still finds all before it cached.
        if caller.known and not any(answered[0].extends(earlier) for earlier in caller.last + caller.lost):
            assert record.breaks, "a break was not counted"
        if caller.calm > STEPS_TO_AGREE and caller.last:
            assert "drift" not in record.breaks and not record.retries
            assert record.breaks or answered[0].extends(caller.last[-1])


@pytest.fixture
async def world(seed, tmp_path, log, monkeypatch):
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0)
    async with World(seed, tmp_path, log) as world:
        await world.open()
        yield world


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_caller_harms_another_and_every_break_is_counted(world, log):
    for _ in range(60):
        await world.disturb()
    world.is_full = False
    for turn in range(STEPS_TO_AGREE + 2):
        for caller in world.callers:
            await world.step(caller, turn % 2)
    live = [(await proxy.metrics()).total("cache_breaks_total") for proxy, _, _ in world.replicas.values()]
    assert world.counted + sum(live) == world.logged > 0
    assert any(record.window == SMALL_WINDOW for record in records_in(log))


@pytest.mark.parametrize("seed", [0])
async def test_what_a_replica_sent_without_the_store_stays_sent_once_it_is_back(world, log):
    caller = world.callers[0]
    world.reload("")
    for place, calls_left in [(0, math.inf), (0, math.inf), (1, 0), (1, 0), (1, math.inf), (0, math.inf)]:
        await world.step(caller, place, calls_left)
    assert [caller.name in prompt.text for prompt in world.provider.prompts] == [True, True, False, False, False, False]
    assert [record.breaks for record in records_in(log)] == [[], [], ["drift"], [], [], []]


async def twins(start):
    """Two runs of one caller that have read alike, the first with a recall before its newest reply."""
    provider, proxy, first = await through_proxy(start, ROUTES["chat"], CLEARING)
    provider.script.extend(reads(3))
    await first.ask(TASK)
    first.history.append(user("Go on."))
    second = ROUTES["chat"].agent(proxy.client)
    second.history = list(first.history)
    recall = {"calls": [recall_of(REF.findall(provider.last.text)[-1], search="ocelot")]}
    provider.script.extend([recall, *reads(1, first=3)[:1]])
    await first.step()
    return provider, first, second


async def test_a_try_whose_reply_was_lost_leaves_no_hidden_turn_behind(start, log):
    provider, _, retry = await twins(start)
    provider.script.extend(reads(1, first=3))
    await retry.step()
    await retry.step()
    assert "ocelot" not in provider.last.text
    assert "drift" not in [reason for record in records_in(log) for reason in record.breaks]


async def test_runs_that_read_alike_and_then_part_each_keep_their_own_prompt(start, log):
    provider, first, second = await twins(start)
    provider.script.extend(reads(1, first=4))
    await second.step()
    for agent in (first, second):
        await agent.step()
        assert ("ocelot" in provider.last.text) == (agent is first)
    assert "drift" not in [reason for record in records_in(log) for reason in record.breaks]
