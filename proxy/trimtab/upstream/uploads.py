"""Reads an upload as far as its model's name, and then hands it on whole."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

from trimtab.dialects.base import ProxyError
from trimtab.upstream.inflate import ENCODINGS, PIECE_BYTES, Damaged, Inflater
from trimtab.upstream.model_names import FormScanner, JsonScanner

MEMORY_BYTES = 1 << 20  # what comes before the name waits in memory up to this size, and else in a nameless file
MAX_SCANNED_BYTES = 1 << 30


@asynccontextmanager
async def scanned(
    chunks: AsyncIterator[bytes], encoding: bytes, scanner: JsonScanner | FormScanner
) -> AsyncIterator[AsyncIterator[bytes]]:
    """Feeds `scanner` until it is done, and gives the body as it came. SDKs often write the name last."""
    with SpooledTemporaryFile(MEMORY_BYTES, prefix="trimtab-") as spool:
        if not encoding or encoding in ENCODINGS:
            await _scan(chunks, Inflater(encoding) if encoding else None, scanner, spool)
        yield _replayed(spool, chunks)


async def _scan(
    chunks: AsyncIterator[bytes], inflater: Inflater | None, scanner: JsonScanner | FormScanner, spool: IO[bytes]
) -> None:
    size = 0

    def take(chunk: bytes) -> None:
        nonlocal size
        spool.write(chunk)
        for piece in inflater.feed(chunk) if inflater else (chunk,):
            scanner.feed(piece)
            size += len(piece)
            if scanner.done or size > MAX_SCANNED_BYTES:
                return

    async for chunk in chunks:
        try:
            await asyncio.to_thread(take, chunk)
        except Damaged:
            return  # the upstream will say so
        if scanner.done:
            return
        if max(size, spool.tell()) > MAX_SCANNED_BYTES:
            limit = f"within its first {MAX_SCANNED_BYTES >> 20} MiB"
            raise ProxyError(413, "request_too_large", f"This team routes by model, so a body must name it {limit}.")


async def _replayed(spool: IO[bytes], rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    spool.seek(0)
    while chunk := await asyncio.to_thread(spool.read, 4 * PIECE_BYTES):
        yield chunk
    async for chunk in rest:
        yield chunk
