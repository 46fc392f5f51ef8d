"""Exports a plain function, for tests that expect a file or a refusal."""

import pytest
from torch import nn

import onnx_export


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def export(function, args, path, axes=None, **options):
    """`function` may be a module too. `axes` has an entry for each of `args`."""
    if isinstance(function, nn.Module):
        return onnx_export.export(function, args, path, dynamic_shapes=axes, **options)
    return onnx_export.export(
        Calling(function), args, path, dynamic_shapes=axes and (axes,), **options
    )


def failure(function, args, tmp_path, axes=None, **options):
    """The error of an export that must fail and leave an old file whole."""
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    with pytest.raises(onnx_export.ExportError) as raised:
        export(function, args, path, axes, **options)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
    return raised.value


def refusal(*arguments, **options):
    return failure(*arguments, **options).report.errors
