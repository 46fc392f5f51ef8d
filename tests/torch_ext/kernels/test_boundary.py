"""No kernel trusts its caller: operands that disagree give an error, or the right result.

scripts/sanitize runs this file too, where a stray read or write is fatal.
"""

import contextlib
import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch.autograd.graph import saved_tensors_hooks
from torch.fx.experimental.proxy_tensor import make_fx

import torch_ext
from tests.support.cases import FLOATS, FUNCTIONS, LAYOUTS, MODES, Case, laid_out, with_gradients
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec
from torch_ext.dispatch import eager, plans

REFUSALS = (RuntimeError, TypeError, ValueError)
DOUBLES = torch.float64, torch.float64


def negated_view(tensor):
    return torch.complex(-tensor, -tensor).conj().imag


def freed(tensor, keep=0):
    tensor.untyped_storage().resize_(keep)
    return tensor


def assert_true_gradients(case, gradients):
    expected = with_gradients(case.expected, *case.tensors(), torch.ones_like)[1:]
    torch.testing.assert_close(gradients, expected, check_device=False)


CHANGES = {
    "wider": lambda tensor: tensor.double(),
    "narrower": lambda tensor: tensor.half(),
    "smaller": lambda tensor: tensor[:, :1, :1].clone(),
    "larger": lambda tensor: torch.cat([tensor, tensor], 2),
    "flatter": lambda tensor: tensor[0].clone(),
    "freed": lambda tensor: freed(tensor.clone()),
    "cut short": lambda tensor: freed(tensor.clone(), tensor.nbytes - 1),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("function", ["grid_sample", "affine_sample", "splat"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_tensor_replaced_before_the_backward_is_refused(function, change, create_graph, backend):
    case = Case(function)
    for position in range(2):
        tensors = [torch.nn.Parameter(each) for each in case.tensors(backend)]
        result = case.ours(*tensors)
        tensors[position].data = CHANGES[change](tensors[position].data)
        with pytest.raises(RuntimeError, match=r"in the forward pass|its storage holds"):
            torch.autograd.grad(result.sum(), tensors, create_graph=create_graph)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_hook_that_returns_something_else_is_refused(function, change, backend):
    case = Case(function)
    tensors = [each.requires_grad_() for each in case.tensors(backend)]
    with saved_tensors_hooks(torch.Tensor.detach, CHANGES[change]):
        result = case.ours(*tensors)
    with pytest.raises(RuntimeError, match=r"in the forward pass|its storage holds"):
        result.sum().backward()


@pytest.mark.parametrize("unpack", [negated_view, lambda tensor: laid_out(tensor, "sliced")])
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("position", [0, 1])
def test_a_hook_may_return_the_same_values_in_any_form(function, unpack, position, backend):
    case, turns = Case(function, dtypes=DOUBLES), iter(range(9))
    tensors = [each.requires_grad_() for each in case.tensors(backend)]
    with saved_tensors_hooks(
        torch.Tensor.detach, lambda x: unpack(x) if next(turns) == position else x
    ):
        result = case.ours(*tensors)
    assert_true_gradients(case, torch.autograd.grad(result.sum(), tensors))


def test_a_flow_converted_before_the_backward_gets_its_true_gradient(backend):
    case = Case("warp")
    image, flow = case.tensors(backend)
    flow = torch.nn.Parameter(flow)
    result = case.ours(image.requires_grad_(), flow)
    flow.data = flow.data.double()  # the call keeps a view of the old one
    result.sum().backward()
    assert_true_gradients(case, (image.grad, flow.grad.float()))


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("autocast", [False, True])
def test_freed_storage_is_refused(function, position, autocast, backend):
    case = Case(function, dtypes=(torch.bfloat16, torch.float32), layouts=("sliced",) * 2)
    with torch.autocast(backend.type, enabled=autocast):
        case.ours(*case.tensors(backend))  # so that the next call takes the shortcut
        for share in (0, 0.5):
            tensors = case.tensors(backend)
            freed(tensors[position], int(share * tensors[position].untyped_storage().nbytes()))
            with pytest.raises(RuntimeError, match=r"its storage holds|storage of size"):
                case.ours(*tensors)


def test_storage_that_is_restored_for_the_backward_serves(backend):
    case = Case(dtypes=DOUBLES)
    image, grid = (each.requires_grad_() for each in case.tensors(backend))
    result, values = case.ours(image, grid), image.detach().clone()
    freed(image).untyped_storage().resize_(values.nbytes)
    image.data.copy_(values)
    assert_true_gradients(case, torch.autograd.grad(result.sum(), (image, grid)))


def test_a_graph_traced_at_one_size_refuses_another(backend):
    image = torch.rand(1, 2, 5, 5, device=backend)
    graph = make_fx(lambda grid: torch_ext.grid_sample(image, grid))(image.new_zeros(1, 9, 9, 2))
    with pytest.raises(ValueError, match=r"grid must be \(N, 9, 9, 2\).*got \(1, 4, 4, 2\)"):
        graph(image.new_zeros(1, 4, 4, 2))


def test_a_meta_operand_does_not_make_up_a_result():
    spec = Spec("linear", ("border",), False, "pixel", "xy", 0.0, (0,), False).encode()
    with pytest.raises(ValueError, match="on cpu and grid on meta"):
        torch.ops.gridwarp.pull(torch.ones(1, 1, 3), torch.ones(1, 2, 1, device="meta"), [2], spec)


@pytest.mark.parametrize(
    "damage",
    [
        ("linear", "area"),
        ("border", "border,border"),
        ("=pixel", "=flowers"),
        ("derivative=0", "derivative=-1"),
        ("fill=0.0", "fill=x"),
        ("order=xy ", ""),
        ("last=0", "last=0 more=1"),
    ],
)
def test_a_damaged_spec_is_refused(damage):
    spec = Spec("linear", ("border",), False, "pixel", "xy", 0.0, (0,), False).encode()
    with pytest.raises(ValueError, match="spec must be the text"):
        torch.ops.gridwarp.pull(
            torch.ones(1, 1, 3), torch.ones(1, 2, 1), [2], spec.replace(*damage)
        )


def draw_call(lot, device):
    """The operands of a sound call, by name, with its Spec."""
    rank, source = lot.randint(1, 3), lot.choice(tuple(SOURCES))
    padding = lot.choice(("constant", "border", "reflection", "circular"))
    mode = lot.choice(("nearest", "linear", "cubic", "bspline"))
    spec = Spec(mode, (padding,) * rank, False, source, "xy", 0.0, (0,) * rank, lot.random() < 0.5)
    sizes, points = ([lot.randint(1, 6) for _ in range(rank)] for _ in range(2))
    batch, channels = lot.randint(1, 3), lot.choice((1, 3, 9))
    shapes = {
        "image": (batch, channels, *sizes),
        "samples": (batch, channels, *points),
        "grid": (batch, *SOURCES[source].shape(rank, points)),
    }
    tensors = {name: torch.randn(shape, device=device) for name, shape in shapes.items()}
    operands = {name: laid_out(each, lot.choice(LAYOUTS)) for name, each in tensors.items()}
    return operands | {"points": points, "shape": list(shapes["image"]), "spec": spec}


def mutated(lot, value):
    if isinstance(value, Spec):
        rank = lot.randint(1, 3)
        return lot.choice(
            (
                value._replace(source=lot.choice(("pixel", "flow", "affine"))),
                value._replace(padding=value.padding[:1] * rank, derivative=(0,) * rank),
                value._replace(derivative=tuple(lot.choices((0, 1, 5, 2**40), k=value.rank))),
                value._replace(fill=lot.choice((math.nan, 1e300, 2**70, 7, (1.0, 2.0, 3.0)))),
                value._replace(supersample=tuple(lot.choices((0, 2, 2**31), k=rank))),
                value._replace(mode="label"),
            )
        )
    if isinstance(value, list):
        value = [lot.choice((0, -1, 1, n + 1, n * 40)) if lot.random() < 0.4 else n for n in value]
        return lot.choice((value, value, value[1:], [*value, 2], []))
    kind = lot.choice(("type", "length", "length", "rank", "storage", "expanded"))
    if kind == "type":
        return value.to(lot.choice((*FLOATS, torch.uint8, torch.int64, torch.complex64)))
    if kind == "storage":
        return freed(value.clone(), lot.randrange(value.nbytes))
    if kind == "rank":
        return lot.choice((value[0], value[None], value[..., None], value.sum()))
    shape = list(value.shape)
    shape[lot.randrange(len(shape))] = lot.choice((0, 1, 2, 50))
    # Not a whole number: on a kink, the backends may take different sides.
    return value.new_full(() if kind == "expanded" else shape, 0.3).expand(shape)


def draw_fused_call(lot, op, device):
    """As `draw_call`, for the ops in `FUSED_OPS`."""
    rank, (n, c, q, k, heads) = lot.randint(1, 3), (lot.randint(1, 4) for _ in range(5))
    sizes, padding = [lot.randint(1, 5) for _ in range(rank)], lot.choice(("constant", "border"))
    mode = "bspline" if op == "prefilter" else "linear"
    spec = Spec(mode, (padding,) * rank, True, "pixel", "xy", 0.0, (0,) * rank, lot.random() < 0.5)
    shapes = {
        "image": (n, c, *sizes),
        "sums": (n, c, q),
        "grid": (n, q, k, rank),
        "weights": (n, q, k),
    }
    shapes |= {"centres": (n, q, rank), "dots": (n, 3**rank, q), "grad": (n, q, heads, c)}
    shapes |= {"value": (n, 2 * math.prod(sizes), heads, c), "shares": (n, q, heads, k + 1)}
    shapes["locations"] = (n, q, heads, k + 1, rank)
    tensors = {name: torch.rand(shape, device=device) for name, shape in shapes.items()}
    lists = {"shape": [n, c, *sizes], "sizes": sizes * 2, "counts": [k, 1], "radius": [1] * rank}
    return tensors | lists | {"spec": spec, "wanted": [True] * 3}


FUSED_OPS = {
    "weigh": ("image", "grid", "weights", "spec"),
    "dot": ("image", "sums", "grid", "spec"),
    "spread": ("sums", "grid", "weights", "shape", "spec"),
    "weigh_backward": ("image", "sums", "grid", "weights", "spec", "wanted"),
    "attend": ("value", "locations", "shares", "sizes", "counts"),
    "attend_backward": ("value", "locations", "shares", "grad", "sizes", "counts", "wanted"),
    "lookup": ("sums", "image", "centres", "radius", "spec"),
    "lookup_backward": ("sums", "image", "centres", "dots", "radius", "spec", "wanted"),
    "prefilter": ("image", "spec"),
}
OPS = FUSED_OPS | {
    "pull": ("image", "grid", "points", "spec"),
    "push": ("samples", "grid", "shape", "spec"),
    "slope": ("image", "samples", "grid", "spec"),
    "push_and_slope": ("image", "samples", "grid", "spec"),
}


def fuzz(op, seeds, device):
    """Spoils one argument of each call. What is not refused must agree with the reference."""
    refused = 0
    for seed in seeds:
        print("seed", seed)
        lot = random.Random(seed)
        torch.manual_seed(seed)
        call = draw_fused_call(lot, op, device) if op in FUSED_OPS else draw_call(lot, device)
        victim = lot.choice([name for name in OPS[op] if name != "wanted"])
        call[victim] = mutated(lot, call[victim])
        call["spec"] = call["spec"].encode()
        outcomes = []
        for context in (contextlib.nullcontext(), torch_ext.use_backend("reference")):
            try:
                with context, torch.no_grad():
                    outcomes.append(getattr(torch.ops.gridwarp, op)(*map(call.get, OPS[op])))
            except REFUSALS as error:
                outcomes.append(str(error))
        if isinstance(outcomes[0], str):
            assert outcomes[0] == outcomes[1]  # so it came from our checks, and from no backend
            refused += 1
        else:
            results = outcomes[:1] if isinstance(outcomes[0], torch.Tensor) else outcomes[0]
            rounding = [torch.finfo(each.dtype).eps for each in results if each.is_floating_point()]
            tolerance = max([1e-3, *rounding])
            torch.testing.assert_close(*outcomes, rtol=tolerance, atol=tolerance, equal_nan=True)
    assert len(seeds) / 4 < refused < len(seeds)


@pytest.mark.parametrize("op", OPS)
def test_ops_called_with_operands_that_disagree(op, backend):
    runs_on = torch_ext.backends()["cpu"]
    fuzz(op, range({"triton": 20, "torch": 50, "reference": 50}.get(runs_on, 200)), backend)


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_many_more_operands_that_disagree(op, device):
    fuzz(op, range(200, 5_000), device)


@pytest.mark.parametrize("mode", MODES)
def test_a_negative_zero_fill_does_not_reach_other_calls(mode, backend):
    image, outside = torch.ones(1, 1, 3, 11, device=backend), torch.full((1, 1, 1, 2), 9.0)
    torch_ext.grid_sample(image, outside.to(backend), mode, fill=-0.0)
    assert not torch_ext.grid_sample(image, outside.to(backend), mode).signbit().any()


@pytest.mark.parametrize("written", [lambda x: x, lambda x: [x, x], lambda x: (x, x)])
def test_a_nan_fill_written_inline_finds_its_plan(written):
    def entries():
        return len(eager._shortcuts), next(reversed(eager._shortcuts)), plans._cached.cache_info()

    image, grid = Case().tensors()
    torch_ext.grid_sample(image, grid, padding_mode="constant", fill=written(float("nan")))
    before = entries()
    for fill in [float("nan"), float("-nan"), torch.tensor(math.nan).numpy()[()]]:
        result = torch_ext.grid_sample(image, grid, padding_mode="constant", fill=written(fill))
    assert entries() == before
    assert torch.equal(
        result.isnan(), F.grid_sample(image * 0 + 1, grid, align_corners=False) < 1 - 1e-6
    )
