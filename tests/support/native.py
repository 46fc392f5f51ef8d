"""Running the C++ kernels on a chosen instruction set, with no plan left from another test."""

from contextlib import contextmanager

import pytest

from tests.support.plans import forget_plans
from torch_ext.kernels import cpu
from torch_ext.kernels.cpu import native

ISAS = native.module.supported_isas()


@contextmanager
def fresh_plans(isa=native.ISA, gathers=native.GATHERS):
    """Gives a list that collects the native plans made meanwhile."""
    made, native_plan = [], cpu.native_plan

    def recording(*arguments):
        made.append(native_plan(*arguments))
        return made[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "ISA", isa)
        patch.setattr(native, "GATHERS", gathers)
        patch.setattr(cpu, "native_plan", recording)
        forget_plans()
        try:
            yield made
        finally:
            forget_plans()
