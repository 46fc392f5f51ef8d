"""The most memory that a call holds at once."""

from __future__ import annotations

import ctypes
import re
from pathlib import Path

import torch

from scripts.benchmarks.sampler.timing import Call


def peak_bytes(call: Call, device: str) -> int:
    """The peak during `call`, its results included, above what was in use before.

    On the CPU this is the resident set, which also sees what C++ allocates. It needs Linux.
    """
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages, unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _high_water_mark()
    results = call()
    peak = _high_water_mark()
    del results
    return peak - before


def _high_water_mark() -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
