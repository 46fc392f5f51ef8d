import pytest
import torch

pytest.importorskip("triton")

from tests.support.ptx import card, stand_in


@pytest.fixture(scope="session")
def on_card(tmp_path_factory):
    """`on_card(capability, function, *arguments)` calls it in a process with an emulated GPU."""
    if torch.cuda.is_available() or stand_in.has_real_driver():
        pytest.skip("the stand-in driver cannot be loaded beside the real one")
    cache, processes = tmp_path_factory.mktemp("triton"), {}

    def call(capability, function, *arguments):
        if capability not in processes:
            processes[capability] = card.start(capability, cache)
        return processes[capability].submit(function, *arguments).result()

    yield call
    for process in processes.values():
        process.shutdown()
