"""Marks for tests of what only some versions of torch have."""

import pytest
import torch

torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "trace"), reason="this torch no longer has torch.jit.trace or .script"
)
