"""The emulator's sample of every kernel, on this process's own GPU. `scripts/gpu` runs it."""

import re
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.support.cases import check
from tests.torch_ext.kernels.cuda import test_cuda_emulated as sampler
from tests.torch_ext.kernels.cuda import test_cuda_emulated_fused as fused
from tests.torch_ext.kernels.cuda.switches import switched
from torch_ext.kernels import cuda
from torch_ext.kernels.cuda.launch import INTERPRETED, Kernel

SAMPLE = [
    *(pytest.param(partial(check, x), *rest, id=str(x)) for _, x, *rest in sampler.SAMPLE),
    *(
        pytest.param(partial(fused.compare, x), *rest, id=x.__name__)
        for _, x, *rest in fused.SAMPLE
    ),
]


def test_the_sample_names_every_kernel():
    source = "".join(path.read_text("utf-8") for path in Path(cuda.__file__).parent.rglob("*.py"))
    named = {name for each in SAMPLE for name in each.values[-1].split()}
    assert named == set(re.findall(r"@triton\.jit.*\ndef (\w+)", source))


@pytest.mark.skipif(INTERPRETED, reason="needs a GPU")
@pytest.mark.parametrize(("compare", "switches", "kernels"), SAMPLE)
def test_right_results(compare, switches, kernels, monkeypatch):
    launched, launch = set(), Kernel.__call__

    def recording(kernel, *tensors):
        launched.add(kernel.binary.function.__name__)
        launch(kernel, *tensors)

    monkeypatch.setattr(Kernel, "__call__", recording)
    with switched(switches):
        compare("cuda" if torch.cuda.is_available() else "cpu")
    assert launched >= set(kernels.split())
