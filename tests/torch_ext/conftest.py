import os

import pytest
import torch

import torch_ext
from torch_ext.dispatch import plans

GPU = torch.cuda.is_available()


@pytest.fixture(params=["reference", "torch", "cpu", "cuda"])
def backend(request):
    """Runs the test on each backend, and gives the device for its tensors.

    Without a GPU the Triton kernels run in the interpreter, on CPU tensors.
    """
    with torch_ext.use_backend(request.param):
        yield torch.device("cuda" if request.param == "cuda" and GPU else "cpu")


@pytest.fixture(params=["cpu"] if os.environ.get("TRITON_INTERPRET") == "1" else ["cpu", "cuda"])
def device(request):
    """Each device, on the backend that a user gets there. An emulated GPU takes CPU tensors."""
    return torch.device(request.param if GPU else "cpu")


@pytest.fixture(scope="session", autouse=True)
def poisoned_results():
    """Results start as NaN, so that an element that a kernel does not write shows."""
    allocator = plans.allocator

    def poisoning(result):
        allocate = allocator(result)
        return lambda: allocate().fill_(torch.nan if result.dtype.is_floating_point else 99)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "allocator", poisoning)
        yield
