"""The registers of many threads, and which of those threads are active."""

import ml_dtypes
import numpy as np

from tests.support.ptx.program import Fault

WARP = 32
PARAMETER_BYTES = 8
POISON = 0xFFF7_FFF7_FFF7_FFF7  # NaN in every float type, and far out of bounds as an offset
TYPES = {
    "pred": np.dtype(bool),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{
        f"{letter}{8 * size}": np.dtype(f"{kind}{size}")
        for letter, kind in ("bu", "uu", "si")
        for size in (1, 2, 4, 8)
    },
}


class Threads:
    """All threads of the programs with the flat numbers `numbers`. A register holds 64 bits."""

    def __init__(self, numbers, columns, per_program):
        self.count = len(numbers) * per_program
        self.index = np.arange(self.count)
        self.program, within = np.divmod(self.index, per_program)
        self.lane = self.index % WARP
        self.active = np.ones(self.count, bool)
        self._poison = np.full(self.count, POISON, np.uint64)
        self._registers = {}
        row, column = np.divmod(np.asarray(numbers)[self.program], columns)
        given = {"%tid.x": within, "%laneid": self.lane, "%ctaid.x": column, "%ctaid.y": row}
        for name, values in (given | {"global_smem": 0 * within}).items():
            self.write(name, values)

    def read(self, operand, type_name):
        """A register or a literal, as the PTX type `type_name`."""
        if operand[0] == "!":
            return ~self.read(operand[1:], "pred")
        bits = self._registers.get(operand)
        if bits is None:
            bits = self._unwritten(operand)
        if type_name == "pred":
            return bits & 1 != 0
        dtype = TYPES[type_name]
        return bits.astype(f"u{dtype.itemsize}", copy=False).view(dtype)

    def write(self, register, values):
        """Sets the active threads' `register`. Signed integers are extended, as loads do."""
        if values.dtype.kind not in "biu":
            values = values.view(f"u{values.itemsize}")
        bits = values.astype(np.uint64)
        if not self.active.all():
            bits = np.where(self.active, bits, self._registers.get(register, self._poison))
        self._registers[register] = bits

    def read_parts(self, operand, type_name, count):
        """The `count` values that are packed in one register, lowest first."""
        dtype = TYPES[type_name]
        whole = self.read(operand, f"b{8 * dtype.itemsize * count}")
        return list(whole.view(dtype).reshape(-1, count).T)

    def write_parts(self, register, parts):
        self.write(register, np.stack(parts, 1).view(f"u{parts[0].itemsize * len(parts)}")[:, 0])

    def address(self, operand):
        """The value of `[register+offset]`."""
        register, _, offset = operand[1:-1].partition("+")
        return self.read(register, "s64") + int(offset or "0", 0)

    def _unwritten(self, operand):
        if "_param_" in operand:  # a parameter's address
            operand = str(PARAMETER_BYTES * int(operand.rpartition("_")[2]))
        if operand[0] not in "-0123456789":
            if "." in operand:
                raise Fault(f"unknown special register {operand}")
            return self._poison
        is_float = operand[:2].lower() in ("0f", "0d")
        value = int(operand[2:], 16) if is_float else int(operand.rstrip("U"), 0)
        return np.full(self.count, value % 2**64, np.uint64)
