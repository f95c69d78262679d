"""Runs a coroutine function in a network namespace that has only loopback, so that a real agent reaches nothing."""

import asyncio
import fcntl
import importlib
import pickle
import socket
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support.lab import SLOW_SECONDS, missing

# With a process namespace too, whatever an agent leaves running ends with the test.
UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")
_SET_FLAGS, _UP = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP


@cache
def _possible():
    try:
        return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


async def offline(function, folder, *arguments):
    """The result of `await function(folder, *arguments)`. The function lives in a module of `tests.support`."""
    if not _possible():
        missing("needs Linux, `unshare` and user namespaces")
    folder.mkdir(parents=True, exist_ok=True)
    exchange = folder / "exchange.pickle"
    exchange.write_bytes(pickle.dumps((function.__module__, function.__name__, (folder, *arguments))))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [*UNSHARE, sys.executable, "-m", __name__, exchange]
    process = await asyncio.create_subprocess_exec(*command, cwd=Path(__file__).parents[2], **pipes)
    try:
        output, _ = await asyncio.wait_for(process.communicate(), 2 * SLOW_SECONDS)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, output.decode(errors="replace")[-6000:]
    return pickle.loads(exchange.read_bytes())


def _inside(exchange):
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    module, name, arguments = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps(asyncio.run(getattr(importlib.import_module(module), name)(*arguments))))


if __name__ == "__main__":
    _inside(Path(sys.argv[1]))
