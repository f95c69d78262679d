"""Real servers, from the folder that `.ci/lab` fills and $TRIMTAB_LAB names."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

MODEL_FILES = Path(__file__).parents[1] / "real" / "models"
SLOW_SECONDS = 180


def lab_path(relative):
    """A file of the lab, such as `redis/bin/redis-server`. Skips the test if it is absent."""
    lab = os.environ.get("TRIMTAB_LAB")
    if lab and (path := Path(lab, relative).absolute()).exists():
        return path
    return missing(f"needs {relative}: run `make lab`, then `make test-slow`")


def missing(reason):
    """Skips the test, or fails it under TRIMTAB_REQUIRE_REAL=1."""
    if os.environ.get("TRIMTAB_REQUIRE_REAL") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def running(command, log_path, ready_url, env=None):
    """Runs a server until the block ends, and then stops it and its children."""
    with log_path.open("ab") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=env, start_new_session=True)
    try:
        deadline = time.monotonic() + SLOW_SECONDS
        with httpx.Client(trust_env=False, verify=False) as client:
            while not _answers(client, ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start:\n{log_path.read_text(errors='replace')[-2000:]}")
                time.sleep(0.05)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(client, url):
    try:
        return client.get(url).is_success
    except httpx.TransportError:
        return False


@dataclass
class RealServer:
    url: str
    log_path: Path

    def log(self):
        return self.log_path.read_text(errors="replace")

    def call(self, path, body=None):
        """The JSON answer to a POST, or to a GET if there is no body."""
        content = None if body is None else json.dumps(body)
        method, headers = "GET" if body is None else "POST", {"content-type": "application/json"}
        with httpx.Client(timeout=SLOW_SECONDS, trust_env=False, verify=False) as client:
            response = client.request(method, self.url + path, content=content, headers=headers)
        assert response.is_success, response.text
        return response.json()


class RealOllama(RealServer):
    """`smol` has the server's default window, 4,096 of 8,192. `smol-tiny` has 256, from its Modelfile."""

    def loads(self):
        """How many times a model has been loaded so far."""
        return len(re.findall(r'msg="starting runner".* --model ', self.log()))

    def truncations(self):
        """Grows by one or two with each request whose old messages or tokens are dropped."""
        return self.log().count('msg="truncating input')

    def loaded(self):
        return {model["name"]: model["context_length"] for model in self.call("/api/ps")["models"]}

    def unload(self):
        deadline = time.monotonic() + SLOW_SECONDS
        for name in self.loaded():
            self.call("/api/generate", {"model": name, "keep_alive": 0})
        while self.loaded():
            assert time.monotonic() < deadline, "Ollama did not unload its models"
            time.sleep(0.05)

    def create(self, name, **parameters):
        """A variant of `smol` that lasts as long as this server."""
        self.call("/api/create", {"model": name, "from": "smol", "parameters": parameters, "stream": False})


@contextmanager
def ollama_running(folder, **variables):
    """An Ollama with its own copy of the lab's models. `variables` go into its environment."""
    cached = _created_models(folder)
    shutil.copytree(cached / "manifests", folder / "models/manifests")
    shutil.copytree(cached / "blobs", folder / "models/blobs", copy_function=os.symlink)
    with _serving(folder, folder / "models", variables) as server:
        yield server


@contextmanager
def llama_server_running(folder, *flags):
    """llama-server with `smol` and a window of 1,024."""
    program, port = lab_path("llama/bin/llama-server"), free_port()
    weights = max((_created_models(folder) / "blobs").iterdir(), key=lambda blob: blob.stat().st_size)
    server = RealServer(f"http://127.0.0.1:{port}", folder / "llama.log")
    command = [program, "-m", weights, "--alias", "smol", "--host", "127.0.0.1", "--port", str(port), "--offline"]
    command += ["-c", "1024", "-np", "1", "-t", "1", "--jinja", "--chat-template-file", MODEL_FILES / "chat.jinja"]
    with running([*command, "--no-warmup", *flags], server.log_path, f"{server.url}/health"):
        yield server


def _environment(folder, url):
    # A home of its own keeps the key that Ollama generates out of the developer's.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")}
    return inherited | {"HOME": str(folder), "OLLAMA_HOST": url}


@contextmanager
def _serving(folder, models, variables):
    server = RealOllama(f"http://127.0.0.1:{free_port()}", folder / "ollama.log")
    settings = {"OLLAMA_MODELS": str(models), "OLLAMA_NO_CLOUD": "1", "OLLAMA_DEBUG": "1", "OLLAMA_NOPRUNE": "1"}
    # The default would otherwise depend on the machine's GPU.
    env = _environment(folder, server.url) | settings | {"OLLAMA_CONTEXT_LENGTH": "4096"} | variables
    with running([lab_path("ollama/bin/ollama"), "serve"], server.log_path, f"{server.url}/api/version", env):
        yield server


def _created_models(folder):
    """Converting the weights is slow, so it is done once for each version of the Modelfile."""
    program, source = lab_path("ollama/bin/ollama"), lab_path("hf/model.safetensors").parent
    modelfile = (MODEL_FILES / "smol.Modelfile").read_text()
    models = source.parent / f"models-{hashlib.sha256(modelfile.encode()).hexdigest()[:8]}"
    models.mkdir(exist_ok=True)
    with (models / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (models / "done").exists():
            (folder / "Modelfile").write_text(f'FROM "{source}"\n{modelfile}')
            with _serving(folder, models, {}) as created:
                command = [program, "create", "smol", "-f", folder / "Modelfile"]
                made = subprocess.run(command, env=_environment(folder, created.url), capture_output=True, text=True)
                assert made.returncode == 0, made.stderr[-2000:]
                created.create("smol-tiny", num_ctx=256)
            (models / "done").touch()
    return models
