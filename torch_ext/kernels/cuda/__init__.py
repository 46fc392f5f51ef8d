"""The kernels in Triton, for CUDA tensors, or for CPU tensors under `TRITON_INTERPRET=1`."""

from torch_ext.kernels.cuda.pull import plan_pull
from torch_ext.kernels.cuda.push import plan_push
from torch_ext.kernels.cuda.slope import plan_slope

__all__ = ["plan_pull", "plan_push", "plan_slope", "variant"]


def variant() -> str:
    return "triton"
