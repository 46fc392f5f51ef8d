"""Layers built on the sampling functions. Their options travel in their `state_dict()`."""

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
