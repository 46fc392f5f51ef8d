"""Small instances of every layer, with inputs, and one model that holds them all."""

import torch

from torch_ext import nn

SIZES = {2: (7, 9), 3: (5, 6, 7)}
OTHER_SIZES = {2: (12, 5), 3: (8, 4, 6)}
KINDS = ("GridSample", "Warp", "SpatialTransformer", "DeformationField", "FeatureGrid")


class Pooled(torch.nn.Module):
    """A localization network for any rank and size."""

    def __init__(self, **factory):
        super().__init__()
        self.linear = torch.nn.Linear(2, 4, **factory)

    def forward(self, image):
        return self.linear(image.flatten(2).mean(2)).tanh()


def build(kind, rank, **options):
    factory = {name: options[name] for name in ("device", "dtype") if name in options}
    arguments = {
        "SpatialTransformer": lambda: (Pooled(**factory), 4, rank),
        "DeformationField": lambda: ((3, 4, 2)[:rank],),
        "FeatureGrid": lambda: (3, (4, 5, 3)[:rank]),
    }.get(kind, tuple)()
    if kind == "DeformationField":
        options.setdefault("steps", 2)
    return getattr(nn, kind)(*arguments, **options)


def perturb(module, seed=0):
    """Move off the identity, as training would."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return module


def inputs(kind, size, batch=3, dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    image = torch.randn(batch, 2, *size, generator=generator).to(dtype)
    grid = (torch.rand(batch, *size, len(size), generator=generator) * 2.4 - 1.2).to(dtype)
    return {
        "GridSample": (image, grid),
        "Warp": (image, 2 * grid.movedim(-1, 1).contiguous()),
        "FeatureGrid": (grid,),
    }.get(kind, (image,))


class Everything(torch.nn.Module):
    """`tests/torch_ext/nn/checkpoint-v1.safetensors` is a state of this model: do not change it."""

    def __init__(self):
        super().__init__()
        self.transformer = build("SpatialTransformer", 2, align_corners=True)
        self.field = build("DeformationField", 2, steps=3, padding_mode="border", order="ij")
        self.features = build("FeatureGrid", 2, mode="bicubic")
        self.sample = nn.GridSample(padding_mode=("circular", "constant"), fill=-1.5)
        self.warp = nn.Warp("nearest", "reflection")

    def forward(self, image, grid):
        image = self.sample(self.field(self.transformer(image)), grid)
        return self.warp(image, grid.movedim(-1, 1)) + self.features(grid).sum(-1)[:, None]


def train(model, optimizer, steps, batch=slice(None)):
    image, grid = inputs("GridSample", SIZES[2], batch=4)
    for _ in range(steps):
        optimizer.zero_grad()
        model(image[batch], grid[batch]).square().mean().backward()
        optimizer.step()
