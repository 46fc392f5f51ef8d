"""A small process that outlives the worker's parent, to kill the worker and delete its files.

The worker cannot do that itself, since onnx's C++ holds the GIL for as long as it runs. The parent
names each temporary folder in a line of JSON on standard input.
"""

import json
import os
import shutil
import signal
import sys
import threading
from collections import deque
from contextlib import suppress

import psutil

_TICK = 0.5  # seconds


def watch(parent_id: int, worker_id: int) -> None:
    """Wait for the parent to end, in whatever way, and clean up after it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows sends Ctrl-C to the whole console
    latest: deque[str] = deque(maxlen=1)
    reader = threading.Thread(target=latest.extend, args=(map(json.loads, sys.stdin),), daemon=True)
    reader.start()
    workers = []  # psutil tells a process from a later one with the same id
    with suppress(psutil.NoSuchProcess):
        workers.append(psutil.Process(worker_id))
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        # The pipe closes when the parent ends, unless a fork of the parent holds it open.
        while reader.is_alive() and parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            reader.join(_TICK)
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    psutil.wait_procs(workers, _TICK)  # Windows does not delete a file that is open
    reader.join(_TICK)
    for folder in filter(None, latest):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # the reader may still hold standard input
