"""Layers built on the sampling functions.

`RandomWarp` augments data. The other five are parts of a model, for 1, 2 or 3 spatial axes. They
have `reset_parameters()`, compile with `fullgraph=True` and export with dynamic sizes. Their
options travel in their `state_dict()`, so loading weights under other options is an error. No layer
takes `nodata`.
"""

from torch_ext.nn.deformation_field import DeformationField
from torch_ext.nn.feature_grid import FeatureGrid
from torch_ext.nn.random_warp import RandomWarp
from torch_ext.nn.samplers import GridSample, Warp
from torch_ext.nn.spatial_transformer import SpatialTransformer

__all__ = [
    "DeformationField",
    "FeatureGrid",
    "GridSample",
    "RandomWarp",
    "SpatialTransformer",
    "Warp",
]
