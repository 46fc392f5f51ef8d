"""Global and shared memory. Each access is checked for its bounds and its alignment."""

import ctypes

import numpy as np

from tests.support.ptx.program import Fault
from tests.support.ptx.threads import POISON, WARP

SECTOR_BYTES = 32


class Memory:
    """`buffers` holds the address and length in bytes of each tensor that a kernel was given."""

    def __init__(self, parameters, buffers, shared_bytes, programs):
        self.parameters = parameters
        self._buffers = buffers
        self._shared_bytes = shared_bytes
        self._shared_pitch = -(-shared_bytes // 16) * 16
        self._shared = np.full(programs * self._shared_pitch // 8, POISON, np.uint64)

    def in_global(self, addresses, dtype, width):
        """An array of `dtype`, and where in it each access of `width` elements starts."""
        size = dtype.itemsize * width
        _check_alignment(addresses, size)
        low, high = addresses.min(), addresses.max() + size
        for start, length in self._buffers:
            if start <= low and high <= start + length:
                memory = (ctypes.c_char * length).from_address(start)
                array = np.frombuffer(memory, dtype, length // dtype.itemsize)
                return array, (addresses - start) // dtype.itemsize
        raise Fault("out of bounds")

    def in_shared(self, addresses, programs, dtype, width):
        """The same for the shared memory of each thread's program."""
        size, addresses = dtype.itemsize * width, addresses % 2**32
        _check_alignment(addresses, size)
        if addresses.max() + size > self._shared_bytes:
            raise Fault("out of bounds in shared memory")
        starts = (programs * self._shared_pitch + addresses) // dtype.itemsize
        return self._shared.view(dtype), starts


def sectors(addresses, thread_indices):
    """How many sectors one instruction touches, counted for each warp apart."""
    return len(np.unique((thread_indices // WARP << 44) + addresses // SECTOR_BYTES))


def _check_alignment(addresses, size):
    if (addresses % size).any():
        raise Fault("misaligned address")
