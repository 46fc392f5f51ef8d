"""Brings small problems onto the branches that only large ones take."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

import torch_ext
from tests.support.plans import forget_plans
from torch_ext.kernels.cuda import planner, tiling

LIMITS = {
    "wide": (planner, "NARROW_LIMIT"),
    "repack": (tiling, "REPACK_MIN_SAMPLES"),
    "sparse": (planner, "SPARSE_MIN_ELEMENTS"),
}


@contextmanager
def switched(switches):
    """On the CUDA backend, with any of those words and "deterministic"."""
    with ExitStack() as stack:
        stack.callback(forget_plans)
        stack.callback(torch.use_deterministic_algorithms, False)
        stack.enter_context(torch_ext.use_backend("cuda"))
        for word, limit in LIMITS.items():
            if word in switches:
                stack.enter_context(mock.patch.object(*limit, 0))
        torch.use_deterministic_algorithms("deterministic" in switches)
        forget_plans()
        yield
