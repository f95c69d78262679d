"""An Ollama with a small default window, whose log shows each prompt as the model gets it."""

import re
from contextlib import contextmanager

from tests.support.lab import RealOllama, ollama_running

WINDOW = 640
MODEL = "brief"


class SmallOllama(RealOllama):
    def prompts(self):
        """Rendered, after any messages were dropped, and quoted as Go does."""
        return re.findall(r'msg="completion request" prompt="(.*)"$', self.log(), re.M)

    def create_primed(self, name, template, **parameters):
        """A `smol` with another template, which replies greedily."""
        model = {"model": name, "from": "smol", "template": template, "parameters": {"top_k": 1} | parameters}
        self.call("/api/create", model | {"stream": False})


@contextmanager
def small_ollama_running(folder):
    with ollama_running(folder, OLLAMA_CONTEXT_LENGTH=str(WINDOW), OLLAMA_DEBUG="2") as started:
        server = SmallOllama(started.url, started.log_path)
        # Left to itself the model may begin a call, and Ollama gives an empty reply for one that is cut short.
        template = server.call("/api/show", {"model": "smol"})["template"].rstrip() + "\nIn short, the"
        server.create_primed(MODEL, template, num_predict=3)
        yield server
