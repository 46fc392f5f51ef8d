"""Which calls the fallback gives to torch's sampler. The table of cases checks its results."""

import pytest
import torch

import torch_ext
from tests.support.cases import Case, check
from torch_ext.kernels.fallback import aten


def torchs_kernels(case):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        data, grid = (each.requires_grad_() for each in case.tensors())
        case.ours(data, grid).sum().backward()
    return [event.name for event in profile.events() if "aten::grid_sampler" in event.name]


@pytest.mark.parametrize("backend", ["torch"], indirect=True)
@pytest.mark.parametrize(
    ("case", "expressed"),
    [
        (Case(), True),
        (Case(sizes=(6,), points=(3, 2), mode="bicubic", padding_mode="reflection"), True),
        (Case(sizes=(3, 4, 5), points=(7,), order="ij", batches=(1, 3)), True),
        (Case("splat", dtypes=(torch.float16, torch.float32), batches=(3, 1)), True),
        (Case(padding_mode="circular"), False),
        (Case(sizes=(3, 4, 5), mode="bicubic"), False),
        (Case("warp"), False),
    ],
    ids=str,
)
def test_torchs_sampler_runs_where_it_keeps_our_results(case, expressed, backend):
    assert bool(torchs_kernels(case)) == expressed
    check(case, backend)


def test_a_device_that_lacks_an_option_gets_the_reference(monkeypatch):
    def unsupported(*_):
        raise RuntimeError("Unsupported Border padding mode")

    for kernel in ("pull", "push", "slope"):
        monkeypatch.setattr(aten, kernel, unsupported)
    with torch_ext.use_backend("torch"):
        check(Case(padding_mode="border"), "cpu")
