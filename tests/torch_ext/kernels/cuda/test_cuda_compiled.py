"""What Triton and ptxas make of the kernels, and what a launch hands to the driver."""

import re
import struct

import pytest
import torch

from tests.support import quick
from tests.support.ptx import card, stand_in
from tests.support.ptx.variants import HUNGRIEST, Variant

VECTORS = Variant(channels=64, layout="channels-last")


def _run(variant, name, *sizes):
    card.records.clear()
    variant.run(name, *sizes)
    return [record.launch for record in card.records]


@pytest.fixture
def launches(on_card):
    """`launches(capability, variant, pass, size, batch)` is what reaches the driver."""
    return lambda capability, *call: on_card(capability, _run, *call)


def instructions(launch, pattern):
    return re.findall(rf"\s({pattern}\S*)", stand_in.dump(launch.cubin, "-sass"))


@pytest.mark.parametrize(
    ("capability", "variant", "name"),
    [
        (80, HUNGRIEST[0], "backward"),
        (90, HUNGRIEST[-1], "backward"),
        (80, Variant(3, padding="reflection", source="flow", dtype=torch.float16), "pull"),
        (80, Variant(mode="nearest", dtype=torch.bool, padding="circular"), "pull"),
        (90, Variant(1, "cubic", "border", derivative=1), "deterministic"),
    ],
    ids=str,
)
@quick.only_if(lambda variant, **_: variant != HUNGRIEST[0])
def test_no_registers_spill(capability, variant, name, launches):
    stacks = [stand_in.resources(each.cubin)[1] for each in launches(capability, variant, name)]
    assert set(stacks) == {0}


def test_points_in_the_lanes_need_no_shared_memory_or_division(launches):
    for name, loads in (("pull", 2 + 3 * 4), ("backward", 2 + 3 * 5)):
        (launch,) = launches(90, Variant(), name)
        assert len(instructions(launch, "LDG")) == loads
        assert not instructions(launch, "(?:STS|BAR|MUFU|CALL)")


def test_channels_in_the_lanes_move_16_bytes_at_once(launches):
    (pull,) = launches(90, VECTORS, "pull")
    assert len(instructions(pull, r"(?:LDG|STG)\.E\.128")) == 4 + 1
    (push,) = launches(90, VECTORS, "push")
    assert ["F32x4" in each for each in instructions(push, "RED")] == [True] * 4


def test_contiguous_samples_of_a_repacked_image_are_transposed(launches):
    """Threads that load along the channels must trade values to load along the points."""
    push, copy = launches(90, Variant(channels=32, layout="scattered"), "push")
    assert instructions(push, "STS") and instructions(copy, "STS")


def test_an_unaligned_image_is_copied_for_the_vectors(launches):
    (launch,) = launches(90, VECTORS._replace(offset=1), "pull")
    assert launch.parameters[0] % 16 == 0
    (launch,) = launches(90, Variant(layout="channels-last", offset=1), "pull")
    assert launch.parameters[0] % 16 == 4  # with no vectors, it is read where it lies


@pytest.mark.parametrize("variant", [Variant(), VECTORS], ids=str)
def test_a_new_size_does_not_compile(variant, launches):
    sizes = [(64, 2), (2, 1), (17, 16), (1000, 3), (5, 70_000)]
    assert len({launches(90, variant, "pull", *each)[0].cubin for each in sizes}) == 1


def test_a_launch_has_the_stream_and_a_thread_for_each_point(launches):
    (launch,) = launches(90, Variant(), "pull", 100, 3)
    assert (launch.stream, launch.threads) == (stand_in.STREAM, 128)
    assert launch.programs == (235, 1, 1)


def test_a_backward_of_few_points_and_many_channels_fills_the_card(launches):
    (launch,) = launches(90, Variant(channels=256), "backward", 32, 1)
    assert launch.programs == (8, 32, 1)


def test_wide_fills_arrive_exactly(launches):
    row = Variant(rank=1, channels=1)
    (launch,) = launches(90, row._replace(dtype=torch.float64, fill=0.1), "pull")
    assert struct.unpack("<Q", struct.pack("<d", 0.1))[0] in launch.parameters
    label = 2**63 - 3
    (launch,) = launches(90, row._replace(mode="nearest", dtype=torch.int64, fill=label), "pull")
    assert label in launch.parameters
