"""The official SDKs read what we splice."""

import anthropic
import httpx
import httpx2
import ollama
import openai
import pytest

from tests.support.splicing import OWN_TOOLS, READ, RECALL, new_reply, splice
from tests.support.wire import CHAT_DIALECTS, content_type, reply_events
from trimtab.dialects.base import ProxyError

MESSAGES = [{"role": "user", "content": "go"}]


def transport(library, dialect, body):
    headers = {"content-type": content_type(dialect, True)}
    return library.MockTransport(lambda request: library.Response(200, headers=headers, content=body))


def client(kind, dialect, body):
    http_client = httpx2.Client(transport=transport(httpx2, dialect, body))
    return kind(api_key="key", base_url="http://upstream.test", http_client=http_client)


def read_openai(body):
    with client(openai.OpenAI, "openai", body).chat.completions.stream(model="m", messages=MESSAGES) as stream:
        final = stream.get_final_completion()
    message = final.choices[0].message
    assert (message.role, final.choices[0].finish_reason) == ("assistant", "tool_calls")
    names = [call.function.name for call in message.tool_calls]
    return message.content, names, final.usage.prompt_tokens, final.usage.completion_tokens


def read_responses(body):
    with client(openai.OpenAI, "responses", body).responses.stream(model="m", input="go") as stream:
        final = stream.get_final_response()
    names = [item.name for item in final.output if item.type == "function_call"]
    return final.output_text, names, final.usage.input_tokens, final.usage.output_tokens


def read_messages(body):
    messages = client(anthropic.Anthropic, "messages", body).messages
    with messages.stream(model="m", max_tokens=9, messages=MESSAGES) as stream:
        final = stream.get_final_message()
    assert (final.stop_reason, final.content[-1].input) == ("tool_use", READ[1])
    text = "".join(block.text for block in final.content if block.type == "text")
    names = [block.name for block in final.content if block.type == "tool_use"]
    return text, names, final.usage.input_tokens, final.usage.output_tokens


def read_ollama(body):
    chat = ollama.Client("http://upstream.test", transport=transport(httpx, "ollama", body)).chat
    parts = list(chat("m", MESSAGES, stream=True))
    names = [call.function.name for part in parts for call in part.message.tool_calls or []]
    return "".join(part.message.content for part in parts), names, parts[-1].prompt_eval_count, parts[-1].eval_count


READERS = {"openai": read_openai, "responses": read_responses, "messages": read_messages, "ollama": read_ollama}


@pytest.mark.parametrize("dialect", CHAT_DIALECTS)
@pytest.mark.parametrize("opening", ["", "Wait. "])
def test_the_accumulators_accept_a_reply_with_hidden_calls(dialect, opening):
    first = reply_events(dialect, opening, [RECALL], (10, 5), reasoning="Hm.")
    second = reply_events(dialect, "Done.", [RECALL, READ], (30, 7), reasoning="So.", reply_id="2")
    seen, _ = splice(new_reply(dialect), first, second)
    assert READERS[dialect](seen) == (opening + "Done.", ["read"], 30, 12)


@pytest.mark.parametrize("dialect", CHAT_DIALECTS)
@pytest.mark.parametrize(("own_tools", "events"), [(frozenset(), 2), (OWN_TOOLS, 2), (OWN_TOOLS, None)])
def test_an_aborted_stream_raises_our_error(dialect, own_tools, events):
    reply = new_reply(dialect, own_tools=own_tools)
    seen = reply.feed(b"".join(reply_events(dialect, "Wait.", [RECALL])[:events]))
    reply.end_round()
    seen += reply.abort(ProxyError(502, "upstream_broke", "The upstream broke off."))
    with pytest.raises((openai.APIError, anthropic.APIError, ollama.ResponseError), match="broke off"):
        READERS[dialect](seen)
