import gc
import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # read when the kernels are first imported


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        for item in items:
            rules = (mark.args[0] for mark in item.iter_markers("quick_only_if"))
            if "slow" in item.keywords or not all(rule(**item.callspec.params) for rule in rules):
                item.add_marker(pytest.mark.skip(reason="runs with --slow"))


def pytest_collection_finish():
    # Looking through torch's million objects again and again would take a tenth of the time.
    gc.freeze()
    gc.set_threshold(50_000)
