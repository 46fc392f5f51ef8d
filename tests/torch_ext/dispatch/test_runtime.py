"""Threads, forks, very large inputs, and the choice of backend."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.data import DataLoader

import torch_ext
from tests.support.cases import Case, with_gradients
from torch_ext.kernels import reference

LARGE_ENOUGH_FOR_THREADS = {"sizes": (90, 110), "points": (120, 130), "channels": 5}


def test_calls_from_several_threads(device):
    cases = [
        Case(**LARGE_ENOUGH_FOR_THREADS, dtypes=(torch.float64,) * 2, seed=seed)
        for seed in range(4)
    ]

    def ours(case):
        return with_gradients(case.ours, *case.tensors(device), torch.ones_like)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(ours, cases * 4))
    expected = [with_gradients(case.expected, *case.tensors(), torch.ones_like) for case in cases]
    torch.testing.assert_close(results, expected * 4, check_device=False)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_calls_from_forked_workers():
    case = Case(**LARGE_ENOUGH_FOR_THREADS, dtypes=(torch.float64,) * 2)
    tensors = case.tensors()
    case.ours(*tensors)  # the parent's threads exist before the fork
    loader = DataLoader(
        range(4),
        collate_fn=lambda _: case.ours(*tensors),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    torch.testing.assert_close(list(loader), [case.expected(*tensors)] * 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", [(1, 1, 46400, 46400), (1, 2, 1026, 1026, 1026), (1, 1, 2**31 + 9)]
)
def test_an_input_past_two_billion_elements(shape, device):
    image = torch.zeros(shape, dtype=torch.float16, device=device)
    image.view(-1)[-2:] = torch.tensor([4.0, 8.0])
    corner = [length - 1.0 for length in shape[2:]]
    corner[-1] -= 0.25
    grid = torch.tensor([[corner]], dtype=torch.float64, device=device, requires_grad=True)

    sample = torch_ext.grid_sample(image.requires_grad_(), grid, coords="pixel", order="ij")[0, -1]
    sample.backward()
    assert sample.item() == 0.25 * 4 + 0.75 * 8
    assert grid.grad[0, 0, -1].item() == 8 - 4
    assert image.grad.view(-1)[-3:].tolist() == [0, 0.25, 0.75]
    assert image.grad.count_nonzero().item() == 2


def test_a_repeated_call_notices_all_that_changed_but_the_shapes(device):
    image, grid = Case(sizes=(5, 5)).tensors(device)
    negated = torch.complex(image, image).conj().imag
    for other in (image.mT, image.double(), negated, image.clone().requires_grad_()):
        torch_ext.grid_sample(image, grid)
        ours = torch_ext.grid_sample(other, grid)
        expected = F.grid_sample(other, grid.to(other.dtype), align_corners=False)
        torch.testing.assert_close(ours, expected)
        assert ours.requires_grad == other.requires_grad

    half = image.bfloat16()
    assert torch_ext.grid_sample(half, grid).dtype == torch.bfloat16
    with torch.autocast(device.type, torch.bfloat16):
        assert torch_ext.grid_sample(half, grid).dtype == torch.float32
    torch_ext.grid_sample(image, grid)
    graph = make_fx(lambda: torch_ext.grid_sample(image, grid))().graph
    assert torch.ops.gridwarp.pull.default in [node.target for node in graph.nodes]


def test_the_fast_backend_is_the_default():
    assert torch_ext.backends()["cpu"] in ("avx512", "avx2", "baseline")
    assert torch_ext.backends()["cuda"] == ("triton" if torch.cuda.is_available() else None)


def test_a_chosen_backend_also_runs_the_backward_pass(monkeypatch):
    calls, slope = [], reference._slope
    monkeypatch.setattr(reference, "_slope", lambda *operands: calls.append(1) or slope(*operands))
    image, grid = Case().tensors()
    with torch_ext.use_backend("reference"):
        assert torch_ext.backends()["cpu"] == "reference"
        result = torch_ext.grid_sample(image, grid.requires_grad_())
    result.sum().backward()
    torch_ext.grid_sample(image, grid).sum().backward()
    assert calls == [1]


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="'reference', got 'mps'"), torch_ext.use_backend("mps"):
        pass


@pytest.mark.parametrize("backend", ["reference", "cpu", "cuda"], indirect=True)
def test_our_own_kernels_never_call_torchs_sampler(backend):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        with_gradients(Case().ours, *Case().tensors(backend), torch.ones_like)
        F.affine_grid(torch.zeros(1, 2, 3), (1, 1, 2, 2), align_corners=True)
    names = {event.name for event in profile.events() if re.match("aten::.*grid", event.name)}
    assert names == {"aten::affine_grid_generator"}


def test_importing_the_sampler_loads_nothing_slow():
    slow = "{'onnx', 'sympy', 'triton', 'torch._dynamo'}"
    program = f"import sys, torch_ext; assert not {slow} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
