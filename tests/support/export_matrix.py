"""Every combination of options, and one module that holds many of them.

Coordinates are multiples of 1/16, which every float type holds, so ties and edges are common and
fall on the same side everywhere.
"""

import math
import random
import warnings
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import torch

import onnx_export
import torch_ext

FLOATS = ("float32", "float64", "float16", "bfloat16")
LABELS = ("bool", "uint8", "int8", "int16", "int32", "int64")
PADDINGS = ("zeros", "border", "reflection", "circular", "constant", "nan", "mixed")
SIZES = (
    {"batch": 2, "image": (4, 5, 6), "points": (3, 4, 7), "size": (3, 6, 5)},
    {"batch": 3, "image": (7, 2, 3), "points": (2, 9, 5), "size": (5, 3, 4)},
    {"batch": 1, "image": (2, 1, 1), "points": (1, 11, 3), "size": (1, 2, 1)},
)
# Against eager results of the same type, for values of about 1. A splat adds up to a hundred.
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 2**-9, "bfloat16": 2**-6}


class Case(NamedTuple):
    function: str
    rank: int
    mode: str
    padding: str
    align_corners: bool
    coords: str
    order: str
    dtype: str
    shared: str = "neither"  # which operand has a batch of 1

    def __str__(self):
        return "-".join(map(str, self))

    @property
    def is_valid(self):
        fixed = {
            "warp": (self.align_corners, self.coords) == (True, "pixel"),
            "affine_sample": (self.coords, self.order) == ("normalized", "xy"),
            "splat": self.padding not in ("constant", "nan") and self.dtype in FLOATS,
        }
        labels_fit = self.mode == "nearest" and self.padding != "nan"
        return (
            fixed.get(self.function, True)
            and (self.dtype in FLOATS or labels_fit)
            and (self.padding != "mixed" or self.rank > 1)
        )

    @property
    def options(self):
        padding = {
            "nan": "constant",
            "mixed": ("circular", "constant", "reflection")[: self.rank],
        }.get(self.padding, self.padding)
        options = {"mode": self.mode, "padding_mode": padding}
        if self.function != "splat" and self.padding in ("constant", "nan", "mixed", "border"):
            labels = {"bool": 1, "int64": 2**40 + 1}.get(self.dtype, 100)
            number = 0.1 if self.dtype in FLOATS else labels
            options["fill"] = math.nan if self.padding == "nan" else number
        if self.function != "warp":
            options["align_corners"] = self.align_corners
        if self.function != "affine_sample":
            options["order"] = self.order
        if self.function in ("grid_sample", "splat"):
            options["coords"] = self.coords
        return options


def all_cases(shared=("neither",), dtypes=FLOATS + LABELS):
    axes = (
        ("grid_sample", "warp", "affine_sample", "splat"),
        (1, 2, 3),
        ("bilinear", "nearest", "bicubic"),
        PADDINGS,
        (False, True),
        ("normalized", "pixel"),
        ("xy", "ij"),
        dtypes,
        shared,
    )
    return [case for case in map(Case._make, product(*axes)) if case.is_valid]


@cache
def pairwise_cases():
    """Few cases in which every two option values that can meet do meet."""
    cases = all_cases(shared=("neither", "data", "grid"))
    random.Random(0).shuffle(cases)
    missing, chosen = set().union(*map(_pairs, cases)), []
    for least in (30, 24, 18, 12, 8, 5, 3, 2, 1):  # first those that cover most
        for case in cases:
            if len(missing.intersection(_pairs(case))) >= least:
                chosen.append(case)
                missing.difference_update(_pairs(case))
    return chosen


def in_32_bits(cases):
    """For a runtime without 64-bit arithmetic."""
    narrow = {"float64": "float32", "int64": "int32"}
    return list(dict.fromkeys(c._replace(dtype=narrow.get(c.dtype, c.dtype)) for c in cases))


def _pairs(case):
    return combinations(enumerate(case), 2)


class Samplers(torch.nn.Module):
    """One output per case. All cases have one rank."""

    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, image, values, grid, pixels, flow, theta, canvas):
        return tuple(
            self._call(case, image, values, grid, pixels, flow, theta, canvas.shape)
            for case in self.cases
        )

    def _call(self, case, image, values, grid, pixels, flow, theta, size):
        dtype = getattr(torch, case.dtype)
        data = values if case.function == "splat" else image
        if case.dtype in LABELS:
            data = data > 0 if dtype == torch.bool else (data.abs() * 32).to(dtype)
            data = data + 2**40 if dtype == torch.int64 else data
        where = {"warp": flow, "affine_sample": theta}.get(
            case.function, pixels if case.coords == "pixel" else grid
        )
        data, where = data.to(dtype), where.to(dtype if case.dtype in FLOATS else torch.float32)
        data = data[:1] if case.shared == "data" else data
        where = where[:1] if case.shared == "grid" else where
        sizes = [size] if case.function in ("affine_sample", "splat") else []
        result = getattr(torch_ext, case.function)(data, where, *sizes, **case.options)
        return result.float() if dtype == torch.bfloat16 else result  # numpy has no bfloat16


def make_inputs(rank, sizes, *, finite=False):
    generator = torch.Generator().manual_seed(rank)
    batch = sizes["batch"]
    image, points, size = (sizes[key][-rank:] for key in ("image", "points", "size"))

    def sixteenths(reach, *shape, odd=False):
        x = torch.randint(-16 * reach, 16 * reach + 1, shape, generator=generator) / 16
        if odd and not finite:
            flat = x.view(-1)
            for start, value in enumerate((math.nan, math.inf, -math.inf)):
                flat[3 * start + 1 :: 23] = value
        return x

    return {
        "image": sixteenths(2, batch, 2, *image),
        "values": sixteenths(1, batch, 2, *points),
        "grid": sixteenths(2, batch, *points, rank, odd=True),
        "pixels": sixteenths(6, batch, *points, rank, odd=True) + 2,
        "flow": sixteenths(3, batch, rank, *image, odd=True),
        # No sum of these lands on a tie, except where every implementation is exact.
        "theta": sixteenths(1, batch, rank, rank + 1) + 1 / 128,
        "canvas": torch.zeros(size),
    }


def dynamic_axes(rank):
    def axes(name, first):
        return {first + axis: f"{name}{axis}" for axis in range(rank)}

    batch = {0: "batch"}
    return {
        "image": batch | axes("image", 2),
        "values": batch | axes("points", 2),
        "grid": batch | axes("points", 1),
        "pixels": batch | axes("points", 1),
        "flow": batch | axes("image", 2),
        "theta": batch,
        "canvas": axes("size", 0),
    }


def wrong_cases(cases, run, *, finite=False, sizes=SIZES):
    """The cases in which `run(feed)` differs from eager results, with the first difference."""
    wrong = {}
    for size in sizes:
        inputs = make_inputs(cases[0].rank, size, finite=finite)
        results = run({name: x.numpy() for name, x in inputs.items()})
        for case, actual, expected in zip(cases, results, Samplers(cases)(**inputs), strict=True):
            tolerance = TOLERANCES.get(case.dtype, 0)
            try:
                if tolerance:
                    np.testing.assert_allclose(
                        actual, expected.numpy(), tolerance, tolerance, strict=True
                    )
                else:
                    np.testing.assert_array_equal(actual, expected.numpy(), strict=True)
            except AssertionError as error:
                wrong.setdefault(case, f"at {size}: {error}")
    return wrong


def export_cases(cases, path, exporter="gridwarp", **options):
    """With `onnx_export.export`, or with torch's "dynamo" or "torchscript" exporter alone."""
    rank = cases[0].rank
    model, args = Samplers(cases).eval(), tuple(make_inputs(rank, SIZES[0]).values())
    axes = dynamic_axes(rank)
    if exporter == "gridwarp":
        return onnx_export.export(model, args, path, dynamic_shapes=axes, validate=False, **options)
    dynamic = {"dynamic_shapes" if exporter == "dynamo" else "dynamic_axes": axes}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the exporters themselves
        warnings.simplefilter("error", torch.jit.TracerWarning)
        torch.onnx.export(
            model,
            args,
            path,
            input_names=list(axes),
            opset_version=options.get("opset"),
            dynamo=exporter == "dynamo",
            verbose=False,
            **dynamic,
        )
    return None
