"""A plain chat that outgrows the window, from the `ollama` client to a real Ollama."""

import ollama

from tests.support.chats import small_talk
from tests.support.histories import assistant, user
from tests.support.small_ollama import MODEL, WINDOW

RULE = "From now on, give every price in euros."
TOLD = [
    user("Hello."),
    assistant("Hello!"),
    user(RULE),
    assistant("Yes."),
    user("My cat is Miso."),
    assistant("Noted."),
]


async def test_the_model_reads_the_fact_that_ollama_alone_drops(start, small_ollama):
    proxy, history = await start(upstream=small_ollama), [*TOLD, *small_talk(12), user("Who is my cat?")]

    async def read(url, messages):
        """The prompt that the model got, and its size."""
        chunks = await ollama.AsyncClient(url, trust_env=False).chat(MODEL, messages, stream=True)
        *_, last = [chunk async for chunk in chunks]
        assert last.done
        return small_ollama.prompts()[-1], last.prompt_eval_count

    truncations = small_ollama.truncations()
    prompt, size = await read(proxy.url, history)
    assert "Miso" in prompt and RULE in prompt and "ref=" not in prompt
    assert size < WINDOW and small_ollama.truncations() == truncations
    assert "Miso" not in (await read(small_ollama.url, history))[0]
