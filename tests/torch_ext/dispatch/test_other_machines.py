"""Machines without our kernels, and versions of torch without a private name that we use."""

import contextlib
import importlib
import math
import multiprocessing
import re
import sys
import warnings
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch
import torch.nn.functional as F

from tests.support import quick

PRIVATE = Path(__file__).parents[3] / "torch_ext/dispatch/torch_private.py"
NAMES = sorted(
    {
        *re.findall(r'"(torch[\w.]*:[\w.]+)"', PRIVATE.read_text()),
        "torch.autograd.forward_ad:_current_level",
    }
)


def in_a_new_process(function, *arguments):
    """Runs where torch is imported and gridwarp is not, at the price of a fork."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo", "pytest"])
    child = context.Process(target=function, args=arguments)
    child.start()
    child.join(300)
    child.kill()
    assert child.exitcode == 0


def tensors():
    torch.manual_seed(0)
    return [(torch.rand(2, 4, 5, 2) * 2.4 - 1.2).requires_grad_() for _ in range(2)]


def assert_trains_like_torch(sampler, *options):
    both = tensors()
    ours, expected = sampler(*both, *options), torch.ops.aten.grid_sampler_2d(*both, 0, 0, False)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), both) for each in (ours, expected))
    )


@contextlib.contextmanager
def hidden(name):
    """Only for a while, since this torch still needs the name itself."""
    path, _, last = name.replace(":", ".").rpartition(".")
    owner = resolve_name(path)
    found = getattr(owner, last)
    if owner is torch.Tensor:  # it inherits the method from a class that cannot be changed
        setattr(owner, last, type("Gone", (), {"__get__": lambda *_: owner.no_such_name})())
    else:
        delattr(owner, last)
    yield
    setattr(owner, last, found)


def without_a_private_name(name):
    late = name.endswith(("_register_builtin", "_rule_map"))  # `patch()` looks these up
    with contextlib.nullcontext() if late else hidden(name):
        torch_ext = importlib.import_module("torch_ext")
    for _ in range(2):
        assert_trains_like_torch(torch_ext.grid_sample)
    with hidden(name) if late else contextlib.nullcontext():
        torch_ext.patch()
    assert_trains_like_torch(F.grid_sample, "bilinear", "zeros", False)
    image, grid = tensors()
    pulled = torch.ops.aten.grid_sampler_2d(image, grid, 0, 0, False)
    pushed = torch_ext.splat(pulled, grid, image.shape[2:])
    torch.testing.assert_close(pushed, torch.autograd.grad(pulled, image, pulled)[0])


@pytest.mark.parametrize("name", NAMES)
def test_a_private_name_that_is_gone_costs_no_ordinary_call(name):
    in_a_new_process(without_a_private_name, name)


def without_the_extension(platform, remedy):
    sys.modules["torch_ext.kernels.cpu._native"] = None
    torch_ext = importlib.import_module("torch_ext")
    importlib.import_module("torch_ext.dispatch.choice").sys = type(
        "sys", (), {"platform": platform}
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_trains_like_torch(torch_ext.grid_sample)
        image, grid = tensors()
        assert torch.equal(torch_ext.warp(image, torch.zeros(2, 2, 5, 2)), image)
        with torch_ext.patch():
            patched = F.grid_sample(image, grid, align_corners=False)
            F.grid_sample(image, grid * math.nan, "bilinear", "border", False).sum().backward()
    assert [remedy in str(each.message) for each in caught] == [True]
    assert torch_ext.backends()["cpu"] == "torch"
    if torch.__version__ >= "2.14":  # nothing of ours is in the way
        assert patched.grad_fn.name() == "GridSampler2DBackward0"

    with torch_ext.patch():
        compiled = torch.compile(
            lambda *all: F.grid_sample(*all), fullgraph=True, backend="aot_eager"
        )
        assert_trains_like_torch(compiled, "bilinear", "zeros", False)


@pytest.mark.parametrize(
    ("platform", "remedy"),
    [("linux", "GCC or clang"), ("darwin", "xcode-select"), ("win32", "MinGW")],
)
@quick.only_if(lambda platform, remedy: platform == "linux")
def test_without_the_extension_torchs_sampler_runs_and_one_warning_helps(platform, remedy):
    in_a_new_process(without_the_extension, platform, remedy)
