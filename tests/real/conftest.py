"""Each server starts once. Its model is good for tests of protocol, tokens and caching, not of answers.

It runs on one thread, so limit its reply and keep prompts short. It seldom calls a tool: `StandIn` scripts those turns.
"""

from pathlib import Path

import pytest

from tests.support.lab import llama_server_running, ollama_running
from tests.support.small_ollama import small_ollama_running


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """All are slow. One worker runs those that need a model, and one each other file, so each server starts once."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.slow)
            needs_model = not {"ollama", "llama_server", "small_ollama"}.isdisjoint(item.fixturenames)
            item.add_marker(pytest.mark.xdist_group("models" if needs_model else item.path.stem))


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    with ollama_running(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    with llama_server_running(tmp_path_factory.mktemp("llama")) as server:
        yield server


@pytest.fixture(scope="session")
def small_ollama(tmp_path_factory):
    with small_ollama_running(tmp_path_factory.mktemp("small-ollama")) as server:
        yield server
