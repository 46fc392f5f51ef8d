"""gridwarp's sampler: `F.grid_sample` made faster, wider and differentiable to any order."""

from torch_ext import nn
from torch_ext.eager import GridSampleFunction
from torch_ext.functional import affine_sample, grid_sample, splat, warp
from torch_ext.kernels.choice import backends, use_backend
from torch_ext.patching import patch
from torch_ext.spec import GridSampleMode

__all__ = [
    "GridSampleFunction",
    "GridSampleMode",
    "affine_sample",
    "backends",
    "grid_sample",
    "nn",
    "patch",
    "splat",
    "use_backend",
    "warp",
]
