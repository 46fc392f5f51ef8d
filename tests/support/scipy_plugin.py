"""A pytest plugin that runs SciPy's own tests of interpolation on `torch_ext.ndimage`.

A test that needs what we refuse is skipped, and so is one of a function that we lack.
"""

import functools

import pytest
import scipy.ndimage

import torch_ext.ndimage

REFUSALS = "the spline orders", "real numbers", "axes at once"


def _standing_in(ours, theirs):
    @functools.wraps(theirs)
    def call(*arguments, **options):
        try:
            return ours(*arguments, **options)
        except ValueError as error:
            for reason in REFUSALS:
                if reason in str(error):
                    pytest.skip(f"refused: {reason}")
            raise

    return call


@pytest.fixture(autouse=True)
def our_functions(monkeypatch):
    for name in torch_ext.ndimage.__all__:
        ours, theirs = getattr(torch_ext.ndimage, name), getattr(scipy.ndimage, name)
        monkeypatch.setattr(scipy.ndimage, name, _standing_in(ours, theirs))
    monkeypatch.setattr(
        scipy.ndimage, "geometric_transform", lambda *_, **__: pytest.skip("lacking")
    )
