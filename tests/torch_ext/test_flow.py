import numpy as np
import pytest
import torch
from scipy.linalg import expm

from torch_ext import flow, warp


def positions(size, order):
    grid = torch.stack(torch.meshgrid(*map(torch.arange, size), indexing="ij")).double()
    return grid.flip(0) if order == "xy" else grid


def linear_flow(matrix, size, order):
    """`matrix @ (p - centre)`, which linear interpolation reproduces exactly."""
    points = positions(size, order)
    return torch.einsum(
        "ij,j...->i...", matrix, points - points.flatten(1).mean(1).view(-1, *[1] * len(size))
    )[None]


@pytest.mark.parametrize("order", ["xy", "ij"])
@pytest.mark.parametrize("size", [(9,), (7, 9), (5, 7, 6)])
def test_linear_flows_follow_their_matrices(size, order, device):
    torch.manual_seed(0)
    identity = torch.eye(len(size)).double()
    a, b = (0.03 * torch.randn_like(identity) - 0.3 * identity for _ in range(2))  # both contract
    first, second = (linear_flow(each, size, order).to(device) for each in (a, b))

    def assert_is(ours, matrix, **tolerance):
        torch.testing.assert_close(
            ours.cpu(), linear_flow(matrix - identity, size, order), **tolerance
        )

    assert_is(flow.compose(first, second, order=order), (identity + a) @ (identity + b))
    assert_is(flow.integrate(first, order=order), torch.matrix_power(identity + a / 128, 128))
    assert_is(flow.integrate(first, 20, order=order), torch.from_numpy(expm(a)), rtol=0, atol=1e-6)
    assert_is(flow.integrate(first, 0, order=order), identity + a)
    expected = torch.linalg.det(identity + a).expand(1, *size)
    torch.testing.assert_close(flow.jacobian_determinant(first, order=order).cpu(), expected)


def test_compose_warps_by_the_first_and_then_by_the_second():
    torch.manual_seed(0)
    image, first = torch.rand(2, 3, 6, 7), torch.randn(2, 2, 6, 7)
    second = (torch.randint(6, (1, 2, 6, 7)) - positions((6, 7), "xy")).float()
    torch.testing.assert_close(
        warp(image, flow.compose(first, second)), warp(warp(image, first), second)
    )


def test_the_determinant_takes_numpys_differences():
    field = torch.randn(2, 2, 5, 6, generator=torch.manual_seed(0)).double()
    jacobians = np.stack(np.gradient(field.numpy(), axis=(2, 3)), -1).transpose(0, 2, 3, 1, 4)
    expected = torch.from_numpy(np.linalg.det(jacobians + np.eye(2)))
    torch.testing.assert_close(flow.jacobian_determinant(field, order="ij"), expected)


FIELD = torch.zeros(1, 2, 4, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: flow.integrate(FIELD[0]), r"velocity must be \(N, D.*velocity\[None\]"),
        (lambda: flow.integrate(FIELD, -1), "steps must be from 0 to 64"),
        (lambda: flow.integrate(FIELD, 0, order="yx"), "order must be one of"),
        (lambda: flow.compose(FIELD, FIELD.mT), "first and second must have one size"),
        (lambda: flow.jacobian_determinant(FIELD.movedim(1, -1)), r"flow must be \(N, D"),
        (lambda: flow.jacobian_determinant(FIELD.long()), "flow must be a float"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
