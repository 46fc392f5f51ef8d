"""Chooses the parameters with which a test runs without `--slow`."""

import os
from itertools import combinations

import pytest


def only_if(is_quick):
    """A mark. `is_quick` takes the test's parameters by name."""
    return pytest.mark.quick_only_if.with_args(is_quick)


def in_the_interpreter_only_if(is_quick):
    """The same for Triton's interpreter alone, which takes a hundred times as long as a backend."""
    compiled = os.environ.get("TRITON_INTERPRET") != "1"
    return only_if(lambda backend, **others: backend != "cuda" or compiled or is_quick(**others))


def covering(items, options_of):
    """Few of the items, in which any two options meet that meet in any of them."""
    pairs = {item: set(combinations(enumerate(options_of(item)), 2)) for item in items}
    missing, chosen = set().union(*pairs.values()), []
    while missing:
        chosen.append(max(pairs, key=lambda item: len(pairs[item] & missing)))
        missing -= pairs[chosen[-1]]
    return chosen
