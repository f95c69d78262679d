"""Moves large work off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from trimtab.conversation.pacing import paced

Result = TypeVar("Result")

HEAVY_BODY_BYTES = 256 << 10


async def computed(work: Callable[[], Result], heavy: bool) -> Result:
    """Runs heavy work in a thread, where it stalls no stream. Small work is cheaper than the hop."""
    return await asyncio.to_thread(paced, work) if heavy else work()
