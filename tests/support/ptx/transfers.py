"""The instructions that move values between a thread and memory, or between threads.

`INSTRUCTIONS` maps a pattern of `opcode.modifiers` to `run(launch, modifiers, *operands)`, where
`launch` has the `threads`, their `memory` and the `counts`.
"""

from functools import partial

import numpy as np

from tests.support.ptx.arithmetic import ANY, flush_subnormals
from tests.support.ptx.memory import sectors
from tests.support.ptx.program import Fault
from tests.support.ptx.threads import PARAMETER_BYTES, TYPES, WARP

SHARED = r"shared(::cta)?"
ELEMENTS = rf"(\.v[248])?\.{ANY}"


def _listed(registers):
    return registers if isinstance(registers, list) else [registers]


def _locate(launch, kind, modifiers, address, width):
    """The array that the active threads access, and where each one starts in it."""
    threads, dtype = launch.threads, TYPES[modifiers[-1]]
    addresses = threads.address(address)[threads.active]
    if "global" not in modifiers:
        return launch.memory.in_shared(addresses, threads.program[threads.active], dtype, width)
    launch.counts[f"{kind}s"] += len(addresses)
    launch.counts[f"{kind} sectors"] += sectors(addresses, threads.index[threads.active])
    return launch.memory.in_global(addresses, dtype, width)


def _load_parameter(launch, modifiers, result, address):
    """By its name, or through a register, with which each thread may choose another."""
    threads, parameters = launch.threads, np.array(launch.memory.parameters, np.uint64)
    number, offset = np.divmod(threads.address(address), PARAMETER_BYTES)
    bits = parameters[np.where(threads.active, number, 0)] >> (8 * offset).astype(np.uint64)
    dtype = TYPES[modifiers[-1]]
    threads.write(result, bits.astype(f"u{dtype.itemsize}").view(dtype))


def _load(launch, modifiers, results, address):
    threads, results = launch.threads, _listed(results)
    array, starts = _locate(launch, "load", modifiers, address, len(results))
    for position, register in enumerate(results):
        values = np.zeros(threads.count, array.dtype)
        values[threads.active] = array[starts + position]
        threads.write(register, values)


def _store(launch, modifiers, address, sources):
    threads, sources = launch.threads, _listed(sources)
    array, starts = _locate(launch, "store", modifiers, address, len(sources))
    for position, source in enumerate(sources):
        array[starts + position] = threads.read(source, modifiers[-1])[threads.active]


def _atomic(launch, modifiers, *operands):
    """Threads arrive in a shuffled order. No kernel reads the old value, so that stays poison."""
    threads, address, sources = launch.threads, operands[-2], _listed(operands[-1])
    array, starts = _locate(launch, "atomic", modifiers, address, len(sources))
    order = launch.lot.permutation(len(starts))
    for position, source in enumerate(sources):
        values = threads.read(source, modifiers[-1])[threads.active]
        values = flush_subnormals(values) if modifiers[-1] == "f32" else values
        combine = np.add if "add" in modifiers else np.maximum
        combine.at(array, starts[order] + position, values[order])


def _shuffle(launch, modifiers, result, source, lane, clamp, members):
    threads = launch.threads
    if int(clamp, 0) != WARP - 1 or int(members, 0) % 2**WARP != 2**WARP - 1:
        raise Fault("unknown instruction: a shuffle within part of a warp")
    _check_whole_warps(threads)
    lane = threads.read(lane, "s32") % WARP
    partner = threads.index - threads.lane + (threads.lane ^ lane if "bfly" in modifiers else lane)
    threads.write(result, threads.read(source, "b32")[partner])


def _largest_in_warp(launch, modifiers, result, source, members):
    threads = launch.threads
    if (threads.read(members, "b32")[threads.active] != 2**WARP - 1).any():
        raise Fault("unknown instruction: a reduction within part of a warp")
    _check_whole_warps(threads)
    threads.write(result, threads.read(source, modifiers[-1]).reshape(-1, WARP).max(1).repeat(WARP))


def _move_matrices(launch, modifiers, first, second, *, loads):
    """A register holds two of the 8x8 halves of a matrix, whose rows eight lanes point to."""
    threads = launch.threads
    registers, address = (first, second) if loads else (second, first)
    _check_whole_warps(threads)
    addresses, lane = threads.address(address), threads.lane
    for matrix, register in enumerate(_listed(registers)):
        halves = threads.read_parts(register, "b16", 2)
        for half in range(2):
            row, column = lane // 4, lane % 4 * 2 + half
            row, column = (column, row) if "trans" in modifiers else (row, column)
            rows = addresses[threads.index - lane + 8 * matrix + row][threads.active]
            programs = threads.program[threads.active]
            array, starts = launch.memory.in_shared(rows, programs, TYPES["b16"], 8)
            places = starts + column[threads.active]
            if loads:
                halves[half] = np.zeros(threads.count, np.uint16)
                halves[half][threads.active] = array[places]
            else:
                array[places] = halves[half][threads.active]
        if loads:
            threads.write_parts(register, halves)


def _barrier(launch, modifiers, *operands):
    _check_whole_warps(launch.threads)


def _check_whole_warps(threads):
    warps = threads.active.reshape(-1, WARP)
    if (warps.any(1) != warps.all(1)).any():
        raise Fault("only part of a warp arrives")


_MATRICES = rf"\.sync\.aligned\.m8n8\.x[124](\.trans)?\.{SHARED}\.b16"
INSTRUCTIONS = {
    rf"ld\.param(::entry)?\.{ANY}": _load_parameter,
    rf"ld\.(global|{SHARED}){ELEMENTS}": _load,
    rf"st\.(global|{SHARED}){ELEMENTS}": _store,
    rf"(atom|red)\.global\.gpu\.relaxed\.(add|max){ELEMENTS}": _atomic,
    r"shfl\.sync\.(idx|bfly)\.b32": _shuffle,
    r"redux\.sync\.max\.[su]32": _largest_in_warp,
    f"ldmatrix{_MATRICES}": partial(_move_matrices, loads=True),
    f"stmatrix{_MATRICES}": partial(_move_matrices, loads=False),
    r"bar(\.warp)?\.sync": _barrier,
}
