"""Hypothesis strategies for whole agent runs, with the shapes that real clients send."""

import json

from hypothesis import strategies as st

from tests.support.histories import TOOLS, assistant, call, many_tools, prose, user

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
seeds = st.integers(0, 6)


def _records(seed, rows):
    return json.dumps([{"id": f"rec_{seed}_{row}", "size": row * 3, "ok": True} for row in range(rows)], indent=2)


outputs = st.one_of(
    st.builds(prose, seeds, st.sampled_from([1, 12, 40, 90, 400])),
    st.builds(_records, seeds, st.integers(0, 40)),
    st.text(max_size=30),
    st.just("<|endoftext|> \x00 [bash output cleared, ref=r3ab]"),
)


@st.composite
def tool_steps(draw, number):
    ids = draw(st.sampled_from(["unique", "repeated"]))
    count = draw(st.sampled_from([1, 1, 1, 2, 3]))
    names = [f"call_{number}_{place}" if ids == "unique" else "call_0" for place in range(count)]
    arguments = {"path": f"file_{draw(seeds)}", "content": prose(number, draw(st.sampled_from([0, 0, 0, 30, 250])))}
    turn = {"role": "assistant", "content": draw(st.sampled_from([None, "", "Let me look."]))}
    turn["tool_calls"] = [call(draw(st.sampled_from(["read_file", "run_command"])), arguments, id_) for id_ in names]
    if draw(st.booleans()):
        turn["reasoning_content"] = "Thinking it over."
    results = [{"role": "tool", "tool_call_id": id_, "content": draw(outputs)} for id_ in names]
    if draw(st.integers(0, 5)) == 0:
        results[0]["content"] = [{"type": "text", "text": results[0]["content"]}]
    return [turn, *results]


@st.composite
def talk_steps(draw, number):
    text = f"Request {number}: leave folder_{number} alone. " + prose(number, draw(st.sampled_from([0, 0, 20])))
    content = [{"type": "text", "text": text}, IMAGE] if draw(st.integers(0, 9)) == 0 else text
    reminder = [{"role": "system", "content": f"Reminder {number}."}] if draw(st.integers(0, 9)) == 0 else []
    return [assistant(f"Answer {number}."), *reminder, user(content)]


@st.composite
def observed_steps(draw, number):
    return [assistant(f"I will look.\n```bash\ncat file_{number}\n```"), user(f"Observation: {draw(outputs)}")]


@st.composite
def runs(draw):
    """A request in OpenAI's shape."""
    tools = draw(st.sampled_from([TOOLS, TOOLS, TOOLS + many_tools(45), []]))
    briefing = draw(st.sampled_from([["system"], ["developer"], []]))
    messages = [{"role": role, "content": "Follow the house rules."} for role in briefing]
    if not briefing or draw(st.integers(0, 5)):
        messages.append(user("The task: mend topic3 in the export."))
    for number in range(draw(st.integers(0, 12))):
        work = tool_steps(number) if tools else observed_steps(number)
        messages += draw(st.one_of(work, work, work, talk_steps(number)))
    return {"model": "m", "messages": messages, **({"tools": tools} if tools else {})}
