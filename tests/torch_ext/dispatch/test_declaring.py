"""A new operation is one declaration: all that it can do here follows from the few lines below."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import onnx_export
from onnx_export.exporter.capture import placeholders
from onnx_export.rewrite.samplers import EXPORTED
from tests.support import needs
from torch_ext.call.arguments import check_shape
from torch_ext.call.shapes import dense
from torch_ext.call.weighted import level_spec
from torch_ext.dispatch.declaration import Stock
from torch_ext.dispatch.eager import call
from torch_ext.dispatch.entry import Entry
from torch_ext.dispatch.kernel import KERNELS, Kernel
from torch_ext.dispatch.operation import Operation


def _result(rows, gains):
    check_shape("gains", gains, rows.shape, "like the rows")
    return dense(rows)


scale = Kernel(
    "toy_scale(Tensor rows, Tensor gains) -> Tensor",
    results=_result,
    launcher=lambda backend, operands: lambda rows, gains, out: torch.mul(rows, gains, out=out),
    data="rows",
    backward=lambda grad, wanted, rows, gains: (scale(grad, gains), scale(rows, grad)),
    tangent=lambda changes, *both: [
        scale(x, other) for x, other in zip(changes, both[::-1], strict=True) if x is not None
    ],
    stock=Stock(lambda rows, gains, _: rows * gains, "ToyScale", (), spec=lambda: level_spec(1)),
)
KERNELS.remove(scale)  # so that no other test exports with it
PRODUCT = Operation(
    "toy_product(Tensor first, Tensor second) -> Tensor", lambda bind, *_: bind(scale)
)
ENTRY = Entry("toy_product", lambda *tensors: (PRODUCT, tensors), "first", "second")


def product(first, second):
    return call(ENTRY, (), first, second)


def tensors(*shape):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for _ in range(2)]


def test_it_runs_and_refuses():
    first, second = tensors(2, 3)
    assert torch.equal(product(first, second), first * second)
    assert product(first[:0], second[:0]).shape == (0, 3)
    with pytest.raises(ValueError, match=r"gains must be \(2, 3\)"):
        product(first, second[:1])


def test_it_has_every_derivative_and_vmap():
    assert gradcheck(product, tensors(2, 3), check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(product, tensors(2, 3), check_fwd_over_rev=True)
    first, second = tensors(4, 2, 3)
    assert torch.equal(torch.vmap(product, (0, None))(first, second[0]), first * second[0])


def test_it_compiles():
    assert set(torch.library.opcheck(scale.op, tensors(2, 3)).values()) == {"SUCCESS"}
    first, second = tensors(2, 3)
    compiled = torch.compile(product, fullgraph=True, backend="aot_eager")
    assert torch.equal(torch.autograd.grad(compiled(first, second).sum(), first)[0], second)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@needs.torchscript
def test_a_trace_holds_its_stock_form():
    traced = torch.jit.trace(product, tensors(2, 3))
    assert [node.kind() for node in traced.graph.nodes()] == ["aten::mul"]


def test_it_exports(monkeypatch, tmp_path):
    class Product(torch.nn.Module):
        forward = staticmethod(product)

    monkeypatch.setattr(placeholders, "KERNELS", [scale])  # as if it were declared on import
    monkeypatch.setitem(EXPORTED, "ToyScale", scale)
    example, sizes = (torch.rand(2, 3, 4), torch.rand(2, 3, 4)), ({0: "batch"},) * 2
    assert onnx_export.export(Product(), example, tmp_path / "m.onnx", dynamic_shapes=sizes).ok


@pytest.mark.parametrize(
    ("options", "rules", "message"),
    [
        ("str spec", {}, "needs `backward` or `unfused`"),
        ("str spec, float gain", {"unfused": print, "stock": scale.stock}, "cannot export"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(options, rules, message):
    schema = f"toy_wrong(Tensor rows, {options}) -> Tensor"
    with pytest.raises(ValueError, match=message):
        Kernel(schema, results=dense, launcher=print, data="rows", **rules)
