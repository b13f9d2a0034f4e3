"""Gives freed memory back. By itself, glibc keeps every page below the last one in use."""

import asyncio
import ctypes

_PERIOD_SECONDS = 20.0


async def trim_regularly() -> None:
    """Connections come and go with their watches, and their TLS buffers leave holes."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while True:
        await asyncio.sleep(_PERIOD_SECONDS)
        if trim:
            trim(0)
