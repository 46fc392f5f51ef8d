"""Under the patch a program sees what it would see with torch: each test runs both ways."""

import contextlib
import functools
import itertools
import math
import pickle
import threading

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import torch_ext
from tests.support.cases import MODES, with_gradients
from tests.support.oracle import TORCH_PADDINGS
from tests.torch_ext.patching.test_patching import torch_sampler_calls

ODD = (math.nan, math.inf, -math.inf, 3e38)


def tensors(shape=(1, 4, 4, 2), dtype=torch.float32):
    """An image and a grid of one shape, which a checkpoint cannot tell apart."""
    torch.manual_seed(0)
    return [(torch.rand(shape) * 2.4 - 1.2).to(dtype).requires_grad_() for _ in range(2)]


def model(image, grid):
    return F.grid_sample(image.sin(), grid.tanh(), align_corners=False).square()


def patched_if(condition):
    return torch_ext.patch() if condition else contextlib.nullcontext()


class Transparent(torch.utils._python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


KEEP_SAMPLES = functools.partial(
    create_selective_checkpoint_contexts, [torch.ops.aten.grid_sampler_2d.default]
)
SETTINGS = {
    "plain": (contextlib.nullcontext, torch.float32, {}),
    "autocast": (lambda: torch.autocast("cpu"), torch.bfloat16, {}),
    "through the ops": (Transparent, torch.float32, {}),
    "selective": (contextlib.nullcontext, torch.float32, {"context_fn": KEEP_SAMPLES}),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", [(1, 4, 4, 2), (2, 3, 5, 4, 3)])
@pytest.mark.parametrize("forward_patched", [True, False])
def test_a_checkpoint_spans_either_edge(setting, shape, forward_patched):
    context, dtype, options = SETTINGS[setting]
    both = tensors(shape, dtype)
    with context():
        expected = torch.autograd.grad(model(*both).sum(), both)
    with patched_if(forward_patched), context():
        loss = checkpoint(model, *both, use_reentrant=False, **options).sum()
    with patched_if(not forward_patched):
        torch.testing.assert_close(torch.autograd.grad(loss, both), expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_diverged_network_shows(compiled):
    flow = torch.nn.Conv2d(4, 2, 1)
    torch.nn.init.constant_(flow.bias, math.nan)

    def loss_of(image):
        return F.grid_sample(image, flow(image).movedim(1, -1), align_corners=False).mean()

    if compiled:
        loss_of = torch.compile(loss_of, fullgraph=True, backend="aot_eager")
    with torch_ext.patch():
        loss = loss_of(tensors()[0])
    loss.backward()
    assert loss.isnan() and flow.weight.grad.isnan().all()


def kinds_of_call():
    options = itertools.product((2, 3), MODES, TORCH_PADDINGS, (False, True))
    return [each for each in options if each[:2] != (3, "bicubic")]


@pytest.mark.parametrize(("rank", "mode", "padding", "align_corners"), kinds_of_call())
def test_odd_numbers_give_what_they_give_in_torch(rank, mode, padding, align_corners):
    def sample(image, grid):
        return F.grid_sample(image, grid, mode, padding, align_corners)

    torch.manual_seed(0)
    for odd, place, height in itertools.product(ODD, range(3), (1, 5)):
        shapes = (1, 2, *[height] * (rank - 1), 6), (1, *[3] * rank, rank), (1, 2, *[3] * rank)
        image, grid, weights = numbers = [torch.rand(shape) * 4 - 2 for shape in shapes]
        if place != 1 and math.isfinite(odd):
            continue  # whether a sum of such pixels overflows depends on its order
        numbers[place].view(-1)[::5] = odd
        with torch_ext.patch():
            ours = with_gradients(sample, image, grid, lambda _, weights=weights: weights)
        if place == 1 and (rank, mode) == (2, "bilinear") and padding != "zeros":
            expected = [sample(image, grid)]  # torch's backward would crash
            assert all(gradient.isfinite().all() for gradient in ours[1:])
        else:
            expected = with_gradients(sample, image, grid, lambda _, weights=weights: weights)
        for mine, torchs in zip(ours, expected, strict=False):
            if place == 1:
                torch.testing.assert_close(mine, torchs, equal_nan=True)
            else:  # infinities of both signs meet in an order of their own
                assert not (mine.isfinite() & ~torchs.isfinite()).any(), (odd, place, height)


def test_the_direct_functions_keep_their_rule_and_their_errors():
    image, grid = tensors()
    with torch_ext.patch():
        assert F.grid_sample(image, grid * math.nan, align_corners=False).isnan().all()
        assert (torch_ext.grid_sample(image, grid * math.nan) == 0).all()
        with pytest.raises(TypeError) as caught:
            torch_ext.grid_sample(image.int(), grid)
    assert caught.type is TypeError


IMAGE, GRID = torch.zeros(2, 3, 4, 5), torch.zeros(2, 4, 5, 2)
REFUSED = {
    "an integer image": (TypeError, IMAGE.int(), GRID),
    "an integer grid": (TypeError, IMAGE, GRID.long()),
    "a sparse image": (TypeError, IMAGE.to_sparse(), GRID),
    "three components": (ValueError, IMAGE, torch.zeros(2, 4, 5, 3)),
    "other batches": (ValueError, IMAGE, torch.zeros(3, 4, 5, 2)),
    "no pixels": (ValueError, IMAGE[:, :, :0], GRID),
    "no batch": (ValueError, IMAGE[0], GRID),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_error_is_both_ours_and_torchs(name):
    released_type, *arguments = REFUSED[name]
    with pytest.raises(RuntimeError) as torchs:
        F.grid_sample(*arguments, align_corners=False)
    with torch_ext.patch(), pytest.raises(released_type) as ours:
        F.grid_sample(*arguments, align_corners=False)
    assert isinstance(ours.value, torchs.type) and str(torchs.value) in str(ours.value)
    assert type(pickle.loads(pickle.dumps(ours.value))) is ours.type  # as a DataLoader does


def test_an_unknown_mode_is_both_kinds_of_error_too():
    with torch_ext.patch(), pytest.raises(ValueError, match="mode must be") as caught:
        F.grid_sample(IMAGE, GRID, "area")
    assert isinstance(caught.value, RuntimeError)


def test_torchs_warning_about_align_corners_remains():
    with torch_ext.patch(), pytest.warns(UserWarning, match="align_corners"):
        assert torch_sampler_calls(lambda: F.grid_sample(IMAGE, GRID)) == 0


@pytest.mark.parametrize("backend", ["cpu", "torch"], indirect=True)
def test_calls_that_only_we_accept_keep_working(backend):
    image, grid = tensors()
    for arguments in [
        (image[:, :, 0], grid[:, 0, :, :1], "bilinear", "zeros", False),
        (image, grid.expand(3, -1, -1, -1), "bilinear", "border", 1),
        (image.half(), grid, "cubic", "circular", False),
        ((image * 9).long(), grid, "nearest", "zeros", False),
    ]:
        with torch_ext.patch():
            assert torch.equal(F.grid_sample(*arguments), torch_ext.grid_sample(*arguments))
    with torch_ext.patch():
        _, change = torch.func.jvp(
            lambda x: F.grid_sample(x, grid, align_corners=True), (image,), (image,)
        )
    torch.testing.assert_close(change, F.grid_sample(image, grid, align_corners=True))


def counting(function, calls):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        calls.append(1)
        return function(*arguments, **keywords)

    return wrapper


@pytest.mark.parametrize(("module", "name"), [(F, "grid_sample"), (torch, "grid_sampler")])
def test_a_wrapper_added_during_the_patch_is_kept(module, name, monkeypatch):
    original, calls = getattr(module, name), []
    monkeypatch.setattr(module, name, original)
    run = functools.partial(model, *tensors())
    with torch_ext.patch():
        ours = getattr(module, name)
        setattr(module, name, wrapper := counting(ours, calls))
        assert torch_sampler_calls(run) == 0
    assert getattr(module, name) is wrapper and torch_sampler_calls(run) == 1
    with torch_ext.patch():
        assert torch_sampler_calls(run) == 0
    assert getattr(module, name) is wrapper and len(calls) == 6

    setattr(module, name, ours)  # the other library puts back what it found
    assert torch_sampler_calls(run) == 1
    torch_ext.patch().remove()
    assert getattr(module, name) is original


def test_a_wrapper_from_before_the_patch_still_runs(monkeypatch):
    calls = []
    monkeypatch.setattr(F, "grid_sample", wrapper := counting(F.grid_sample, calls))
    with torch_ext.patch():
        assert torch_sampler_calls(lambda: model(*tensors())) == 0
        ours = F.grid_sample(*tensors(), padding_mode="circular")
    assert F.grid_sample is wrapper and len(calls) == 2
    assert torch.equal(ours, torch_ext.grid_sample(*tensors(), padding_mode="circular"))


def test_the_cache_tag_comes_and_goes_in_all_threads():
    def in_another_thread(function):
        results = []
        thread = threading.Thread(target=lambda: results.append(function()))
        thread.start()
        thread.join()
        return results[0]

    with torch.compiler.config.patch(cache_key_tag="mine"):
        handle = torch_ext.patch()
        assert torch.compiler.config.cache_key_tag == "mine+gridwarp"
        assert in_another_thread(lambda: torch.compiler.config.cache_key_tag).endswith("+gridwarp")
        in_another_thread(handle.remove)
        assert torch.compiler.config.cache_key_tag == "mine"
