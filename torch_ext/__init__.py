"""gridwarp's sampler: `F.grid_sample` made faster, wider and differentiable to any order."""

import sys

from torch_ext import flow, ndimage, nn
from torch_ext.call.spec import GridSampleMode
from torch_ext.dispatch import eager as _eager
from torch_ext.dispatch.choice import backends, use_backend
from torch_ext.functional import (
    GridSampleFunction,
    affine_sample,
    correlate,
    deformable_attention,
    grid_sample,
    resample,
    splat,
    spline_coefficients,
    warp,
)
from torch_ext.patching import patch
from torch_ext.recipes.deform_conv import deform_conv
from torch_ext.recipes.forward_warp import forward_warp
from torch_ext.recipes.roi_align import roi_align

# Users' pickles name these two classes by the modules that held them in earlier releases, and
# torch's `safe_globals` compares that name with `__module__`.
sys.modules["torch_ext.eager"] = _eager
sys.modules["torch_ext.spec"] = sys.modules[GridSampleMode.__module__]
vars(_eager)["GridSampleFunction"] = GridSampleFunction
GridSampleFunction.__module__ = _eager.__name__
GridSampleMode.__module__ = "torch_ext.spec"

__all__ = [
    "GridSampleFunction",
    "GridSampleMode",
    "affine_sample",
    "backends",
    "correlate",
    "deform_conv",
    "deformable_attention",
    "flow",
    "forward_warp",
    "grid_sample",
    "ndimage",
    "nn",
    "patch",
    "resample",
    "roi_align",
    "splat",
    "spline_coefficients",
    "use_backend",
    "warp",
]
