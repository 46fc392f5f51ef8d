"""Times what a shape never seen before adds to a call, on the host. It needs no GPU.

python -m scripts.benchmarks.sampler.planning --backend cuda

For "cuda", Triton compiles and launches into the stand-in driver, where a launch does nothing.
"""

import argparse
import itertools
import random
import statistics
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

import torch_ext
from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.resampling import Job
from scripts.benchmarks.sampler.timing import Call, interleave
from tests.support.plans import forget_plans

KNOWN = "a known shape"
SIDE = 40  # the new shapes come from two numbers below this

Function = Callable[..., torch.Tensor]
Tensors = Callable[[int, int], list[torch.Tensor]]


def _pictures(a: int, b: int) -> list[torch.Tensor]:
    return [torch.ones(1, 3, 8 + a, 8 + b), torch.zeros(1, 1, 16, 2)]


def _point_lists(a: int, b: int) -> list[torch.Tensor]:
    return [torch.ones(1, 3, 8, 8), torch.zeros(1, 1, 16 + a + SIDE * b, 2)]


def _batches(a: int, b: int) -> list[torch.Tensor]:
    return [torch.ones(2 + a, 2, 2, 2 + b), torch.zeros(2 + a, 1, 2, 2)]


def _flows(a: int, b: int) -> list[torch.Tensor]:
    return [torch.ones(1, 1, 2 + a, 2 + b), torch.zeros(1, 2, 2 + a, 2 + b)]


def _thetas(a: int, b: int) -> list[torch.Tensor]:
    return [torch.ones(1, 1, 2 + a, 2 + b), torch.eye(2, 3)[None]]


def _levels(a: int, b: int) -> list[torch.Tensor]:
    terms = (1, 2 + a, 2, 2, 2)
    return [torch.ones(1, 12 + 4 * b, 2, 8), torch.zeros(*terms, 2), torch.ones(terms)]


def _affine(image: torch.Tensor, theta: torch.Tensor) -> torch.Tensor:
    return torch_ext.affine_sample(image, theta, image.shape[2:])


def _patched(image: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
    return F.grid_sample(image, grid, align_corners=False)


def _attention(value: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
    return torch_ext.deformable_attention(value, [(value.shape[1] // 4 - 1, 4), (2, 2)], *rest)


def _new_shapes(function: Function, make: Tensors, backward: bool) -> dict[str, Call]:
    """Calls on shapes that have no plan, beside calls on one known shape of middle size."""
    places = list(itertools.product(range(SIDE), repeat=2))
    random.Random(0).shuffle(places)
    middle = SIDE // 2, SIDE // 2

    def through(places: list[tuple[int, int]]) -> Call:
        calls = [[x.requires_grad_(backward) for x in make(*each)] for each in places]
        turns = itertools.cycle(calls)

        def call() -> object:
            if (tensors := next(turns)) is calls[0]:
                forget_plans()
            result = function(*tensors)
            return torch.autograd.grad(result, tensors, result) if backward else result

        return call

    return {OURS: through([middle, *places]), KNOWN: through([middle] * len(places))}


def _jobs(name: str, function: Function, make: Tensors) -> list[Job]:
    return [
        Job(f"new-{name}{'-both' * both}", partial(_new_shapes, function, make, both), 0, both)
        for both in (False, True)
    ]


NEW_SHAPES = [
    *_jobs("shape", torch_ext.grid_sample, _pictures),
    *_jobs("points", torch_ext.grid_sample, _point_lists),
    *_jobs("batch", torch_ext.grid_sample, _batches),
    *_jobs("warp", torch_ext.warp, _flows),
    *_jobs("affine", _affine, _thetas),
    *_jobs("attention", _attention, _levels),
]


def _without_a_gpu() -> None:
    from tests.support.ptx import card, stand_in
    from torch_ext.kernels.cuda import trust

    stand_in.StandIn(90, None)
    card.take_every_call()
    trust.prove = lambda *_: None  # no kernel runs, so none could pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.backend == "cuda":
        _without_a_gpu()
    print("| row | a known shape, µs | a new one adds: lowest quartile | median |")
    with torch_ext.patch():
        for job in (*NEW_SHAPES, *_jobs("patched", _patched, _pictures)):
            calls = job.build()
            for _ in range(SIDE**2):  # compiles each kind of kernel that the shapes need
                calls[OURS]()
            times = interleave(calls, "cpu", options.seconds)
            new, known = (statistics.quantiles(times[name]) for name in (OURS, KNOWN))
            figures = known[1], new[0] - known[0], new[1] - known[1]
            print(f"| {job.name} |", " | ".join(f"{x * 1e6:.0f}" for x in figures), "|", flush=True)


if __name__ == "__main__":
    main()
