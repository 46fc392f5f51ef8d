"""What only a real GPU can show."""

import threading
import warnings

import pytest
import torch
import torch.nn.functional as F

import torch_ext
from tests.support.cases import FUNCTIONS, Case, check, with_gradients
from tests.support.plans import forget_plans
from torch_ext.kernels.cuda import trust

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
LAST = ("channels_last", "contiguous")


@pytest.fixture(autouse=True)
def on_the_kernels():
    """A test of the default backend must not pass on the fallback."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "gridwarp falls back")
        yield
    assert torch_ext.backends()["cuda"] == "triton"


@pytest.fixture
def unproved(monkeypatch):
    monkeypatch.setattr(trust, "_proved", set())
    monkeypatch.setattr(trust, "_warned", set())
    forget_plans()


@pytest.fixture(params=[False, True], ids=["ordinary", "deterministic"])
def either_scatter(request):
    torch.use_deterministic_algorithms(request.param)
    yield
    torch.use_deterministic_algorithms(False)


def both_passes(case, data, grid):
    return with_gradients(case.ours, data, grid, torch.ones_like)


def assert_right(results, case, data, grid):
    expected = with_gradients(case.expected, data.cpu(), grid.cpu(), torch.ones_like)
    torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4, check_device=False)


def test_kernels_run_in_the_current_stream(either_scatter):
    case = Case()
    data, grid = case.tensors("cuda")
    late = torch.zeros_like(data)
    both_passes(case, late, grid)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # a kernel in any other stream would read the zeros
        results = both_passes(case, late.copy_(data), grid)
    torch.cuda.synchronize()
    assert_right(results, case, data, grid)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_sync_debug_mode_objects_to_nothing(function, either_scatter, unproved):
    case = Case(function)
    tensors = case.tensors("cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = both_passes(case, *tensors)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_right(results, case, *tensors)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_captured_graph_replays_on_new_values(function, either_scatter):
    case = Case(function)
    static = case.tensors("cuda")
    both_passes(case, *static)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = both_passes(case, *static)
    for seed in (1, 2):
        for tensor, fresh in zip(static, Case(function, seed=seed).tensors(), strict=True):
            tensor.copy_(fresh)
        graph.replay()
        assert_right(results, case, *static)


def test_a_first_call_inside_a_capture_falls_back_for_that_graph_only(unproved):
    case = Case()
    data, grid = case.tensors("cuda")
    graph = torch.cuda.CUDAGraph()
    with pytest.warns(RuntimeWarning, match="graph capture"), torch.cuda.graph(graph):
        result = case.ours(data, grid)
    assert not trust._proved
    graph.replay()
    torch.testing.assert_close(result.cpu(), case.expected(data.cpu(), grid.cpu()))
    check(case, "cuda")
    assert trust._proved


def test_a_proof_leaves_the_random_state_alone(unproved):
    tensors = Case().tensors("cuda")
    before = torch.cuda.get_rng_state()
    both_passes(Case(), *tensors)
    assert trust._proved
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_torch_compile_replays_its_graphs_on_new_values(either_scatter):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *tensors: torch_ext.grid_sample(*tensors), mode="reduce-overhead", fullgraph=True
    )
    for seed in range(4):  # it warms up, records, and then replays
        case = Case(seed=seed)
        tensors = case.tensors("cuda")
        torch.compiler.cudagraph_mark_step_begin()
        assert_right(with_gradients(compiled, *tensors, torch.ones_like), case, *tensors)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_kernels_run_on_the_tensors_device():
    for device in ("cuda:0", "cuda:1"):
        check(Case(), device)
        assert torch.cuda.current_device() == 0


def test_a_new_thread_can_launch():
    case, results = Case(), []
    tensors = case.tensors("cuda")
    both_passes(case, *tensors)  # so that no allocation or loading gives the thread a context
    thread = threading.Thread(target=lambda: results.extend(both_passes(case, *tensors)))
    thread.start()
    thread.join()
    assert_right(tuple(results), case, *tensors)


def test_a_new_size_does_not_compile(monkeypatch):
    check(Case(), "cuda")
    monkeypatch.setattr("triton.compile", lambda *_, **__: pytest.fail("compiled again"))
    for size, batch in ((1, 1), (16, 16), (33, 3)):
        check(Case(sizes=(size, size + 1), points=(size, 2), batches=(batch, batch)), "cuda")


@pytest.mark.parametrize("function", ["grid_sample", "affine_sample"])
def test_a_batch_beyond_the_limit_of_a_grid_axis(function):
    check(Case(function, (2, 3), (2, 2), batches=(70_000, 70_000)), "cuda")


@pytest.mark.parametrize(
    ("channels", "points", "layouts"),
    [(3, (150, 170), LAST), (64, (150, 170), LAST), (32, (1, 30_000), ("contiguous",) * 2)],
)
def test_many_programs_at_once(channels, points, layouts):
    case = Case(sizes=(90, 110), points=points, channels=channels, layouts=layouts)
    check(case, "cuda")


@pytest.mark.parametrize("function", ["grid_sample", "warp", "affine_sample"])
def test_deterministic_gradients_repeat_bit_for_bit(function):
    case = Case(function, (60, 70), (300, 300), padding_mode="border", channels=8)
    generator = torch.manual_seed(0)
    shape = {"warp": (2, 60, 70), "affine_sample": (2, 3)}.get(function, (300, 300, 2))
    data = torch.randn(2, 8, 60, 70, generator=generator).cuda()
    grid = torch.randn(2, *shape, generator=generator).cuda()
    torch.use_deterministic_algorithms(True)
    try:
        first, *others = (with_gradients(case.ours, data, grid, torch.sin) for _ in range(5))
    finally:
        torch.use_deterministic_algorithms(False)
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


def test_offsets_past_2_to_the_31():
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB of free GPU memory")
    image = torch.zeros(3, 2, 20_000, 20_000, device="cuda")
    corner = image[-1:, :, -4:, -4:].normal_().clone()
    grid = torch.rand(1, 3, 5, 2, device="cuda", dtype=torch.float64) * 2.5

    def ours(image, grid):
        return torch_ext.grid_sample(image, grid + 19_996, coords="pixel")[-1:]

    def on_the_corner(corner, grid):
        return F.grid_sample(corner, grid.float() / 1.5 - 1, align_corners=True)

    result, image_grad, grid_grad = with_gradients(ours, image, grid, torch.ones_like)
    expected = with_gradients(on_the_corner, corner, grid, torch.ones_like)
    results = result, image_grad[-1:, :, -4:, -4:], grid_grad
    torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(image_grad.sum(), expected[1].sum())
