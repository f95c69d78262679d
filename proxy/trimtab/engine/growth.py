"""The window that we grew a model to. Replicas share it, since each that asked for another would reload the model."""

from trimtab.conversation.model import digest_of
from trimtab.engine.job import Job


async def read_grown_window(job: Job) -> int:
    """0 if the model has not been grown."""
    window = job.backend.grown_windows.get(job.request.model) or 0
    with job.failing_open("pins"):
        window = max(window, int((await job.runtime.store.read([_key(job)]))[0] or 0))
    if window:
        job.backend.server.grew(job.request.model, window)
    return window


async def write_grown_window(job: Job, window: int) -> None:
    model = job.request.model
    job.backend.grown_windows.put(model, window, len(model))
    job.backend.server.grew(model, window)
    with job.failing_open("pins"):
        await job.runtime.store.write({_key(job): b"%d" % window}, {})


def _key(job: Job) -> str:
    return f"grown:{digest_of(job.backend.upstream.address, job.request.model).hex()}"
