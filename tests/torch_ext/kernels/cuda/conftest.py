import pytest

pytest.importorskip("triton")

from tests.support.ptx import card, stand_in
from torch_ext.kernels.cuda.launch import INTERPRETED


@pytest.fixture(scope="session")
def on_card(tmp_path_factory):
    """`on_card(capability, function, *arguments)` calls it in a process with an emulated GPU."""
    if not INTERPRETED or stand_in.has_real_driver():
        pytest.skip("this process has a GPU, and the stand-in driver is for those without")
    cache, processes = tmp_path_factory.mktemp("triton"), {}

    def call(capability, function, *arguments):
        if capability not in processes:
            processes[capability] = card.start(capability, cache)
        return processes[capability].submit(function, *arguments).result()

    yield call
    for process in processes.values():
        process.shutdown()
