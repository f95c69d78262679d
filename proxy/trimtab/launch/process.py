"""Runs the agent as if it had been started directly: the terminal, the signals and the exit status are its own."""

import errno
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType


def _signals(*names: str) -> list[signal.Signals]:
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


_FROM_KEYS = _signals("SIGINT", "SIGQUIT", "SIGTSTP")
_PASSED_ON = _FROM_KEYS + _signals("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGCONT")


class CannotStart(Exception):
    """The program exists, and the system does not run it."""


def _started(words: Sequence[str], env: Mapping[str, str], stderr: int) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(words, env=env, stderr=stderr, close_fds=False)
    except OSError as error:
        causes = {
            errno.ENOENT: "the interpreter on its #! line is missing, or that line has a Windows line end",
            errno.ENOEXEC: "it has no #! line, or is built for another system",
        }
        raise CannotStart(f"cannot start {words[0]}: {causes.get(error.errno or 0, error.strerror)}") from None


def run_agent(words: Sequence[str], env: Mapping[str, str], stderr: int) -> int:
    """The exit status, or minus the signal that ended it."""
    agent: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        if agent is None:
            early.append(number)
        # The terminal sends a key's signal to the agent too, and a second Ctrl-C would make it quit.
        elif agent.returncode is None and not (number in _FROM_KEYS and _in_foreground()):
            with suppress(ProcessLookupError):
                os.kill(agent.pid, number)

    # A signal that is ignored, as under nohup, stays so for the agent.
    before = {n: signal.signal(n, pass_on) for n in _PASSED_ON if signal.getsignal(n) != signal.SIG_IGN}
    try:
        agent = _started(words, env, stderr)
        for number in early:
            agent.send_signal(number)
        return _wait(agent)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _wait(agent: subprocess.Popen[bytes]) -> int:
    if sys.platform == "win32":
        return agent.wait()
    while agent.returncode is None:
        _, status = os.waitpid(agent.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            agent.returncode = os.waitstatus_to_exitcode(status)
        elif _in_foreground():
            os.kill(os.getpid(), signal.SIGSTOP)  # the shell takes the terminal back only when we stop too
    return agent.returncode


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def end_like(status: int) -> int:
    """Dies of the agent's signal, since a shell stops a loop on that and not on a status. It dumps no core."""
    if -status in _signals("SIGINT", "SIGTERM", "SIGHUP"):
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status if status >= 0 else 128 - status


@contextmanager
def signals_held() -> Iterator[None]:
    """Threads that start in this block never take the agent's signals, which would leave the main one asleep."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def stderr_to(descriptor: int) -> Iterator[int]:
    """Sends all that this process writes to stderr elsewhere, and gives the real one, for the agent."""
    real = os.dup(2)
    os.dup2(descriptor, 2)
    try:
        yield real
    finally:
        sys.stderr.flush()
        os.dup2(real, 2)
        os.close(real)
