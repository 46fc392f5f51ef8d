"""The benchmark's own machinery. No test here depends on how long anything takes."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch

import torch_ext
from scripts.benchmarks.export import library
from scripts.benchmarks.sampler import run, weighted
from scripts.benchmarks.sampler.__main__ import parse_arguments
from scripts.benchmarks.sampler.contenders import OURS, make_calls
from scripts.benchmarks.sampler.measure import Settings
from scripts.benchmarks.sampler.memory import peak_bytes
from scripts.benchmarks.sampler.suites import Suite, suites
from scripts.benchmarks.sampler.timing import ratio
from scripts.benchmarks.sampler.verify import WrongResult, verify
from scripts.benchmarks.sampler.workloads import Workload, make_tensors, touched_share
from tests.support.plans import profile


@pytest.mark.parametrize("function", ["grid_sample", "warp", "affine_sample"])
@pytest.mark.parametrize("pass_", ["forward", "backward", "both"])
def test_a_right_result_passes_and_a_wrong_one_does_not(function, pass_):
    workload = Workload("small", (2, 3, 9, 14), function=function)
    image, grid = make_tensors(workload, "cpu")
    tensors = image, grid, torch.randn_like(image)
    calls = make_calls(workload, pass_, ["torch", "aten", "deterministic"], tensors)
    verify(calls, workload, pass_, tensors)

    for spoil in (lambda result: result * 1.1, lambda result: result * torch.nan):
        right = calls[OURS]()
        wrong = spoil(right) if pass_ == "forward" else (right[0], spoil(right[1]))
        with pytest.raises(WrongResult, match=f"small.*{OURS}"):
            verify({OURS: lambda wrong=wrong: wrong}, workload, pass_, tensors)


def test_a_deployment_is_timed_beside_its_peers_only_if_it_is_right():
    (case,) = [each for each in library.deployments() if each.name == "detr"]
    settings = Settings("cpu", peers=(), seconds=0, memory=False)
    record = library.with_and_without_library(case, "forward", settings)
    assert set(record["ratios"]) == {"onnxruntime", "eager", "openvino"}
    contest = case.build()
    wrong = library.Deployment("wrong", lambda: contest._replace(expected=contest.expected * 1.1))
    with pytest.raises(WrongResult, match=f"wrong.*{OURS}"):
        library.with_and_without_library(wrong, "forward", settings)


@pytest.mark.parametrize(
    "build",
    [partial(weighted.attention, (9, 7), 4, None, False), partial(weighted.raft, (16, 17), 4)],
)
def test_a_model_is_timed_beside_plain_torch_only_if_it_is_right(build):
    def spoiled(device):
        inputs, forms = build(device)
        return inputs, forms | {OURS: lambda *tensors: forms[OURS](*tensors) * 1.1}

    settings = Settings("cpu", peers=(), seconds=0, memory=False)
    record = weighted.against_plain_torch(weighted.Model("right", build), "both", settings)
    assert set(record["ratios"]) == {"torch"}
    with pytest.raises(WrongResult, match="wrong: our output"):
        weighted.against_plain_torch(weighted.Model("wrong", spoiled), "both", settings)


def test_ratios_are_taken_within_each_round():
    times = [1, 10, 100, 1000, 10000]
    peer = [time * factor for time, factor in zip(times, [5, 4, 1, 2, 3], strict=True)]
    assert ratio(peer, times) == {"median": 3, "low": 2, "high": 4}


def test_drawn_sizes_stay_near_and_are_seldom_multiples_of_8():
    row = Workload("row", (2, 64, 120, 160), "random", (300, 4))
    draws = [row.drawn(seed) for seed in range(50)]
    ratios = torch.tensor([x.shape + x.points for x in draws]) / torch.tensor(
        row.shape + row.points
    )
    assert 0.666 < ratios.min() < 0.7 and 1.3 < ratios.max() < 1.334
    assert sum(length % 8 == 0 for each in draws for length in each.shape[1:]) < 150 / 4
    assert row.drawn(0) == draws[0] != draws[1]


def test_one_point_touches_four_pixels():
    assert touched_share(Workload("one", (1, 5, 10, 20), "random", (1, 1)), "cpu") == 4 / 200


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_sees_a_temporary():
    assert peak_bytes(lambda: torch.ones(10**7).sum(), "cpu") == pytest.approx(4e7, rel=0.2)


def test_a_run_writes_the_data_and_the_chart(tmp_path):
    options = ["--rows", "detr", "--threads", "1", "--seconds", "0", "--output", tmp_path]
    command = [sys.executable, "-m", "scripts.benchmarks.sampler", *options]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    records = json.loads((tmp_path / "bench-cpu.json").read_text())["records"]
    assert [(each["name"], each["pass"]) for each in records] == [
        ("detr", "forward"),
        ("detr", "both"),
    ]
    assert f"{records[0]['speedup']['median']:.1f}×" in (tmp_path / "bench-cpu.svg").read_text()


def test_a_run_that_is_cut_short_keeps_its_rows_and_goes_past_a_failure(tmp_path, monkeypatch):
    outcomes = [{"seconds": {OURS: 1}, "ratios": {}}, RuntimeError("no memory"), KeyboardInterrupt]
    suite = Suite([Workload(name, ()) for name in "abc"], mock.Mock(side_effect=outcomes))
    monkeypatch.setattr(run, "suites", lambda device: {"rows": suite})
    monkeypatch.setattr(sys, "argv", ["", "--passes=both", "--threads=0", f"--output={tmp_path}"])
    with pytest.raises(KeyboardInterrupt):
        run.run(parse_arguments())
    records = json.loads((tmp_path / "bench-cpu.json").read_text())["records"]
    assert [(x["name"], x.get("error")) for x in records] == [("a", None), ("b", "no memory")]


def test_a_gpu_compiles_no_peer_unless_asked(monkeypatch):
    suite = suites("cuda")["rows"]
    suite = replace(suite, measure=mock.Mock(return_value={"seconds": {OURS: 1}, "ratios": {}}))
    monkeypatch.setattr(sys, "argv", ["", "--device=cuda"])
    next(run._measure(suite, suite.cases, parse_arguments()))
    assert set(suite.measure.call_args.args[2].peers) == {"torch", "aten"}


@pytest.mark.parametrize("pass_", ["forward", "both"])
def test_under_the_patch_only_our_call_reaches_our_kernels(pass_):
    workload = Workload("small", (2, 3, 9, 14), patched=True)
    image, grid = make_tensors(workload, "cpu")
    with torch_ext.patch():
        calls = make_calls(workload, pass_, ["torch", "aten"], (image, grid, image))
        for name, call in calls.items():
            with profile() as ours:
                call()
            assert bool(ours) == (name == OURS)
