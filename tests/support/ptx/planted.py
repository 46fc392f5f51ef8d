"""Faults to plant in the PTX on its way to the emulator, as a broken compiler might."""

import re
from contextlib import contextmanager
from unittest import mock

from tests.support.ptx import machine

# Each is a pattern and what replaces it.
FAULTS = {
    "unmasked load": (r"@%p\d+ (ld\.global)", r"\1"),
    "misaligned load": (r"(ld\.global[^\[]*\[ %rd\d+ \+ )0", r"\g<1>2"),
    "wrong shuffle": (r"shfl\.sync\.idx", "shfl.sync.bfly"),
    "wrong sum over lanes": (r"(shfl\.sync\.bfly\.b32\s+%r\d+, %r\d+, )2,", r"\g<1>1,"),
    "unwritten register": (r"mov\.u32 %r\d+, %r\d+;", ""),
    "unwritten shared memory": (r"(@%p\d+ )?st\.shared[^;]*;", ""),
    "wrong product": (r"mul\.rn\.f32", "add.rn.f32"),
    "wrong 64-bit product": (r"mul\.hi\.u64", "mul.lo.u64"),
    "wrong integer sum": (r"relaxed\.add\.u64", "relaxed.max.u64"),
    "wrong vector atomic": (r"relaxed\.add\.v4", "relaxed.max.v4"),
    "unknown instruction": (r"fma\.rn\.f32", "fma.rz.f32"),
}


@contextmanager
def planted(name):
    run = machine.run

    def run_faulty(launch, buffers):
        return run(launch._replace(ptx=re.sub(*FAULTS[name], launch.ptx)), buffers)

    with mock.patch.object(machine, "run", run_faulty):
        yield
