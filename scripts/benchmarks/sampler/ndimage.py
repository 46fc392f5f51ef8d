"""`torch_ext.ndimage` beside SciPy, on volumes in the default mode."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

import torch_ext
from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.measure import Record, Settings, compare, mean_of
from scripts.benchmarks.sampler.verify import WrongResult

SIZE, ZOOM = np.array([80, 96, 88]), 1.5


@dataclass(frozen=True)
class Transform:
    function: str
    order: int
    dtype: str

    @property
    def name(self) -> str:
        return f"{self.function.split('_')[0]}-{self.order}-{self.dtype}"


def against_scipy(case: Transform, pass_: str, settings: Settings) -> Record:
    return mean_of([_at_size(case, seed, settings) for seed in settings.seeds or [None]])


def _at_size(case: Transform, seed: int | None, settings: Settings) -> Record:
    from scipy import ndimage

    lot = np.random.default_rng(seed or 0)
    size = SIZE if seed is None else lot.integers(SIZE - SIZE // 3, SIZE + SIZE // 3)
    volume, matrix = lot.random(size).astype(case.dtype), np.eye(3) + lot.normal(0, 0.1, (3, 3))
    arguments = (ZOOM,) if case.function == "zoom" else (matrix, size / 2 - matrix @ size / 2)
    calls = {
        name: partial(getattr(module, case.function), volume, *arguments, order=case.order)
        for name, module in {OURS: torch_ext.ndimage, "scipy": ndimage}.items()
    }
    # SciPy's zoom may lose its last pixels.
    if not np.allclose(*(call()[:-1, :-1, :-1] for call in calls.values()), rtol=0, atol=1e-5):
        raise WrongResult(f"{case.name}: {OURS} differs from SciPy")
    return compare(calls, settings)


TRANSFORMS = [
    Transform(function, order, dtype)
    for function, order in (("affine_transform", 1), ("affine_transform", 3), ("zoom", 3))
    for dtype in ("float32", "float64")
]
