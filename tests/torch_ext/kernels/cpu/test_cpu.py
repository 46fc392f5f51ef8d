"""What is particular to the C++ backend: its cost rule, its threads and its choice of ISA."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import torch_ext
from tests.support.cases import PAIRWISE, Case, check, with_gradients
from tests.support.native import ISAS, fresh_plans
from torch_ext.kernels.cpu import native

LAST = {"layouts": ("channels_last", "contiguous")}
HALF = {"dtypes": (torch.bfloat16, torch.float32)}
ONE = {"batches": (1, 1)}


def case(channels, sizes, points, **options):
    return Case("grid_sample", sizes, points, channels=channels, **options)


# Each way of running, with a call that takes it on two threads, forward and then backward.
BRANCHES = {
    "tiny": (case(2, (4, 4), (4, 4)), ["planes direct"] * 2),
    "one image": (case(1, (70, 90), (120, 130), **ONE), ["planes direct, by points"] * 2),
    "two images": (case(3, (70, 90), (50, 60)), ["planes direct, by images"] * 2),
    "shared image": (case(1, (70, 90), (40, 50), batches=(1, 9)), ["planes direct, by points"] * 2),
    "many small images": (
        case(1, (20, 30), (9, 9), batches=(170, 170)),
        ["planes direct stacked, by points"] * 2,
    ),
    "sparse points": (case(32, (90, 90), (25, 30), **ONE), ["planes, by channels"] * 2),
    "large planes": (case(9, (170, 190), (60, 70), **ONE), ["planes sorted, by channels"] * 2),
    "cubic": (case(1, (70, 90), (80, 100), **ONE, mode="bicubic"), ["planes, by points"] * 2),
    "dense points": (
        case(64, (9, 10, 11), (20, 15, 10), **ONE),
        ["pixels copied, by channels"] * 2,
    ),
    "dense points, one group": (
        case(16, (9, 10, 11), (20, 20, 10), **ONE),
        ["pixels copied, by points"] * 2,
    ),
    "channels-last": (case(35, (20, 30), (40, 50), **ONE, **LAST), ["pixels, by points"] * 2),
    "channels-last pairs": (
        case(2, (20, 30), (70, 80), **ONE, **LAST),
        ["planes copied, by points"] * 2,
    ),
    "channels-last picture": (
        case(3, (70, 90), (120, 130), **ONE, **LAST),
        ["quads, by points", "planes copied, by points"],
    ),
    "half precision": (
        case(1, (70, 90), (120, 130), **ONE, **HALF),
        ["planes direct, by points", "planes direct copied, by points"],
    ),
    "channels-last halves": (
        case(35, (20, 30), (40, 50), **ONE, **LAST, **HALF),
        # The slope reads them in place, and the push adds them up in a copy.
        ["pixels, by points", "pixels, by points", "pixels copied, by points"],
    ),
    "gaps between rows": (
        case(1, (200, 300), (120, 130), **ONE, layouts=("sliced", "contiguous")),
        # The image and its gradient have different taps.
        ["planes, by points", "planes, by points", "planes direct, by points"],
    ),
}
each_branch = pytest.mark.parametrize("name", BRANCHES)


@pytest.fixture(autouse=True)
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    with torch_ext.use_backend("cpu"):
        yield
    torch.set_num_threads(threads)


def run(name):
    chosen, _ = BRANCHES[name]
    return with_gradients(chosen.ours, *chosen.tensors(), lambda result: result.detach().cos())


@each_branch
def test_each_branch_is_taken_and_agrees_with_torch(name):
    chosen, expected = BRANCHES[name]
    with fresh_plans() as plans:
        check(chosen, "cpu")
    assert [each for plan in plans for each in plan.describe(2)] == expected


@pytest.mark.parametrize(
    ("mode", "layout", "way"),
    [
        ("nearest", torch.channels_last, "quads tiled"),
        ("bilinear", torch.channels_last, "quads tiled"),
        ("bilinear", torch.contiguous_format, "quads copied"),
    ],
)
def test_a_photograph_is_read_a_whole_pixel_at_a_time(mode, layout, way):
    photograph = torch.ones(1, 3, 70, 90, dtype=torch.uint8).contiguous(memory_format=layout)
    with fresh_plans() as plans:
        assert torch_ext.resample(photograph, torch.eye(2, 3), (70, 90), mode).all()
    assert plans[0].describe(1) == [way]


def test_many_planes_have_a_way_to_run_for_each_pattern_of_points():
    with fresh_plans() as plans:
        torch_ext.grid_sample(torch.ones(1, 32, 200, 210), torch.zeros(1, 150, 160, 2))
    ways = {each.name: plans[0].describe(1, each) for each in native.module.Pattern}
    assert ways == {
        "scattered": ["planes sorted"],
        "turned": ["pixels copied"],
        "level": ["planes direct"],
    }


@each_branch
@pytest.mark.parametrize("threads", [2, 5])
def test_runs_repeat_bit_for_bit(name, threads):
    torch.set_num_threads(threads)
    first = run(name)
    for _ in range(3):
        assert all(map(torch.equal, run(name), first))


def test_python_threads_share_plans():
    names = list(BRANCHES)
    alone = [run(name) for name in names]
    with ThreadPoolExecutor(4, initializer=torch.set_num_threads, initargs=(2,)) as pool:
        together = list(pool.map(run, names * 3))
    torch.testing.assert_close(together, alone * 3, rtol=0, atol=0)


def _compare_in_child(chosen, image, grid, expected):
    # Only our kernel runs on two threads here: torch's own would wait for the parent's pool.
    result = chosen.ours(image, grid)
    sys.exit(int(result.numpy().tobytes() != expected))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    chosen, _ = BRANCHES["one image"]
    image, grid = chosen.tensors()
    arguments = chosen, image, grid, chosen.ours(image, grid).numpy().tobytes()
    child = multiprocessing.get_context("fork").Process(target=_compare_in_child, args=arguments)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("isa", "expected"), [("baseline", "uses baseline"), ("sse9", "ValueError: GRIDWARP_ISA is")]
)
def test_the_environment_chooses_the_isa(isa, expected):
    command = [sys.executable, "-c", "import torch_ext; print('uses', torch_ext.backends()['cpu'])"]
    environment = os.environ | {"GRIDWARP_ISA": isa}
    child = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert expected in child.stdout + child.stderr


WITHOUT_GLOBAL_NAMES = """
import ctypes, os
load = ctypes.CDLL
ctypes.CDLL = lambda name, *a, **k: load(name) if "_deps." in str(name) else load(name, *a, **k)
import torch, torch_ext
assert not hasattr(load(None), "GOMP_parallel")
torch.set_num_threads(1)
image, grid = torch.rand(4, 3, 200, 200), torch.rand(4, 200, 200, 2)
torch.set_num_threads(3)
before = len(os.listdir("/proc/self/task"))
torch_ext.grid_sample(image, grid)
assert len(os.listdir("/proc/self/task")) == before + 2
"""


@pytest.mark.skipif(sys.platform != "linux", reason="is about Linux's loader")
def test_torchs_threads_are_found_where_its_runtime_is_not_global():
    """So it is in torch's builds for ARM."""
    subprocess.run([sys.executable, "-c", WITHOUT_GLOBAL_NAMES], check=True)


def test_the_sixteen_lane_logic_is_among_the_builds():
    """An editable install also builds it from AVX2 instructions."""
    assert "avx2" not in ISAS or {"avx512", "emulated"} & set(ISAS)


@pytest.mark.parametrize("isa", ISAS[1:])
def test_every_pair_of_options_on_the_other_instruction_sets(isa):
    with fresh_plans(isa):
        for each in PAIRWISE:
            check(each, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("isa", ISAS[1:])
def test_every_other_instruction_set_passes_too(isa):
    """The instruction set is chosen at import, so each takes a process of its own."""
    folder = Path(__file__).parents[1]
    files = [folder / f"test_{name}.py" for name in ("values", "semantics", "properties")]
    command = [sys.executable, "-m", "pytest", "-q", "-k", "cpu", *files]
    run = subprocess.run(command, env=os.environ | {"GRIDWARP_ISA": isa}, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()[-4000:]
