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

import onnx_export
import torch_ext
from onnx_export.cli import main
from torch_ext import nn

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


def parameters_of(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def signatures():
    """The parameters of each public function, class and method, and None for other members."""
    found = {}
    for package in (torch_ext, nn, onnx_export):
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
    names = ("sample", "splat", "pull", "push", "slope", "push_and_slope")
    return {name: str(getattr(torch.ops.gridwarp, name).default._schema) for name in names}


def record(folder):
    torch.manual_seed(0)
    layers = build_layers().requires_grad_(False)
    for parameter in layers.parameters():
        parameter += 0.1 * torch.randn(parameter.shape)
    inputs = torch.randn(3, 2, 6, 7), torch.rand(3, 6, 7, 2) * 2.4 - 1.2
    torch.save(layers.state_dict(), folder / "checkpoint.pt")
    torch.save(layers, folder / "pickled.pt")

    program = torch.export.export(Small(), inputs)
    for name, stage in (("program", program), ("decomposed", program.run_decompositions())):
        for node in stage.graph.nodes:
            node.meta.pop("stack_trace", None)
            node.meta.pop("from_node", None)
        torch.export.save(stage, folder / f"{name}.pt2")

    exported = folder / "exported.onnx"
    shapes = SIZES, {0: "batch", 1: "height", 2: "width"}
    onnx_export.export(Whole(layers), inputs, exported, dynamic_shapes=shapes)
    assert not any(node.metadata_props for node in onnx.load(exported).graph.node)

    results = {"inputs": inputs, "whole": Whole(layers)(*inputs), "small": Small()(*inputs)}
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
