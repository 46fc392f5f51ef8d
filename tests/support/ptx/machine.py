"""Runs a launch: decodes each instruction, and follows the threads through their branches."""

import re
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from tests.support.ptx import arithmetic, transfers
from tests.support.ptx.memory import Memory
from tests.support.ptx.program import Fault, parse
from tests.support.ptx.threads import WARP, Threads

PROGRAMS_AT_ONCE = 64
MAX_STEPS = 10**6


class Running(NamedTuple):
    threads: Threads
    memory: Memory
    counts: Counter
    lot: np.random.Generator


def run(launch, buffers):
    """Executes a stand-in driver's `launch` on `buffers`, each an address and a length in bytes.

    Returns counts of "instructions" (per warp), of "loads", "stores" and "atomics" in global
    memory (per thread), and of their "load sectors", "store sectors" and "atomic sectors".
    """
    steps, labels = _decode(launch.ptx)
    columns, rows, _ = launch.programs
    counts, lot = Counter(), np.random.default_rng(0)
    for first in range(0, columns * rows, PROGRAMS_AT_ONCE):
        numbers = range(columns * rows)[first : first + PROGRAMS_AT_ONCE]
        threads = Threads(numbers, columns, launch.threads)
        memory = Memory(launch.parameters, buffers, launch.shared_bytes, len(numbers))
        with np.errstate(all="ignore"):
            _execute(steps, labels, Running(threads, memory, counts, lot))
    return counts


def _execute(steps, labels, running):
    """The threads that are furthest behind go first, so those that branched apart meet again."""
    threads = running.threads
    places = np.zeros(threads.count, np.int32)
    for _ in range(MAX_STEPS):
        place = places.min()
        if place == len(steps):
            return
        instruction, perform = steps[place]
        threads.active = here = places == place
        places += here
        running.counts["instructions"] += int(np.count_nonzero(here)) // WARP
        if instruction.guard:
            threads.active = here & threads.read(instruction.guard, "pred")
        if instruction.opcode == "ret":
            places[threads.active] = len(steps)
        elif instruction.opcode == "bra":
            places[threads.active] = labels[instruction.operands[0]]
        elif threads.active.any():
            try:
                perform(running, instruction.modifiers, *instruction.operands)
            except Fault as fault:
                raise Fault(f"{fault}: {instruction.text}") from None
    raise Fault("the kernel does not end")


@cache
def _decode(ptx):
    """Refuses an unknown instruction even where no thread would reach it."""
    instructions, labels = parse(ptx)
    names = (".".join([each.opcode, *each.modifiers]) for each in instructions)
    return list(zip(instructions, map(_performer, names), strict=True)), labels


@cache
def _performer(name):
    if name in ("ret", "bra", "bra.uni"):
        return None
    for pattern, perform in transfers.INSTRUCTIONS.items():
        if re.fullmatch(pattern, name):
            return perform
    for pattern, compute in arithmetic.INSTRUCTIONS.items():
        if re.fullmatch(pattern, name):
            return lambda running, *arguments: compute(running.threads, *arguments)
    raise Fault(f"unknown instruction {name}")
