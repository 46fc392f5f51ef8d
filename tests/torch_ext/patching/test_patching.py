import subprocess
import sys

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch.nn.functional import grid_sample as imported_early
from torch.testing._internal.two_tensor import TwoTensor

import torch_ext
from tests.support import needs
from tests.support.cases import Case, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class ThirdParty(torch.nn.Module):
    """Reaches torch's sampler in each of the ways that models do."""

    def forward(self, image, grid):
        first = F.grid_sample(image, grid, mode="bicubic", align_corners=True)
        second = imported_early(image, grid, padding_mode="border", align_corners=False)
        third = torch.grid_sampler(image, grid, 0, 2, False)
        return first.view(-1) + second.view(-1) + third.view(-1)


def tensors(device="cpu"):
    layouts, dtypes = ("channels_last", "contiguous"), (torch.float64, torch.float64)
    return tuple(Case(layouts=layouts, dtypes=dtypes).tensors(device))


def torch_sampler_calls(function):
    function()  # compiling calls torch's sampler on fake tensors
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return sum(event.name == "aten::grid_sampler_2d" for event in profile.events())


@pytest.mark.parametrize("compiled", [False, True])
def test_an_unchanged_model_runs_on_our_kernels(compiled, device):
    torch.compiler.reset()
    model = ThirdParty()
    expected = with_gradients(model, *tensors(device), torch.ones_like)
    if compiled:
        model = torch.compile(model, fullgraph=True, backend="aot_eager")
    with torch_ext.patch():
        torch.testing.assert_close(
            with_gradients(model, *tensors(device), torch.ones_like), expected
        )
        assert torch_sampler_calls(lambda: model(*tensors(device))) == 0
    assert torch_sampler_calls(lambda: model(*tensors(device))) == 3


def test_torch_returns_with_the_last_handle():
    originals = F.grid_sample, torch.grid_sampler
    first, second = torch_ext.patch(), torch_ext.patch()
    first.remove()
    first.remove()
    assert F.grid_sample is not originals[0]
    with pytest.raises(KeyError), second:
        raise KeyError
    assert (F.grid_sample, torch.grid_sampler) == originals


def test_a_wrapper_needs_no_hash(monkeypatch):
    class Wrapper:
        __call__, __hash__ = staticmethod(imported_early), None

    monkeypatch.setattr(F, "grid_sample", Wrapper())
    with torch_ext.patch():
        assert torch_sampler_calls(lambda: F.grid_sample(*tensors(), align_corners=False)) == 0


def test_a_function_imported_under_the_patch_returns_to_torch_too():
    with torch_ext.patch():
        imported_late = F.grid_sample
    assert torch_sampler_calls(lambda: imported_late(*tensors(), align_corners=False)) == 1


def test_the_patch_tags_the_compilers_disk_cache():
    before = torch.compiler.config.cache_key_tag
    with torch_ext.patch():
        assert torch.compiler.config.cache_key_tag != before
    assert torch.compiler.config.cache_key_tag == before


@pytest.mark.slow
def test_the_compilers_disk_cache_does_not_outlast_the_patch():
    def runs_our_op():
        torch.compiler.reset()
        compiled = torch.compile(lambda *both: imported_early(*both, "nearest", "zeros", True))
        compiled(*tensors())
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            compiled(*tensors())
        return any(event.name == "gridwarp::pull" for event in profile.events())

    with torch_ext.patch():
        assert runs_our_op()
    assert not runs_our_op()


def test_torch_still_compiles_after_the_compiler_first_met_the_patch():
    program = """
import torch, torch_ext
def compile_and_run():
    sample = lambda x: torch.nn.functional.grid_sample(x, x, align_corners=True)
    return torch.compile(sample, fullgraph=True, backend="eager")(torch.zeros(1, 2, 2, 2) + 0.5)
with torch_ext.patch():
    ours = compile_and_run()
assert torch.equal(compile_and_run(), ours)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "capture",
    [
        pytest.param(lambda model: torch.jit.script(model), marks=needs.torchscript),
        torch.fx.symbolic_trace,
        pytest.param(lambda model: torch.jit.trace(model, tensors()), marks=needs.torchscript),
        lambda model: torch.export.export(model, tensors()).module(),
    ],
    ids=["script", "fx", "trace", "export"],
)
def test_a_model_is_captured_under_the_patch(capture):
    with torch_ext.patch():
        captured = capture(ThirdParty())
    torch.testing.assert_close(captured(*tensors()), ThirdParty()(*tensors()))


@pytest.mark.parametrize("dynamo", [False, True])
def test_both_onnx_exporters_write_torchs_own_nodes(dynamo, tmp_path):
    with torch_ext.patch():
        torch.onnx.export(ThirdParty().eval(), tensors(), tmp_path / "m.onnx", dynamo=dynamo)
    nodes = onnx.load(tmp_path / "m.onnx").graph.node
    assert sum(node.op_type == "GridSample" for node in nodes) == 3


def test_subclasses_see_torchs_function():
    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    seen, (image, grid) = [], tensors()
    expected = F.grid_sample(image, grid, align_corners=False)
    with torch_ext.patch():
        watched = F.grid_sample(image.as_subclass(Watched), grid, align_corners=False)
        doubled = F.grid_sample(TwoTensor(image, image), TwoTensor(grid, grid), align_corners=False)
    assert seen[0] is imported_early
    torch.testing.assert_close((watched.as_subclass(torch.Tensor), doubled.b), (expected, expected))
