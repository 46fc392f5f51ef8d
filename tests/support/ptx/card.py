"""An emulated GPU: CPU tensors go to the CUDA backend, whose launches the emulator executes."""

import multiprocessing
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple
from unittest import mock

from tests.support.ptx import machine
from tests.support.ptx.stand_in import Launch, StandIn
from torch_ext.dispatch import choice
from torch_ext.kernels import cuda
from torch_ext.kernels.cuda.launch import Kernel


class Record(NamedTuple):
    kernel: Kernel
    launch: Launch
    counts: Counter  # see `machine.run`; empty for meta tensors, on which nothing is executed


records = []  # of this process's launches, for a test to clear and read


def start(capability, cache):
    """A new process with such a card, since this one may hold the interpreter's kernels."""
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with mock.patch.dict(os.environ, TRITON_CACHE_DIR=str(cache)):
        os.environ.pop("TRITON_INTERPRET", None)
        process.submit(install, capability).result()
    return process


def install(capability):
    """Gives this process a card of `capability`, such as 90, for good."""
    pending = []
    StandIn(capability, pending.append)
    call = Kernel.__call__

    def call_and_execute(kernel, *tensors):
        call(kernel, *tensors)
        if pending:  # or else the kernel called itself again, with an aligned copy
            tensors = [each for each in tensors if each is not None]
            launch, buffers = pending.pop(), list(map(_buffer, tensors))
            counts = Counter() if tensors[0].is_meta else machine.run(launch, buffers)
            records.append(Record(kernel, launch, counts))

    Kernel.__call__ = call_and_execute
    take_every_call()


def take_every_call():
    """Sends CPU tensors to the CUDA backend, for good."""
    choice._reaches = lambda name, device_type: True
    choice._fastest = lambda device_type: cuda


def _buffer(tensor):
    """From the tensor's first element to its last, which is stricter than its storage."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), (last + 1) * tensor.element_size()
