"""For tests that run a kernel by itself, see which ran, or change what a plan would decide."""

from contextlib import contextmanager

import torch

from torch_ext import use_backend
from torch_ext.dispatch import eager, plans


def on(backend, kernel, *arguments):
    with use_backend(backend):
        return kernel(*arguments)


@contextmanager
def profile():
    """Gives a list that holds, after the block, the names of our calls and kernels that ran."""
    names = []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as recorded:
        yield names
    ours = (each.name for each in recorded.events() if each.name.startswith("gridwarp::"))
    names += (each.removeprefix("gridwarp::") for each in ours)


def forget_plans():
    plans._cached.cache_clear()
    eager._shortcuts.clear()
