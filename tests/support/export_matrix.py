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

SAMPLERS = ("grid_sample", "warp", "affine_sample", "splat")
FLOATS = ("float32", "float64", "float16", "bfloat16")
LABELS = ("bool", "uint8", "int8", "int16", "int32", "int64")
PIXELS = ("uint8", "int8", "uint16", "int16")  # the integers that every mode takes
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
    supersample: int = 1

    def __str__(self):
        return "-".join(map(str, self))

    @property
    def is_rounded(self):
        """Whether the result is a sum that is rounded to an integer."""
        picks = self.mode == "label" or (self.mode == "nearest" and self.supersample == 1)
        return self.dtype not in FLOATS and not picks

    @property
    def is_valid(self):
        frame, floats = (self.align_corners, self.coords), self.dtype in FLOATS
        unfilled = self.padding not in ("constant", "nan", "channels")
        fixed = {
            "warp": frame == (True, "pixel"),
            "affine_sample": (self.coords, self.order) == ("normalized", "xy"),
            "splat": unfilled and floats,
            # Under a homography, whether two labels tie depends on rounding.
            "resample": self.align_corners and (self.mode, self.coords) != ("label", "homography"),
            "weighted": floats,
            "correlate": (self.mode, *frame) == ("bilinear", True, "pixel") and unfilled and floats,
            "deformable_attention": floats
            and self[2:7] == ("bilinear", "zeros", False, "normalized", "xy"),
            "spline_coefficients": (self.mode, self.coords, self.shared)
            == ("bspline", "pixel", "neither")
            and floats,
        }
        if floats:
            type_fits = self.mode != "label"
        else:
            type_fits = self.padding != "nan" and (self.dtype in PIXELS or not self.is_rounded)
        return (
            fixed.get(self.function, True)
            and type_fits
            and (self.padding != "mixed" or self.rank > 1)
            and (self.function == "resample") == (self.coords in ("matrix", "homography"))
            and (self.function == "resample" or self.supersample == 1)
        )

    @property
    def options(self):
        if self.function == "deformable_attention":
            return {}
        unfilled = self.function in ("splat", "correlate")
        outside = "zeros" if self.function == "correlate" else "constant"
        padding = {
            "nan": "constant",
            "channels": "constant",
            "mixed": ("circular", outside, "reflection")[: self.rank],
        }.get(self.padding, self.padding)
        options = {"padding_mode": padding}
        if self.function not in ("correlate", "spline_coefficients"):
            options["mode"] = self.mode
        if not unfilled and self.padding in ("constant", "nan", "channels", "mixed", "border"):
            labels = {"bool": 1, "int64": 2**40 + 1}.get(self.dtype, 100)
            number = 0.1 if self.dtype in FLOATS else labels
            if self.function == "spline_coefficients":  # torch's exporter makes its fill a float32
                number = 0.125
            options["fill"] = {"nan": math.nan, "channels": (0, number)}.get(self.padding, number)
        if self.function not in ("warp", "resample", "correlate"):
            options["align_corners"] = self.align_corners
        if self.function != "affine_sample":
            options["order"] = self.order
        if self.function in ("grid_sample", "splat", "weighted"):
            options["coords"] = self.coords
        if self.supersample > 1:
            options["supersample"] = (self.supersample, 1, self.supersample)[: self.rank]
        return options


def all_cases(shared=("neither",), dtypes=FLOATS + LABELS):
    axes = (
        SAMPLERS,
        (1, 2, 3),
        ("bilinear", "nearest", "bicubic"),
        PADDINGS,
        (False, True),
        ("normalized", "pixel"),
        ("xy", "ij"),
        dtypes,
        shared,
    )
    cases = (Case(*values) for values in product(*axes))
    return [case for case in cases if case.is_valid and not case.is_rounded]


def further_cases(shared=("neither",)):
    """What torch's sampler has nothing like: the other functions, modes, fills and integers."""
    axes = (
        (
            *SAMPLERS,
            "resample",
            "weighted",
            "correlate",
            "deformable_attention",
            "spline_coefficients",
        ),
        (1, 2, 3),
        ("bilinear", "nearest", "bicubic", "bspline", "label"),
        (*PADDINGS, "channels"),
        (False, True),
        ("normalized", "pixel", "matrix", "homography"),
        ("xy", "ij"),
        (*FLOATS, *LABELS, "uint16"),
    )
    usual = set(all_cases())
    cases = (Case(*values, "neither", k) for values in product(*axes) for k in (1, 2))
    further = [case for case in cases if case.is_valid and case not in usual]
    return [x for case in further for each in shared if (x := case._replace(shared=each)).is_valid]


@cache
def pairwise_cases(among=all_cases):
    """Few cases in which every two option values that can meet do meet."""
    cases = among(shared=("neither", "data", "grid"))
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
    fields = enumerate(case if case.function == "resample" else case[:-1])
    return combinations(fields, 2)


class Samplers(torch.nn.Module):
    """One output per case. All cases have one rank."""

    def __init__(self, cases, *, rounds=True):
        """Without `rounds`, an integer image is sampled in float64 if its sums would be rounded."""
        super().__init__()
        self.cases, self.rounds = cases, rounds

    def forward(self, image, values, grid, pixels, flow, theta, canvas):
        return tuple(
            self._call(case, image, values, grid, pixels, flow, theta, canvas.shape)
            for case in self.cases
        )

    def _call(self, case, image, values, grid, pixels, flow, theta, size):
        dtype = getattr(torch, case.dtype)
        data = _typed(values if case.function == "splat" else image, case)
        data = data.double() if case.is_rounded and not self.rounds else data
        by_coords = {"pixel": pixels, "normalized": grid}.get(case.coords, theta)
        where = {"warp": flow, "affine_sample": theta}.get(case.function, by_coords)
        if case.coords == "homography":
            slope = (theta[:, :1, :-1] > 0) / 4
            where = torch.cat([theta, torch.nn.functional.pad(slope, (0, 1), value=-0.5)], 1)
        where = where.to(dtype if case.dtype in FLOATS else torch.float32)
        data = data[:1] if case.shared == "data" else data
        where = where[:1] if case.shared == "grid" else where

        function, options = getattr(torch_ext, case.function, None), case.options
        if case.function == "weighted":
            result = torch_ext.grid_sample(data, where, weights=values[:, 0].to(dtype), **options)
        elif case.function == "correlate":
            result = function(values.to(dtype), data, where, (1, 0, 1)[: case.rank], **options)
        elif case.function == "deformable_attention":
            result = _attention(data.float(), values, where.float(), dtype)
        elif case.function == "spline_coefficients":
            result = function(data, **options)
        else:
            sizes = [size] if case.function in ("affine_sample", "splat", "resample") else []
            result = function(data, where, *sizes, **options)
        return result.float() if dtype == torch.bfloat16 else result  # numpy has no bfloat16


def _typed(data, case):
    """Numbers from -2 to 2 in the case's type: a few labels, or pixels whose sums saturate."""
    dtype = getattr(torch, case.dtype)
    if case.dtype in FLOATS or dtype == torch.bool:
        return data > 0 if dtype == torch.bool else data.to(dtype)
    if case.is_rounded:
        return (data * 63 if dtype.is_signed else data.abs() * 127).to(dtype)
    data = (data.abs() * (2 if case.mode == "label" else 32)).to(dtype)
    return data + {"int32": 2**30, "int64": 2**40}[case.dtype] if dtype.itemsize > 2 else data


def _attention(image, values, grid, dtype):
    """Two heads of two channels, with two points in the level `image` and one in `values`."""
    levels = image, values[: image.shape[0]]
    value = torch.cat([level.flatten(2) for level in levels], 2).transpose(1, 2)
    points = torch.stack([grid.flatten(1, -2) * scale for scale in (1, 0.5, 0.25)], 2)
    shares = values.flatten(2).transpose(1, 2)
    return torch_ext.deformable_attention(
        torch.stack([value, -value], 2).to(dtype),
        [level.shape[2:] for level in levels],
        torch.stack([points, 1 - points], 2).to(dtype),
        torch.stack([shares, shares / 2, 1 - shares], 3).to(dtype),
        points=(2, 1),
    )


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
        eager = Samplers(cases, rounds=False)(**inputs)
        for case, actual, expected in zip(cases, results, eager, strict=True):
            tolerance = TOLERANCES.get(case.dtype, 0)
            try:
                if case.is_rounded:  # a sum of exactly a half may be computed as either side of it
                    limits = np.iinfo(case.dtype)
                    assert (actual.dtype, actual.shape) == (case.dtype, expected.shape)
                    sums = expected.clamp(limits.min, limits.max).numpy()
                    np.testing.assert_allclose(actual, sums, rtol=0, atol=0.501)
                elif tolerance:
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
