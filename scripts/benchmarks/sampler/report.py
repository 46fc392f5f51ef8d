"""Results as text, and the description of the machine that they hold for."""

from __future__ import annotations

import platform
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import torch_ext
from scripts.benchmarks.sampler.contenders import OURS
from scripts.benchmarks.sampler.measure import Record

PASS_NAMES = {
    "forward": "forward",
    "tracked": "forward with grad",
    "backward": "backward",
    "both": "forward + backward",
}


def describe_machine(device: str) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cpu = model[1] if model else platform.machine()
    return {
        "device": device,
        "hardware": torch.cuda.get_device_name() if device == "cuda" else cpu,
        "backend": torch_ext.backends()[device] or "reference",
        "torch": str(torch.__version__),
        "torch_isa": torch.backends.cpu.get_cpu_capability(),
    }


def format_record(record: Record) -> str:
    """One line: our time, then each peer's as a multiple of it, with the quartiles."""
    ours = record["seconds"][OURS]
    cells = [f"{record['name']:24} {PASS_NAMES[record['pass']]:18} {ours * 1e3:9.4f} ms"]
    if "floor_seconds" in record:
        cells.append(f"floor {record['floor_seconds'] / ours:4.0%}")
    cells += [
        f"{peer} {ratio['median']:5.2f}× ({ratio['low']:.2f}–{ratio['high']:.2f})"
        for peer, ratio in record["ratios"].items()
    ]
    if peaks := record.get("peak_bytes"):
        cells.append("peak MB " + ", ".join(f"{name} {peaks[name] / 1e6:.1f}" for name in peaks))
    if "scratch_share" in record:
        cells.append(f"scratch {record['scratch_share']:.0%} of input + output")
    if losses := record.get("losses"):
        cells.append("loss " + ", ".join(f"{name} {losses[name][-1]:.6g}" for name in losses))
    return "  ".join(cells)


def mean_speedup(records: Sequence[Record]) -> float:
    return statistics.geometric_mean(record["speedup"]["median"] for record in records)


def summarize(records: Sequence[Record]) -> Iterator[str]:
    """For each pass, the mean speedup over the peer and the row that gains least."""
    for pass_, title in PASS_NAMES.items():
        chosen = [record for record in records if record["pass"] == pass_ and "speedup" in record]
        if len(chosen) > 1:
            worst = min(chosen, key=lambda record: record["speedup"]["median"])
            peer = worst.get("baseline", "torch")
            yield (
                f"{title}: geometric mean {mean_speedup(chosen):.2f}× {peer} over {len(chosen)} "
                f"rows, least {worst['speedup']['median']:.2f}× on {worst['name']}"
            )
