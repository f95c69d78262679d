"""The kinds of model server that trimtab recognises. A new kind is a module here and an entry in `SERVERS`."""

from trimtab.upstream.servers.base import ModelServer
from trimtab.upstream.servers.llamacpp import LlamaServer
from trimtab.upstream.servers.lmstudio import LmStudio
from trimtab.upstream.servers.ollama import Ollama
from trimtab.upstream.servers.sglang import Sglang
from trimtab.upstream.servers.vllm import Vllm

# The first that recognises a server wins. Ollama is last, because other servers imitate its routes.
SERVERS: tuple[type[ModelServer], ...] = (LlamaServer, Vllm, Sglang, LmStudio, Ollama)
