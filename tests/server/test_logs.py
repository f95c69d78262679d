import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from trimtab.telemetry import stderr
from trimtab.telemetry.failures import log_failure
from trimtab.telemetry.logs import configure_logging, log_request
from trimtab.telemetry.record import RequestRecord

RECORD = RequestRecord(
    dialect="openai",
    team="web",
    model="qwen3:8b",
    outcome="rewritten",
    window=8192,
    tokens_received=12_000,
    tokens_sent=5_900,
    tokens_extra=100,
    removed={"clear": 6_100},
    overflow="fit",
    overhead_seconds=0.0042,
    first_byte_seconds=0.31,
    total_seconds=1.5,
)
PROMPT = "the launch code is 1234"
both_formats = pytest.mark.parametrize("json_lines", [False, True], ids=["text", "json"])


@pytest.fixture
def lines(capfd):
    loggers = [logging.getLogger(name) for name in ("trimtab", "uvicorn", "uvicorn.access", "asyncio", "aiohttp")]
    before = [(logger.handlers, logger.propagate, logger.level, logger.disabled) for logger in loggers]

    def read():
        loggers[0].handlers[0].flush()
        return capfd.readouterr().err.splitlines()

    yield read
    loggers[0].handlers[0].close()
    for logger, (handlers, propagate, level, disabled) in zip(loggers, before, strict=True):
        logger.handlers, logger.propagate, logger.disabled = handlers, propagate, disabled
        logger.setLevel(level)


def failure():
    try:
        try:
            raise KeyError(PROMPT)
        except KeyError as cause:
            raise ValueError(PROMPT) from cause
    except ValueError as error:
        return error


def test_a_request_is_one_readable_line_however_often_logging_is_configured(lines):
    configure_logging(False, "info")
    configure_logging(False, "info")
    log_request(RECORD)
    assert [line.partition(" ")[2] for line in lines()] == [
        "INFO 200 rewritten openai team=web model=qwen3:8b tokens=12000->5900+100 (-50%) window=8192"
        " removed=clear:6100 overflow=fit overhead=4.2ms first_byte=0.31s total=1.50s"
    ]


def test_a_request_is_one_json_object(lines):
    configure_logging(True, "info")
    log_request(RECORD)
    [event] = map(json.loads, lines())
    expected = {"level": "info", "event": "request", "model": "qwen3:8b", "sent": 5900, "removed": {"clear": 6100}}
    assert {key: event[key] for key in expected} == expected


def test_shadow_and_refused_requests_do_not_read_as_savings(lines):
    configure_logging(False, "info")
    log_request(replace(RECORD, mode="shadow", outcome="shadow"))
    log_request(replace(RECORD, outcome="refused", tokens_sent=0))
    shadow, refused = lines()
    assert " shadow_tokens=12000->5900+100 " in shadow
    assert " tokens=12000 " in refused


def test_at_warning_level_only_trouble_shows(lines):
    configure_logging(True, "warning")
    for record in (RECORD, replace(RECORD, outcome="broken"), replace(RECORD, failed_stages=["clear"])):
        log_request(record)
    assert [json.loads(line)["outcome"] for line in lines()] == ["broken", "rewritten"]


@both_formats
@pytest.mark.parametrize(
    "model",
    ["a\nINFO forged", "\x1b[2J", "a\u2028b\x85", "\ud800\0", "%s %d", "é" * 2**20],
    ids=["newline", "escape", "separators", "surrogate", "percent", "megabyte"],
)
def test_client_text_stays_on_one_short_printable_line(lines, json_lines, model):
    configure_logging(json_lines, "info")
    log_request(replace(RECORD, model=model))
    [line] = lines()
    assert line.isprintable() and len(line) < 2500 and "qwen" not in line and "rewritten" in line


def test_a_model_name_cannot_pose_as_a_field(lines):
    configure_logging(False, "info")
    log_request(replace(RECORD, model='m" team=boss'))
    assert 'team=web model="m\\" team=boss" tokens' in lines()[0]


@both_formats
def test_a_failure_shows_its_type_and_place_but_not_its_message(lines, json_lines):
    configure_logging(json_lines, "info")
    log_failure("clear", failure())
    [line] = lines()
    assert "clear failed: ValueError (from KeyError) at server/test_logs.py:" in line
    assert PROMPT not in line


@both_formats
def test_libraries_leak_no_prompt_either(lines, json_lines):
    configure_logging(json_lines, "debug")
    logging.getLogger("uvicorn.error").error("Exception in ASGI application\n", exc_info=failure())
    logging.getLogger("asyncio").error(f"Task exception was never retrieved\nfuture: {PROMPT}", exc_info=failure())
    logging.getLogger("asyncio").error(f"Exception in callback send({PROMPT!r})", exc_info=failure())
    logging.getLogger("uvicorn.access").info("GET /?key=%s", PROMPT)
    logging.getLogger("trimtab").error("%d", PROMPT)
    logged = lines()
    assert len(logged) == 4
    assert all("Error" in line and PROMPT not in line for line in logged)


def test_an_unread_stderr_drops_lines_and_says_so_instead_of_blocking(monkeypatch):
    monkeypatch.setattr(stderr, "MAX_BACKLOG_LINES", 10)
    reading, writing = os.pipe()
    handler = stderr.StderrHandler(writing)
    for _ in range(2000):
        handler.handle(logging.makeLogRecord({"msg": "x" * 999}))
    with os.fdopen(reading) as pipe, ThreadPoolExecutor(1) as reader:
        text = reader.submit(pipe.read)
        handler.flush()
        handler.handle(logging.makeLogRecord({"msg": "last"}))
        handler.flush()
        handler.close()
        os.close(writing)
        written = text.result().splitlines()
    dropped = sum(int(line.split()[0]) for line in written if "log lines were dropped" in line)
    assert dropped > 0
    assert (dropped + written.count("x" * 999), written[-1]) == (2000, "last")
