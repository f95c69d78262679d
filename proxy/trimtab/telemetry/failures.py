"""Logs a fault of our own, with no prompt in the line."""

import logging
import traceback
from pathlib import PurePath
from typing import Any

_FRAMES_SHOWN = 4

logger = logging.getLogger("trimtab")


def log_failure(stage: str, error: BaseException) -> None:
    """Says what was raised and where. The message and the locals may hold a prompt, so they stay out."""
    fields = {"event": "failure", "stage": stage, **_error_fields(error)}
    logger.error("%s failed: %s", stage, error_line(error), extra={"fields": fields})


def _error_fields(error: BaseException) -> dict[str, Any]:
    frames = list(traceback.walk_tb(error.__traceback__))[-_FRAMES_SHOWN:]
    places = [
        f"{'/'.join(PurePath(frame.f_code.co_filename).parts[-2:])}:{line} in {frame.f_code.co_name}"
        for frame, line in reversed(frames)
    ]
    cause = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    return {"error": type(error).__name__, "cause": None if cause is None else type(cause).__name__, "at": places}


def error_line(error: BaseException) -> str:
    fields = _error_fields(error)
    cause = f" (from {fields['cause']})" if fields["cause"] else ""
    places = f" at {' < '.join(fields['at'])}" if fields["at"] else ""
    return f"{fields['error']}{cause}{places}"
