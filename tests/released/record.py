"""Stores what a release gives its users, for later releases to be tested against.

With that release installed: python tests/released/record.py tests/released/COMMIT
"""

import contextlib
import inspect
import io
import json
import re
import sys
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F

import onnx_export
import torch_ext
from onnx_export.cli import main
from torch_ext import flow, nn

COMMANDS = ("export", "lower", "check", "inspect", "repair")
SIZES = {0: "batch", 2: "height", 3: "width"}


def build_layers():
    """Every layer, inside torch's own containers so that a pickle names nothing of this file."""
    pooled = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    layers = torch.nn.ModuleDict(
        {
            "transformer": nn.SpatialTransformer(pooled, 2, align_corners=True),
            "field": nn.DeformationField((3, 4), steps=1, padding_mode="border", order="ij"),
            "features": nn.FeatureGrid(2, (4, 5), mode="bicubic"),
            "sample": nn.GridSample(padding_mode=("circular", "constant"), fill=-1.5),
            "warp": nn.Warp("nearest", "reflection"),
        }
    )
    # Users keep these as attributes, and a pickle then names the modules that define them.
    layers.mode = torch_ext.GridSampleMode.BICUBIC
    layers.function = torch_ext.GridSampleFunction
    layers.splat = torch_ext.splat
    return layers.eval()


class Whole(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers

    def forward(self, image, grid):
        layers = self.layers
        image = layers.sample(layers.field(layers.transformer(image)), grid)
        image = layers.warp(image, grid.permute(0, 3, 1, 2))
        image = image + layers.features(grid).permute(0, 3, 1, 2)
        return layers.splat(layers.function.apply(image, grid, layers.mode), grid, (4, 5))


class Small(torch.nn.Module):
    """Both kinds of op, with few nodes, since a saved program spends a kilobyte on each."""

    def forward(self, image, grid):
        image = torch_ext.warp(image, grid.permute(0, 3, 1, 2), "bicubic", "constant", fill=0.5)
        return torch_ext.splat(image, grid, (4, 5), padding_mode=("circular", "border"))


def build_further_layers():
    """As `build_layers`, with the options that need version 2 of a layer's state."""
    layers = torch.nn.ModuleDict(
        {
            "field": nn.DeformationField((4, 4), basis="bspline"),
            "warp": nn.Warp("bspline", "constant", fill=(0.5, -2.0)),
        }
    )
    layers.functions = [
        getattr(module, name)
        for module in (torch_ext, flow)
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    ]
    with torch_ext.patch():  # a model that was built under the patch may hold these
        layers.stand_ins = F.grid_sample, torch.grid_sampler, torch.affine_grid_generator
    return layers.eval()


def run_further_layers(layers, image, grid):
    return layers.warp(layers.field(image), grid.permute(0, 3, 1, 2))


class EveryOp(torch.nn.Module):
    """One call for each op of the ONNX domain, for an image (N, 2, 6, 7) and a grid of its size."""

    def forward(self, image, grid):
        value, locations = image.flatten(2).mT[:, :, None], grid[:, :, None, None] / 2 + 0.5
        return (
            torch_ext.warp(image, grid.permute(0, 3, 1, 2), padding_mode="border"),
            torch_ext.splat(image, grid, (4, 5), "nearest"),
            torch_ext.grid_sample(image, grid, weights=image[:, 0]),
            torch_ext.deformable_attention(value, [(6, 7)], locations, locations[..., 0]),
            torch_ext.correlate(image, image, grid * 4, (1, 0)),
            torch_ext.spline_coefficients(image, "reflection"),
        )


class EveryCall(EveryOp):
    def forward(self, image, grid):
        field, matrix = grid.permute(0, 3, 1, 2), grid[:, 0, :3].mT
        return (
            *super().forward(image, grid),
            torch_ext.grid_sample(image, grid, "bicubic", "constant", fill=(1.0, 2.0)),
            torch_ext.GridSampleFunction.apply(image, grid, "nearest", "reflection", True),
            torch_ext.affine_sample(image, matrix, (3, 4)),
            torch_ext.resample(image, matrix, (3, 2), order="ij", supersample=(2, 1)),
            torch_ext.resample(image.gt(0).int(), image[:, 0, :3, :3], (2, 3), "label", "border"),
            flow.compose(field, image),
            flow.integrate(field, 1),
            flow.jacobian_determinant(field[..., :2, :2]),
        )


def parameters_of(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def signatures():
    """The parameters of each public function, class and method, and None for other members."""
    found = {}
    for package in (torch_ext, flow, nn, onnx_export):
        for name in package.__all__:
            public, path = getattr(package, name), f"{package.__name__}.{name}"
            found[path] = parameters_of(public) if inspect.isfunction(public) else None
            for owner in getattr(public, "__mro__", ()):
                if owner.__module__.startswith(("torch_ext", "onnx_export")):
                    for member in [*vars(owner), *getattr(owner, "__annotations__", ())]:
                        if member == "__init__" or not member.startswith("_"):
                            value = getattr(public, member, None)
                            is_code = inspect.isfunction(value) or inspect.ismethod(value)
                            found[f"{path}.{member}"] = parameters_of(value) if is_code else None
    # torch calls these two, and no user does.
    del (
        found["torch_ext.GridSampleFunction.forward"],
        found["torch_ext.GridSampleFunction.backward"],
    )
    return found


def flags():
    """The options that each command's help lists."""
    found = {}
    for command in COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main([command, "--help"])
        headings = re.findall(r"^  (-.*?)(?:  |$)", text.getvalue(), re.M)
        found[command] = sorted(re.findall(r"(?:^|, )(--?[\w-]+)", ", ".join(headings)))
    return found


def schemas():
    ours = (x for x in torch._C._jit_get_all_schemas() if x.name.startswith("gridwarp::"))
    return dict(sorted((each.name.removeprefix("gridwarp::"), str(each)) for each in ours))


def save_programs(model, inputs, folder, prefix=""):
    program = torch.export.export(model, inputs)
    for name, stage in (("program", program), ("decomposed", program.run_decompositions())):
        for node in stage.graph.nodes:
            node.meta.pop("stack_trace", None)
            node.meta.pop("from_node", None)
        torch.export.save(stage, folder / f"{prefix}{name}.pt2")


def save_layers(layers, folder, prefix=""):
    for parameter in layers.requires_grad_(False).parameters():
        parameter += 0.1 * torch.randn(parameter.shape)
    torch.save(layers.state_dict(), folder / f"{prefix}checkpoint.pt")
    torch.save(layers, folder / f"{prefix}pickled.pt")
    return layers


def save_export(model, inputs, path, shapes):
    onnx_export.export(model, inputs, path, dynamic_shapes=shapes)
    assert not any(node.metadata_props for node in onnx.load(path).graph.node)


def record(folder):
    torch.manual_seed(0)
    layers = save_layers(build_layers(), folder)
    further = save_layers(build_further_layers(), folder, "further-")
    inputs = torch.randn(3, 2, 6, 7), torch.rand(3, 6, 7, 2) * 2.4 - 1.2
    save_programs(Small(), inputs, folder)
    save_programs(EveryCall(), inputs, folder, "every-call-")
    shapes = SIZES, {0: "batch", 1: "height", 2: "width"}
    save_export(Whole(layers), inputs, folder / "exported.onnx", shapes)
    save_export(EveryOp().eval(), inputs, folder / "every-op.onnx", ({0: "batch"},) * 2)

    results = {
        "inputs": inputs,
        "whole": Whole(layers)(*inputs),
        "small": Small()(*inputs),
        "further": run_further_layers(further, *inputs),
        "every op": EveryOp()(*inputs),
        "every call": EveryCall()(*inputs),
    }
    torch.save(results, folder / "results.pt")
    surface = {"signatures": signatures(), "flags": flags(), "schemas": schemas()}
    lines = (
        f'"{part}": {{\n'
        + ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in rows.items())
        + "\n}"
        for part, rows in surface.items()
    )
    (folder / "surface.json").write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
