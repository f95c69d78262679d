"""Who may read what: episodes, the model's notes, recorded prompts and the ledger."""

import base64
import time
from datetime import UTC, datetime

import pytest

from tests.support.histories import TOOLS, assistant, run, step, user
from trimtab.notes.notes import Note, Saved
from trimtab.policy.source import hash_key

NOTES, LEDGER, PAGE = "/api/context/notes", "/api/context/requests", "/trimtab/"
ADMIN, NETWORK = "admin-key-1", "0.0.0.0"
LABEL = {"X-Session-Id": "s1", "X-Trimtab-User": "ann"}
WORK = [*run(2, lines=2), *step(2, "Error: disk full", name="run_command")]
ASKING = [user("Why did the nightly export fail?")]
NORTH = f"api_keys_sha256: [{hash_key('ann')}, {hash_key('bo')}]\nviewer_keys_sha256: [{hash_key('viewer')}]\n"


def key(value):
    return {"Authorization": f"Bearer {value}"} if value else {}


async def worked(proxy, headers):
    reply = await proxy.chat(WORK, tools=TOOLS, headers=headers)
    await proxy.idle()
    return reply.headers["x-trimtab-request-id"]


async def read(proxy, path, headers):
    return (await proxy.client.get(path, headers=headers)).text


async def stored(proxy):
    return await proxy.app.runtime.engine.notebook.everything("default")


@pytest.mark.parametrize("share", ["conversation", "user", "team"])
async def test_an_episode_reaches_only_its_key_and_the_admin(start, share):
    proxy = await start(f"notes: {{share: {share}}}", admin_key=ADMIN)
    await worked(proxy, LABEL | {"x-api-key": "ann"})
    [episode] = await stored(proxy)
    for stranger in (LABEL, LABEL | key("bo")):
        assert "disk full" not in await read(proxy, f"{NOTES}?q=disk", stranger)
        assert "disk full" not in (await proxy.sent(ASKING, headers=stranger)).text
        assert (await proxy.client.delete(f"{NOTES}/{episode.id}", headers=stranger)).status_code == 404
    for reader in (LABEL | key("ann"), LABEL | key(ADMIN), key(ADMIN)):
        assert "disk full" in await read(proxy, NOTES, reader)
    assert "disk full" in (await proxy.sent(ASKING, headers=LABEL | key("ann"))).text


@pytest.mark.parametrize("owner", ["ann", "local"])
async def test_an_attached_episode_is_not_replayed_to_a_stranger_with_the_same_history(start, owner):
    proxy, mine = await start(), LABEL | key(owner.replace("local", ""))
    await worked(proxy, mine)
    later = [*ASKING, assistant("Hm."), user("Thanks.")]
    for messages in (ASKING, later):
        assert "disk full" in (await proxy.sent(messages, headers=mine)).text
    for messages in (later, [*later, assistant("Sure."), user("Bye.")]):
        assert "disk full" not in (await proxy.sent(messages, headers=LABEL | key("bo"))).text


async def test_beyond_loopback_no_label_opens_an_episode_that_no_key_made(start):
    proxy = await start(host=NETWORK)
    await worked(proxy, LABEL)
    assert len(await stored(proxy)) == 1
    assert "disk full" not in await read(proxy, NOTES, LABEL) + (await proxy.sent(ASKING, headers=LABEL)).text


async def test_an_episode_of_an_earlier_release_stays_whole_for_the_admin_alone(start):
    proxy, then = await start(admin_key=ADMIN), datetime(2020, 1, 1, tzinfo=UTC)
    old = Note(id="e", text="disk full", created=then, kind="episode", conversation="s1", automatic=True)
    await proxy.app.runtime.engine.notebook.put("default", [Saved(old, ())])
    await proxy.app.runtime.engine.notebook.delete_expired("default")
    assert "disk full" not in await read(proxy, NOTES, LABEL) + await read(proxy, NOTES, LABEL | key("ann"))
    assert (await proxy.client.get(NOTES, headers=key(ADMIN))).json()["notes"] == [old.as_json()]


async def test_an_episode_leaves_the_store_after_record_days_and_a_persons_note_stays(start, monkeypatch):
    proxy, now = await start("record_days: 2"), time.time()
    await proxy.client.post(NOTES, json={"text": "The gate shuts at six."})
    await worked(proxy, LABEL)
    _, episode = await stored(proxy)
    for days, is_kept in ((1.9, True), (2.1, False)):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86_400)
        assert ("disk full" in await read(proxy, NOTES, LABEL)) == is_kept
    await proxy.app.runtime.engine.notebook.delete_expired("default")
    assert await proxy.app.runtime.store.read_notes("default", [episode.id]) == [None]
    assert [note.text for note in await stored(proxy)] == ["The gate shuts at six."]


async def test_record_off_writes_no_episode(start):
    proxy = await start("record: off")
    await worked(proxy, LABEL)
    assert await stored(proxy) == []


@pytest.mark.parametrize(("share", "is_shared"), [("conversation", False), ("user", False), ("team", True)])
async def test_the_models_note_passes_between_keys_only_where_the_team_shares_it(start, share, is_shared):
    proxy = await start(f"own_tools: [remember]\nnotes: {{share: {share}}}")
    proxy.upstream.script.append({"calls": [("context_remember", {"text": "The disk is full."})]})
    await proxy.sent(run(1), tools=TOOLS, headers=LABEL | key("ann"))
    assert "disk is full" in await read(proxy, NOTES, LABEL | key("ann"))
    assert ("disk is full" in await read(proxy, NOTES, LABEL | key("bo"))) == is_shared


async def test_a_recorded_prompt_opens_only_to_its_key_and_the_admin(start):
    proxy = await start(teams={"north": f"{NORTH}record: prompts"}, admin_key=ADMIN, host=NETWORK)
    request = await worked(proxy, key("placeholder") | {"x-api-key": "ann"})
    for reader, sees in (("ann", True), (ADMIN, True), ("bo", False), ("viewer", False)):
        answer = await proxy.client.get(f"/t/north{LEDGER}/{request}", headers=key(reader))
        page = await read(proxy, f"/t/north{PAGE}?request={request}", key(reader))
        assert answer.json()["id"] == request and request in page
        assert ("disk full" in answer.text, "disk full" in page, "text_withheld" not in answer.json()) == (sees,) * 3


async def test_beyond_loopback_the_ledger_needs_a_key_and_with_one_any_host_will_do(start):
    proxy, host = await start(host=NETWORK, admin_key=ADMIN), {"Host": "llm.example"}
    request = await worked(proxy, key("ann"))
    for path in (LEDGER, f"{LEDGER}/{request}", f"{PAGE}?view=requests"):
        for stranger in ({}, key("ann"), key(ADMIN[:-1])):
            answer = await proxy.client.get(path, headers=stranger)
            assert answer.status_code == 401 and "--admin-key" in answer.text
        assert (await proxy.client.get(path, headers=host)).status_code in (401, 403)
        assert request in await read(proxy, path, host | key(ADMIN))


async def test_a_viewer_reads_one_team_and_changes_nothing(start):
    proxy, viewer = await start(teams={"north": NORTH}), key("viewer")
    note = (await proxy.client.post(NOTES, json={"text": "The gate shuts."}, headers=key("ann"))).json()
    assert "The gate shuts." in await read(proxy, NOTES, viewer)
    for method, path in (("POST", NOTES), ("DELETE", f"{NOTES}/{note['id']}"), ("GET", f"/t/default{LEDGER}")):
        assert (await proxy.client.request(method, path, json={"text": "Hi."}, headers=viewer)).status_code == 403


async def test_no_key_of_ours_goes_upstream(start):
    proxy = await start(teams={"north": NORTH}, admin_key=ADMIN, window=4096)
    basic = {"Authorization": f"Basic {base64.b64encode(f'me:{ADMIN}'.encode()).decode()}"}
    for headers in (key(ADMIN), key("ann") | {"x-api-key": "viewer"}, {"x-gateway-key": ADMIN}, basic):
        assert (await proxy.chat(ASKING, headers=headers)).status_code == 403
        assert (await proxy.client.get("/v1/models", headers=headers)).status_code == 403
    for ours in (ADMIN, "viewer"):
        assert (await proxy.client.get(f"/v1beta/models?key={ours}")).status_code == 403
    assert not proxy.upstream.prompts + proxy.upstream.others
    asked = await proxy.client.post("/api/context/inspect", json={"model": "m", "messages": ASKING}, headers=key(ADMIN))
    assert asked.json()["window"] == 4096 and not any("authorization" in one.headers for one in proxy.upstream.others)
