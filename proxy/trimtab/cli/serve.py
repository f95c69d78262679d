"""trimtab serve"""

import argparse
import asyncio
import math
import os
import signal
import socket
import tempfile
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec
import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess
from yarl import URL

from trimtab import __version__
from trimtab.cli.options import CommandError, add_flag, add_policies, add_store, add_upstream, add_upstream_proxy
from trimtab.policy.folder import PolicyFolder
from trimtab.policy.problems import PolicyError
from trimtab.policy.teams import Teams
from trimtab.server.app import App
from trimtab.server.config import Config
from trimtab.server.hosting import SERVER_OPTIONS, tune_interpreter
from trimtab.server.own_role import check_may_start, keyless_teams, signer_for
from trimtab.store.base import StoreError, StoreUnavailable
from trimtab.store.open import open_store
from trimtab.telemetry.logs import configure_logging, logger
from trimtab.upstream.client import Upstream
from trimtab.upstream.models import OTHER, Models
from trimtab.upstream.signing import Credentials, Signer, SigningError

_HANDOVER = "_TRIMTAB_WORKER_SETUP"
_GREETING_SECONDS = 2.0
# A worker that is slow to start on a busy machine must not be taken for hung.
_HUNG_WORKER_SECONDS = 60
_OPEN_FILES = 65_536
_THIS_MACHINE = ("localhost", "127.0.0.1", "0.0.0.0", "::")


class _Setup(msgspec.Struct):
    config: Config
    json_logs: bool
    log_level: str


class _Workers(Multiprocess):
    def terminate_all(self) -> None:
        # While we hold the socket, new connections would queue for workers that no longer accept any.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def configure(parser: argparse.ArgumentParser) -> None:
    add_upstream(parser)
    add_upstream_proxy(parser)
    add_flag(parser, "--sign", None, "sign upstream requests with this process's own credentials", **_one_of("aws"))
    add_flag(parser, "--host", "127.0.0.1", "the address to listen on (default: 127.0.0.1)", type=_host)
    add_flag(parser, "--port", 11435, "the port to listen on (default: 11435)", type=_port)
    add_policies(parser)
    add_store(parser)
    add_flag(parser, "--workers", 1, "how many processes serve (default: 1)", type=_positive, metavar="N")
    seconds = {"type": _seconds, "metavar": "SECONDS"}
    add_flag(parser, "--read-timeout", 3600, "the upstream's longest silence (default: 3600)", **seconds)
    add_flag(parser, "--drain-seconds", 60, "how long SIGTERM lets streams finish (default: 60)", **seconds)
    _add_limits(parser)
    add_flag(parser, "--admin-key", "", "opens every team's page, ledger and notes", type=_key, metavar="KEY")
    add_flag(parser, "--allow-hosts", "", "Host names to admit beside local ones, with commas", metavar="GLOBS")
    add_flag(parser, "--allow-origins", "", "more browser origins to admit, with commas", metavar="GLOBS")
    add_flag(parser, "--log-format", "text", "text (the default) or json", **_one_of("text", "json"))
    add_flag(parser, "--log-level", "info", "the least that is logged", **_one_of("debug", "info", "warning", "error"))


def _add_limits(parser: argparse.ArgumentParser) -> None:
    defaults = Config(upstream="")
    for name, kind, metavar, meaning in (
        ("max_inflight_mib", _positive, "MIB", "the request bodies that a worker holds at once"),
        ("cache_mib", _positive, "MIB", "what a worker remembers of histories, to keep a step cheap"),
        ("max_heavy", _positive, "N", "how many long, unseen histories a worker rewrites at once"),
        ("queue_seconds", _seconds, "SECONDS", "how long a request waits at either limit before a 503"),
        ("upload_timeout", _seconds, "SECONDS", "a client's longest silence within a body"),
    ):
        flag, default = f"--{name.replace('_', '-')}", getattr(defaults, name)
        add_flag(parser, flag, default, f"{meaning} (default: {default})", type=kind, metavar=metavar)


def run(arguments: argparse.Namespace) -> int:
    with ExitStack() as stack:
        shared = stack.enter_context(tempfile.TemporaryDirectory(prefix="trimtab-")) if arguments.workers > 1 else None
        config = Config(
            upstream=arguments.upstream,
            upstream_proxy=arguments.upstream_proxy,
            sign=arguments.sign or "",
            host=arguments.host,
            policies=arguments.policies and str(arguments.policies),
            store=arguments.store,
            serving=True,
            read_timeout=arguments.read_timeout,
            upload_timeout=arguments.upload_timeout,
            max_inflight_mib=arguments.max_inflight_mib,
            cache_mib=arguments.cache_mib,
            max_heavy=arguments.max_heavy,
            queue_seconds=arguments.queue_seconds,
            admin_key=arguments.admin_key,
            allow_hosts=_words(arguments.allow_hosts),
            allow_origins=_words(arguments.allow_origins),
            metrics_dir=shared,
        )
        setup = _Setup(config, arguments.log_format == "json", arguments.log_level)
        configure_logging(setup.json_logs, setup.log_level)
        greeting = asyncio.run(_preflight(config, arguments.port))
        listener = stack.enter_context(_bound(arguments.host, arguments.port))
        for line in greeting:
            logger.info("%s", line)
        # Workers are spawned, not forked, and uvicorn hands a factory no arguments.
        os.environ[_HANDOVER] = msgspec.json.encode(setup).decode()
        if shared:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
        _allow_more_connections()
        return _serve(listener, arguments.workers, arguments.drain_seconds)


def worker_app() -> App:
    setup = msgspec.json.decode(os.environ[_HANDOVER], type=_Setup)
    configure_logging(setup.json_logs, setup.log_level)
    app = App(setup.config)
    tune_interpreter()
    return app


def _serve(listener: socket.socket, workers: int, drain_seconds: float) -> int:
    config = uvicorn.Config(
        f"{__name__}:{worker_app.__name__}",
        factory=True,
        workers=workers,
        lifespan="on",
        timeout_graceful_shutdown=math.ceil(drain_seconds),
        timeout_worker_healthcheck=_HUNG_WORKER_SECONDS,
        **SERVER_OPTIONS,
    )
    if workers > 1:
        supervisor = _Workers(config, sockets=[listener])
        supervisor.run()
        return int(any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes))
    server = uvicorn.Server(config)
    # uvicorn raises the signal again after the drain, and a service manager reads death by signal as a failure.
    signal.signal(signal.SIGTERM, server.handle_exit)
    server.run([listener])
    return 0 if server.started else 1


async def _preflight(config: Config, port: int) -> list[str]:
    """Refuses a set-up that can never work, and words the greeting. What is only down may come up later."""
    try:
        teams = PolicyFolder(config.policy_folder).teams
        check_may_start(config, teams)
        signer = await _signer(config)
        upstream = Upstream(config.upstream, proxy=config.upstream_proxy, signer=signer)
        store = open_store(config.store)
    except (PolicyError, StoreError, ValueError) as error:
        raise CommandError(str(error)) from None
    _refuse_loop(upstream.address, config.host, port)
    try:
        await store.check()
    except StoreError as error:
        raise CommandError(str(error)) from None
    except StoreUnavailable:
        pass  # each worker says so
    finally:
        await store.close()
    try:
        kind = await asyncio.wait_for(Models(upstream).kind(), _GREETING_SECONDS)
    except TimeoutError:
        kind = None
    finally:
        await upstream.close()
    _warn_if_open(config, teams)
    host = (
        "127.0.0.1" if config.host in ("0.0.0.0", "::") else f"[{config.host}]" if ":" in config.host else config.host
    )
    state = f"answers ({'an API' if kind == OTHER else kind})" if kind else await _why_silent(upstream, signer)
    return [
        f"trimtab {__version__}: point OpenAI clients at http://{host}:{port}/v1, and others at http://{host}:{port}",
        f"what was saved and cut is at http://{host}:{port}/trimtab/"
        + ("" if config.is_loopback or config.admin_key else ", which beyond loopback needs a key: set --admin-key"),
        f"upstream {upstream.described} {state}",
        f"store {store.address}; teams: {', '.join(teams.names)}",
    ]


async def _signer(config: Config) -> Signer | None:
    credentials = Credentials()
    if config.sign:
        await credentials.current()
    return signer_for(config.upstream, config, credentials)


async def _why_silent(upstream: Upstream, signer: Signer | None) -> str:
    if signer and signer.applies_to([]):
        try:
            await signer.sign("GET", URL(upstream.address), [], b"")
        except SigningError as error:
            return f"can be called only by clients whose own signature names the region, since {error}"
    return "does not answer yet: start it, or give --upstream URL"


def _refuse_loop(upstream: str, host: str, port: int) -> None:
    address = urlsplit(upstream)
    target = address.hostname or ""
    reaches_us = target == host or (target in _THIS_MACHINE and host in _THIS_MACHINE)
    if reaches_us and (address.port or (443 if address.scheme == "https" else 80)) == port:
        raise CommandError(f"the upstream {upstream} is trimtab's own address. Give another --upstream or --port")


def _warn_if_open(config: Config, teams: Teams) -> None:
    if (keyless := keyless_teams(teams)) and not config.is_loopback:
        logger.warning(
            "serving beyond loopback with the notes routes open: anyone who can connect may read and write the notes "
            "of %s. Set api_keys_sha256 in their policies",
            ", ".join(keyless),
        )


def _bound(host: str, port: int) -> socket.socket:
    """Bound but not listening: connections are refused until a worker is ready for them."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise CommandError(f"cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host") from None
    listener.set_inheritable(True)
    return listener


def _allow_more_connections() -> None:
    """A stream takes two descriptors, and shells often allow only 256 or 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource  # not on Windows

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _one_of(*choices: str) -> dict[str, Any]:
    """argparse checks `choices` on the command line alone, and `type` for a variable too."""

    def chosen(text: str) -> str:
        if text.lower() not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of: {', '.join(choices)}")
        return text.lower()

    return {"type": chosen, "choices": choices}


def _host(text: str) -> str:
    if not text.isascii() or not text.strip("[]"):
        raise argparse.ArgumentTypeError(f"{text!r} is not an address or a host name")
    return text.strip("[]")


def _key(text: str) -> str:
    """A Secret made from a file often ends in a line break. The error does not quote the key."""
    if not all("!" <= character <= "~" for character in text.strip()):
        raise argparse.ArgumentTypeError("a key must be ASCII with no spaces, so that a header can carry it")
    return text.strip()


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)
