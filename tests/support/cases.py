"""The one table of cases that every backend must pass, and how a case is judged."""

import itertools
import random
from dataclasses import dataclass

import torch

import torch_ext
from tests.support import oracle, quick

MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection", "circular", "constant")
FUNCTIONS = ("grid_sample", "warp", "affine_sample", "splat")
LAYOUTS = ("contiguous", "channels_last", "sliced", "reversed")
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@dataclass(frozen=True)
class Case:
    function: str = "grid_sample"
    sizes: tuple = (5, 7)
    points: tuple = (4, 6)
    mode: str = "bilinear"
    padding_mode: str | tuple = "zeros"
    align_corners: bool = False
    coords: str = "normalized"
    order: str = "xy"
    channels: int = 2
    batches: tuple = (2, 2)
    dtypes: tuple = (torch.float32, torch.float32)
    layouts: tuple = ("contiguous", "contiguous")
    seed: int = 0

    def __str__(self):
        types = "+".join(str(dtype)[6:] for dtype in dict.fromkeys(self.dtypes))
        padding = "+".join(self.paddings)
        return f"{self.seed}-{self.function}-{len(self.sizes)}d-{self.mode}-{padding}-{types}"

    @property
    def options(self):
        padding = self.padding_mode if isinstance(self.padding_mode, str) else "per axis"
        call = self.function, len(self.sizes), self.mode, padding, self.align_corners, self.coords
        return *call, self.order, self.channels, self.batches, *self.dtypes, *self.layouts

    @property
    def paddings(self):
        return (self.padding_mode,) if isinstance(self.padding_mode, str) else self.padding_mode

    @property
    def fill(self):
        filled = "constant" in self.paddings and "zeros" not in self.paddings
        return 1.5 if filled and self.function != "splat" else 0.0

    def ours(self, data, grid):
        options = {"mode": self.mode, "padding_mode": self.padding_mode}
        if self.function == "warp":
            return torch_ext.warp(data, grid, **options, order=self.order, fill=self.fill)
        options["align_corners"] = self.align_corners
        if self.function == "affine_sample":
            return torch_ext.affine_sample(data, grid, self.points, **options, fill=self.fill)
        options |= {"coords": self.coords, "order": self.order}
        if self.function == "splat":
            return torch_ext.splat(data, grid, self.sizes, **options)
        return torch_ext.grid_sample(data, grid, **options, fill=self.fill)

    def expected(self, data, grid):
        grid, *convention = self._as_grid(grid)
        options = (self.mode, self.padding_mode, *convention, self.fill)
        if self.function != "splat":
            return oracle.grid_sample(data, grid, *options)
        # The adjoint, as sums of one-hot images, so that it has a gradient for the grid.
        pixels = torch.eye(torch.Size(self.sizes).numel(), dtype=data.dtype)
        weights = oracle.grid_sample(pixels.view(1, -1, *self.sizes), grid, *options)
        return (data.flatten(2) @ weights.flatten(2).mT).unflatten(2, self.sizes)

    def tensors(self, device="cpu"):
        """The data and the grid, reaching well outside the image but clear of ties and kinks."""
        generator = torch.Generator().manual_seed(self.seed)
        spatial = self.points if self.function == "splat" else self.sizes
        data = torch.randn(self.batches[0], self.channels, *spatial, generator=generator)
        grid = self._draw_grid(generator)
        while (unclear := self._on_a_kink(grid.double())).any():
            grid = torch.where(unclear, self._draw_grid(generator), grid)
        pairs = zip((data, grid), self.dtypes, self.layouts, strict=True)
        return [laid_out(tensor.to(device, dtype), layout) for tensor, dtype, layout in pairs]

    def _as_grid(self, grid):
        """The grid that the call stands for, with its align_corners, coords and order."""
        if self.function == "warp":
            return oracle.flow_to_pixels(grid, self.order), True, "pixel", self.order
        if self.function == "affine_sample":
            grid = oracle.affine_grid(grid, self.points, self.align_corners)
            return grid, self.align_corners, "normalized", "xy"
        return grid, self.align_corners, self.coords, self.order

    def _draw_grid(self, generator):
        rank, batch = len(self.sizes), self.batches[1]
        shape = {"warp": (rank, *self.sizes), "affine_sample": (rank, rank + 1)}
        grid = torch.randn(
            batch, *shape.get(self.function, (*self.points, rank)), generator=generator
        )
        if self.function == "warp":
            grid = grid * 2
        elif self.function == "affine_sample":
            grid = grid * 0.4 + torch.eye(rank, rank + 1)
        else:
            grid = grid * torch.where(torch.rand(grid.shape, generator=generator) < 0.1, 3, 0.7)
            if self.coords == "pixel":
                lengths = torch.tensor(self.sizes[::-1] if self.order == "xy" else self.sizes)
                grid = (grid + 1) * lengths / 2
        return grid.to(self.dtypes[1])

    def _on_a_kink(self, grid):
        pixels, align_corners, coords, order = self._as_grid(grid)
        moves = torch.tensor(True)
        if coords == "normalized":
            sizes = self.sizes if order == "xy" else self.sizes[::-1]
            pixels = oracle.to_pixels(pixels, sizes, align_corners)
            moves = torch.tensor(sizes[::-1]) > align_corners
        near = ((2 * pixels - (2 * pixels).round()).abs() < 1e-4) & moves
        if self.function == "affine_sample":
            return near.flatten(1, -2).any(1)[..., None]
        return near.movedim(-1, 1) if self.function == "warp" else near


def laid_out(tensor, layout):
    """The same values with other strides."""
    if layout == "channels_last":
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "reversed":
        axes = tuple(reversed(range(tensor.dim())))
        return tensor.permute(axes).contiguous().permute(axes)
    if layout == "sliced":
        gaps = torch.nan if tensor.is_floating_point() else 77
        wider = tensor.new_full([2 * length + 1 for length in tensor.shape], gaps)
        return wider[(slice(1, None, 2),) * tensor.dim()].copy_(tensor)
    return tensor


def with_gradients(function, data, grid, weights):
    """The result, and the gradients of its sum under `weights(result)`."""
    data, grid = data.detach().requires_grad_(), grid.detach().requires_grad_()
    result = function(data, grid)
    return result.detach(), *torch.autograd.grad(result, (data, grid), weights(result))


def check_against(ours, expected, tensors, device, differentiable=True, redrawn=None):
    """As `check`, for any function of float tensors, and an independent form of it.

    A gradient may have too few entries to show the float32 peer's error in one run. For the tensor
    at the place `redrawn`, that error is taken over four draws of the result's gradient.
    """

    def results(function, operands, seed=1):
        operands = [each.detach().requires_grad_(differentiable) for each in operands]
        result = function(*operands)
        drawn = torch.randn(result.shape, generator=torch.Generator().manual_seed(seed))
        weights = drawn.to(tensors[0].dtype).to(result)
        gradients = torch.autograd.grad(result, operands, weights) if differentiable else ()
        return [result.detach(), *gradients]

    def exact_and_peer(seed=1):
        types = torch.float64, torch.float32
        return (results(expected, [x.to(dtype) for x in tensors], seed) for dtype in types)

    found, (exact, peer) = results(ours, [each.to(device) for each in tensors]), exact_and_peer()
    if differentiable and redrawn is not None:
        place = 1 + redrawn
        errors = [low[place] - high[place] for high, low in map(exact_and_peer, (2, 3, 4))]
        peer[place] = torch.stack([peer[place], *(exact[place] + each for each in errors)])
    assert [each.dtype for each in found] == [x.dtype for x in (tensors[0], *tensors)][: len(found)]
    in_float64 = all(each.dtype == torch.float64 for each in tensors)
    for position, each in enumerate(zip(found, exact, peer, strict=True)):
        assert_as_accurate(*each, in_float64, f"gradient {position - 1}" if position else "result")


def check(case, device):
    """Values and both gradients are as close to torch in float64 as torch in float32 is."""
    data, grid = case.tensors(device)

    def weights(result):
        drawn = torch.randn(result.shape, generator=torch.Generator().manual_seed(case.seed + 1))
        return laid_out(drawn.to(case.dtypes[0]).to(result), case.layouts[0])

    ours = with_gradients(case.ours, data, grid, weights)
    exact, peer = (
        with_gradients(case.expected, data.to("cpu", dtype), grid.to("cpu", dtype), weights)
        for dtype in (torch.float64, torch.float32)
    )
    assert [each.dtype for each in ours] == [data.dtype, data.dtype, grid.dtype]
    in_float64 = case.dtypes == (torch.float64, torch.float64)
    for name, *results in zip(("result", "data", "grid"), ours, exact, peer, strict=True):
        assert_as_accurate(*results, in_float64, name)


def assert_as_accurate(ours, exact, peer, in_float64=False, name=""):
    """The error is at most twice the float32 peer's, or 8 ulps, plus the result's own rounding."""
    assert ours.shape == exact.shape, name
    if not exact.numel():
        return
    ulp = torch.finfo(torch.float32).eps * exact.abs().max().clamp(min=1)
    allowed = torch.maximum(2 * (peer - exact).abs().max(), 8 * ulp)
    if in_float64:  # the same number of its own ulps, and as many again for the oracle's rounding
        allowed = 2 * allowed * torch.finfo(torch.float64).eps / torch.finfo(torch.float32).eps
    allowed = allowed + torch.finfo(ours.dtype).eps / 2 * exact.abs()
    error = (ours.to("cpu", torch.float64) - exact).abs()
    assert (error <= allowed).all(), (
        f"{name}: off by {error.max():.3g}, allowed {allowed.max():.3g}"
    )


def _torch_cases():
    """Every option that torch has, in both of its types."""
    options = itertools.product((2, 3), MODES, oracle.TORCH_PADDINGS, (False, True))
    for number, (rank, mode, padding, align_corners) in enumerate(options):
        dtype = (torch.float32, torch.float64)[number // 2 % 2 != align_corners]
        shapes = ((4, 5, 7)[-rank:], (2, 3, 7)[-rank:])
        yield Case("grid_sample", *shapes, mode, padding, align_corners, dtypes=(dtype, dtype))


def _wider_cases():
    """Each function, rank and mode, three times over, with the other options drawn by lot."""
    lot = random.Random(0)
    paddings = itertools.cycle((*PADDINGS, "per axis", "per axis"))
    for function, rank, mode, _ in itertools.product(FUNCTIONS, (1, 2, 3), MODES, range(3)):
        padding = next(paddings)
        dtype = lot.choice((*FLOATS, torch.float32))
        point_axes = rank if function == "affine_sample" else lot.choice((1, 2, 2, 3, 4))
        yield Case(
            function,
            sizes=tuple(lot.choices((1, 2, 3, 5, 6, 9), k=rank)),
            points=tuple(lot.choices((2, 3, 4) if point_axes > 2 else (3, 5, 18), k=point_axes)),
            mode=mode,
            padding_mode=tuple(lot.choices(PADDINGS, k=rank)) if padding == "per axis" else padding,
            align_corners=lot.random() < 0.5,
            coords=lot.choice(("normalized", "pixel")),
            order=lot.choice(("xy", "ij")),
            channels=lot.choice((1, 2, 3, 8, 19)),
            batches=lot.choice(((2, 2), (1, 1), (3, 3), (1, 3), (3, 1))),
            dtypes=(dtype, lot.choice((dtype, dtype, *FLOATS))),
            layouts=tuple(lot.choices(LAYOUTS, k=2)),
        )


CASES = [
    Case(**vars(case) | {"seed": seed})
    for seed, case in enumerate(itertools.chain(_torch_cases(), _wider_cases()))
]
PAIRWISE = quick.covering(CASES, lambda case: case.options)
