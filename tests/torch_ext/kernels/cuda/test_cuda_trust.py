"""A kernel's proof on its first use, and the fallback when it fails, on the emulated card."""

import importlib
import io
import itertools
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout
from unittest import mock

import numpy as np
import pytest
import torch
import triton

import torch_ext
from tests.support.cases import Case, check
from tests.support.plans import forget_plans
from tests.support.ptx import card
from tests.support.ptx.planted import planted
from tests.support.ptx.variants import COMMON, HUNGRIEST, PASSES, Variant, drawn, operands_of
from torch_ext.call.sources import SOURCES
from torch_ext.kernels import cuda
from torch_ext.kernels.cuda import launch, planner, proof, trust
from torch_ext.kernels.reference.sources import source_of

PLAIN = Case(points=(13, 11), channels=3)
VECTORS = Case(channels=36, layouts=("channels_last", "contiguous"), padding_mode="border")
THETA = Case("affine_sample", points=(13, 11), padding_mode="reflection", channels=1)
FLOW = Case("warp", (5, 9), channels=1)


@contextmanager
def first_use():
    """As in a new process, but for the compiled kernels. Gives the list of warnings."""
    forget_plans()
    card.records.clear()
    trust._obstacle.cache_clear()
    with (
        mock.patch.multiple(trust, _proved=set(), _failures={}, _warned=set()),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        try:
            yield caught
        finally:
            trust._obstacle.cache_clear()
            forget_plans()


def launched():
    names = [record.launch.name for record in card.records]
    card.records.clear()
    return names


def assert_falls_back(case, *words):
    """Results are right, with one short warning and nothing printed. Returns what was launched."""
    with first_use() as caught, redirect_stdout(io.StringIO()) as printed:
        check(case, "cpu")
        tried = launched()
        check(Case(sizes=(4, 3), mode="bicubic"), "cpu")
        assert not launched()
        assert cuda.variant() == "torch"
    (warning,) = caught
    message = str(warning.message)
    assert warning.category is RuntimeWarning
    assert len(message) < 400 and "\n" not in message and not printed.getvalue()
    assert all(each in message for each in words), message
    return tried


def _sound_kernels():
    with first_use() as caught:
        check(PLAIN, "cpu")
        assert launched() == ["_interpolate"] * 2 + ["_slope"] * 2
        check(Case(sizes=(9, 2), points=(3, 50), channels=3, align_corners=True), "cpu")
        assert launched() == ["_interpolate", "_slope"]
        assert cuda.variant() == "triton"
    assert not caught


def test_a_kind_is_proved_once_for_all_sizes(on_card):
    on_card(90, _sound_kernels)


def _same_binaries():
    odd = [Variant(channels=64, layout="channels-last", source=each) for each in ("flow", "affine")]
    count = 0
    for variant, name in itertools.product([*COMMON, *HUNGRIEST, *odd, *drawn()], PASSES):
        family, spec, tensors = variant.call(name)
        operands, deterministic = operands_of(tensors), name == "deterministic"
        _, large = family.plan(spec, operands, deterministic)
        _, small, _ = proof.small_problem(family, operands, deterministic, large)  # or it raises
        count = max(count, *(torch.Size(each.shape).numel() for each in small if each))
    return count


def test_a_small_problem_reaches_the_kernels_of_any_call(on_card):
    assert on_card(90, _same_binaries) < 100_000


@pytest.mark.parametrize("source", SOURCES)
def test_the_proofs_coordinates_are_exact(source):
    """Or a sound kernel could round a tie another way than the reference, and be refused."""
    for rank, align_corners in itertools.product((1, 2, 3), (False, True)):
        mode = "label" if source == "homography" else "linear"  # only a vote needs exact quotients
        family, spec, tensors = Variant(rank, mode, source=source).call("pull")
        spec, operands = spec._replace(align_corners=align_corners), operands_of(tensors)
        _, large = family.plan(spec, operands, False)
        _, (image, grid, samples), _ = proof.small_problem(family, operands, False, large)
        values = proof._draw(np.random.default_rng(0), grid, spec, "grid").double()
        for x in source_of(spec).pixels(values, image.shape[2:], samples.shape[2:], spec):
            assert not (x * 256).frac().any()


def _awkward_gradients():
    """The gradient that a loss sends back may be expanded, or a slice that vectors do not suit."""
    image, grid = (each.requires_grad_() for each in VECTORS.tensors())
    wider = torch.ones(2, 4, 6, 37).movedim(-1, 1)
    with first_use(), torch_ext.use_backend("cuda"):
        for gradient in (wider[:, 1:], torch.ones(()).expand(2, 36, 4, 6)):
            ours, exact = (
                torch.autograd.grad(function(image, grid), grid, gradient)
                for function in (VECTORS.ours, VECTORS.expected)
            )
            torch.testing.assert_close(ours, exact, rtol=1e-4, atol=1e-4)


def test_the_proof_keeps_the_layout_of_each_operand(on_card):
    on_card(90, _awkward_gradients)


def _with_fault(case, fault, wide_and_deterministic):
    with planted(fault), ExitStack() as stack:
        if wide_and_deterministic:
            stack.enter_context(mock.patch.object(planner, "NARROW_LIMIT", 0))
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True)
        assert_falls_back(case, "Install the Triton")


@pytest.mark.parametrize(
    ("case", "fault", "wide_and_deterministic"),
    [
        (PLAIN, "wrong product", False),
        (PLAIN, "wrong shuffle", False),
        (PLAIN, "unmasked load", False),
        (VECTORS, "wrong vector atomic", False),
        (THETA, "wrong sum over lanes", False),
        (FLOW, "wrong 64-bit product", True),
        (FLOW, "wrong integer sum", True),
    ],
    ids=str,
)
def test_a_wrong_kernel_is_never_used(case, fault, wide_and_deterministic, on_card):
    on_card(90, _with_fault, case, fault, wide_and_deterministic)


def _forced():
    with first_use() as caught:
        with (
            planted("wrong product"),
            torch_ext.use_backend("cuda"),
            pytest.raises(RuntimeError, match=r"cuda backend cannot run .* test values wrong"),
        ):
            check(PLAIN, "cpu")
        assert cuda.variant() == "triton"
    assert not caught


def test_a_forced_backend_raises_instead(on_card):
    on_card(90, _forced)


def _failing_compile(error):
    """Patches for a Triton that raises `error` where it would compile or load a kernel."""
    return mock.patch.object(launch, "_load", side_effect=error)


def _with_error(error, remedy):
    with _failing_compile(error):
        assert assert_falls_back(PLAIN, remedy) == []


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (RuntimeError("Failed to find C compiler. Please specify via CC"), "Install a C compiler"),
        (subprocess.CalledProcessError(1, ["gcc", *["-I/usr/include"] * 99]), "Python's headers"),
        (RuntimeError("Triton Error [CUDA]: device kernel image is invalid"), "a driver"),
    ],
    ids=["no compiler", "no headers", "old driver"],
)
def test_a_triton_that_cannot_run_gets_its_remedy(error, remedy, on_card):
    on_card(90, _with_error, error, remedy)


def _pascal():
    with mock.patch.object(triton.runtime.driver.active, "get_device_capability", lambda _: (6, 1)):
        assert assert_falls_back(PLAIN, "capability 7.0", "has 6.1") == []
        # Without that check, ptxas refuses the backward's atomics, and Triton prints the PTX.
        with (
            mock.patch.object(trust, "OLDEST_CAPABILITY", (0, 0)),
            mock.patch.object(launch, "_load", launch._load.__wrapped__),
        ):
            assert assert_falls_back(PLAIN, "PTXASError") == ["_interpolate"] * 2


def test_a_card_that_is_too_old(on_card):
    on_card(90, _pascal)


def _rocm():
    with mock.patch.object(torch.version, "hip", "6.4"):
        with first_use() as caught:
            assert cuda.variant() == "torch" and len(caught) == 1
        assert assert_falls_back(PLAIN, "ROCm") == []


def test_rocm_gets_torchs_sampler(on_card):
    on_card(90, _rocm)


def test_a_triton_that_lacks_a_name_counts_as_absent(monkeypatch):
    monkeypatch.delattr(triton, "constexpr_function")
    monkeypatch.setattr(torch_ext.kernels, "cuda", cuda)
    with mock.patch.dict(sys.modules):
        for name in [name for name in sys.modules if name.startswith(cuda.__name__)]:
            del sys.modules[name]
        with pytest.raises(ImportError, match="constexpr_function"):
            importlib.import_module(cuda.__name__)


def _out_of_memory(error):
    with first_use() as caught:
        with _failing_compile(error), pytest.raises(type(error), match="out of memory"):
            check(PLAIN, "cpu")
        check(PLAIN, "cpu")
        assert launched() == ["_interpolate"] * 2 + ["_slope"] * 2
    assert not caught


@pytest.mark.parametrize("kind", [torch.OutOfMemoryError, RuntimeError])
def test_running_out_of_memory_stays_the_users_error(kind, on_card):
    on_card(90, _out_of_memory, kind("CUDA: out of memory"))


def _capture():
    capturing = mock.patch.object(trust, "_is_capturing", lambda device: True)
    with first_use() as caught:
        with capturing:
            check(PLAIN, "cpu")
            assert launched() == []
            with torch_ext.use_backend("cuda"), pytest.raises(RuntimeError, match="capture"):
                check(PLAIN, "cpu")
        assert cuda.variant() == "triton"
        check(PLAIN, "cpu")
        assert launched() == ["_interpolate"] * 2 + ["_slope"] * 2
        with capturing:
            for case in (PLAIN, Case(points=(2, 3), channels=3)):
                check(case, "cpu")
                assert launched() == ["_interpolate", "_slope"]
    assert ["before capturing" in str(each.message) for each in caught] == [True]


def test_a_capture_gets_only_kernels_that_were_proved_before_it(on_card):
    on_card(90, _capture)


def _changes_between_shapes():
    """Nothing is compiled: proofs and launches are only noted."""
    widths, events = itertools.count(4), []

    def new_shape():
        events.clear()
        torch_ext.splat(torch.ones(1, 3, 5), torch.zeros(1, 5, 2), (4, next(widths)))
        return events

    with (
        first_use(),
        mock.patch.object(trust, "prove", lambda *_: events.append("proof")),
        mock.patch.object(launch.Kernel, "__call__", lambda *_: events.append("kernel")),
        ExitStack() as stack,
    ):
        stack.callback(torch.use_deterministic_algorithms, False)
        with mock.patch.object(trust, "_is_capturing", return_value=True) as capturing:
            assert not any(new_shape() for _ in range(3))
            capturing.return_value = False
            assert new_shape() == ["proof", "kernel"]
            torch.use_deterministic_algorithms(True)
            assert new_shape() == ["proof"] + ["kernel"] * 3
            assert new_shape() == ["kernel"] * 3
            torch.use_deterministic_algorithms(False)
            assert all(new_shape() == ["kernel"] for _ in range(3))
            trust._failures[None] = "a later proof failed"
            assert not any(new_shape() for _ in range(3))


def test_a_new_shape_heeds_a_capture_the_deterministic_switch_and_a_failure(on_card):
    on_card(90, _changes_between_shapes)


def _in_odd_surroundings():
    image, grid = PLAIN.tensors()
    with first_use() as caught, ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.float32)
        torch.set_default_dtype(torch.float16)
        state = torch.get_rng_state()
        with torch.device("meta"), torch.autocast("cpu"), torch.inference_mode():
            result = PLAIN.ours(image, grid)
        assert torch.equal(torch.get_rng_state(), state)
    assert launched() == ["_interpolate"] * 2 and not caught
    torch.testing.assert_close(result, PLAIN.expected(image, grid))


def test_a_proof_neither_heeds_nor_changes_torchs_state(on_card):
    on_card(90, _in_odd_surroundings)


def _from_many_threads():
    family, spec, tensors = Variant().call("pull")
    operands = [each._replace(device=torch.device("cpu")) for each in operands_of(tensors)]
    together = threading.Barrier(4)

    def plan(_):
        together.wait()
        return getattr(cuda, family.name)(spec, *operands)

    with first_use(), ThreadPoolExecutor(4) as pool:
        assert all(isinstance(each, launch.Kernel) for each in pool.map(plan, range(4)))
    assert launched() == ["_interpolate"]


def test_threads_share_one_proof(on_card):
    on_card(90, _from_many_threads)


def _prove(variant, name):
    family, spec, tensors = variant.call(name)
    operands = [each and each._replace(device=torch.device("cpu")) for each in operands_of(tensors)]
    deterministic = name == "deterministic"
    proof.prove(family, operands, deterministic, family.plan(spec, operands, deterministic)[1])


@pytest.mark.slow
@pytest.mark.parametrize(("number", "variant"), list(enumerate([*HUNGRIEST, *drawn()])), ids=str)
def test_no_sound_kernel_fails_its_proof(number, variant, on_card):
    on_card((70, 90)[number % 2], _prove, variant, PASSES[number % len(PASSES)])
