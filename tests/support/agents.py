"""A tool loop in each client, written as its users write it, around the object that its recipe makes.

Each takes the recipe's names and an `Errand`, blocks until the run ends, and returns the final answer.
"""

import asyncio
import atexit
import json
from dataclasses import dataclass
from functools import cache

from tests.support.histories import SYSTEM, TASK, opening, tool, user
from tests.support.recipes import follow

READ_FILE = tool("read_file", "Reads a file.", path="string")
MAX_TURNS = 30


@dataclass
class Errand:
    model: str
    files: dict
    stream: bool
    max_tokens: int = 3  # only where the API demands a limit

    @property
    def read_file(self):
        def read_file(path: str) -> str:
            """Reads a file.

            Args:
                path: Its name.
            """
            return self.files[path]

        return read_file


@cache
def _runner():
    """One loop for every run, because openai-agents keeps its connections for the life of the process."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    atexit.register(runner.get_loop().close)
    return runner


def _chat_loop(complete, errand):
    messages = opening()
    for _ in range(MAX_TURNS):
        message = complete(messages).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            content = errand.read_file(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    raise AssertionError("the run did not end")


def openai_chat(names, errand):
    completions = names["client"].chat.completions

    def complete(messages):
        request = {"model": errand.model, "messages": messages, "tools": [READ_FILE]}
        if not errand.stream:
            return completions.create(**request)
        with completions.stream(**request) as stream:
            # The final completion is refused where the reply was cut short, as the real model's are.
            return stream.until_done().current_completion_snapshot

    return _chat_loop(complete, errand)


def openai_responses(names, errand):
    responses, items = names["client"].responses, [user(TASK)]
    tools = [{"type": "function", **READ_FILE["function"]}]
    for _ in range(MAX_TURNS):
        request = {"model": errand.model, "instructions": SYSTEM, "input": items, "tools": tools}
        if errand.stream:
            with responses.stream(**request) as stream:
                response = stream.get_final_response()
        else:
            response = responses.create(**request)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        items += response.output
        for call in calls:
            output = errand.read_file(**json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": output})
    raise AssertionError("the run did not end")


def ollama(names, errand):
    messages = opening()
    for _ in range(MAX_TURNS):
        reply = names["client"].chat(errand.model, messages, tools=[READ_FILE], stream=errand.stream)
        parts = [part.message for part in (reply if errand.stream else [reply])]
        text = "".join(part.content or "" for part in parts)
        calls = [call for part in parts for call in part.tool_calls or []]
        if not calls:
            return text
        messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        for call in calls:
            content = errand.read_file(**call.function.arguments)
            messages.append({"role": "tool", "tool_name": call.function.name, "content": content})
    raise AssertionError("the run did not end")


def anthropic(names, errand):
    api, messages = names["client"].messages, [user(TASK)]
    tools = [{key.replace("parameters", "input_schema"): value for key, value in READ_FILE["function"].items()}]
    for _ in range(MAX_TURNS):
        request = {"model": errand.model, "system": SYSTEM, "messages": messages, "tools": tools}
        request["max_tokens"] = errand.max_tokens
        if errand.stream:
            with api.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = api.create(**request)
        uses = [block for block in reply.content if block.type == "tool_use"]
        if not uses:
            return "".join(block.text for block in reply.content)
        results = [{"type": "tool_result", "tool_use_id": u.id, "content": errand.read_file(**u.input)} for u in uses]
        messages += [{"role": "assistant", "content": reply.content}, user(results)]
    raise AssertionError("the run did not end")


def langchain(names, errand):
    from langchain.agents import create_agent

    agent = create_agent(names["model"], [errand.read_file], system_prompt=SYSTEM)
    task = {"messages": [user(TASK)]}
    if not errand.stream:
        return agent.invoke(task)["messages"][-1].text
    states = [data for mode, data in agent.stream(task, stream_mode=["messages", "values"]) if mode == "values"]
    return states[-1]["messages"][-1].text


def openai_agents(names, errand):
    from agents import Runner, function_tool

    agent = names["agent"].clone(instructions=SYSTEM, tools=[function_tool(errand.read_file)])

    async def run():
        if not errand.stream:
            return await Runner.run(agent, TASK, max_turns=MAX_TURNS)
        result = Runner.run_streamed(agent, TASK, max_turns=MAX_TURNS)
        async for _ in result.stream_events():
            pass
        return result

    return _runner().run(run()).final_output


def pydantic_ai(names, errand):
    from pydantic_ai import FunctionToolset

    agent, options = names["agent"], {"instructions": SYSTEM, "toolsets": [FunctionToolset([errand.read_file])]}

    async def run():
        async with agent:
            if not errand.stream:
                return (await agent.run(TASK, **options)).output
            async with agent.run_stream(TASK, **options) as result:
                return await result.get_output()

    return _runner().run(run())


def _smolagents(kind):
    def run(names, errand):
        import smolagents

        class ReadFile(smolagents.Tool):
            name, description, output_type = "read_file", "Reads a file.", "string"
            inputs = {"path": {"type": "string", "description": "Its name."}}  # noqa: RUF012

            def forward(self, path):
                return errand.read_file(path)

        options = {"stream_outputs": errand.stream, "max_steps": MAX_TURNS, "verbosity_level": -1}
        return getattr(smolagents, kind)([ReadFile()], names["model"], **options).run(TASK)

    return run


def litellm(names, errand):
    def complete(messages):
        reply = names["complete"](messages=messages, tools=[READ_FILE], stream=errand.stream)
        return names["litellm"].stream_chunk_builder(list(reply)) if errand.stream else reply

    return _chat_loop(complete, errand)


# The recipe, the loop, and the route that it takes by default.
AGENTS = {
    "openai chat": ("openai", openai_chat, "/v1/chat/completions"),
    "openai responses": ("openai", openai_responses, "/v1/responses"),
    "ollama": ("ollama", ollama, "/api/chat"),
    "anthropic": ("anthropic", anthropic, "/v1/messages"),
    "langchain-openai": ("langchain-openai", langchain, "/v1/chat/completions"),
    "langchain-ollama": ("langchain-ollama", langchain, "/api/chat"),
    "openai-agents": ("openai-agents", openai_agents, "/v1/responses"),
    "pydantic-ai": ("pydantic-ai", pydantic_ai, "/v1/responses"),
    "ToolCallingAgent": ("smolagents", _smolagents("ToolCallingAgent"), "/v1/chat/completions"),
    "CodeAgent": ("smolagents", _smolagents("CodeAgent"), "/v1/chat/completions"),
    "LiteLLM": ("LiteLLM", litellm, "/v1/chat/completions"),
}


async def run_agent(name, url, errand, monkeypatch):
    """In a thread, since the servers share the test's event loop."""
    recipe, loop, _ = AGENTS[name]
    return await asyncio.to_thread(lambda: loop(follow(recipe, url, errand.model, monkeypatch), errand))
