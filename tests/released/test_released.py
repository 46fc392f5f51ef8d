"""What each release stored still loads and gives its numbers, and its programs still run."""

import json
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch

import onnx_export
import torch_ext
from tests.released import record

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
# The first release had no fused calls, no ONNX domain and no second version of a layer's state.
each_later_release = pytest.mark.parametrize(
    "release", [each for each in RELEASES if each.name != "bd44803"], ids=lambda folder: folder.name
)


def assert_same_numbers(model, release, name):
    results = torch.load(release / "results.pt")
    torch.testing.assert_close(model(*results["inputs"]), results[name])


def run(model, with_library, image, grid):
    options = onnxruntime.SessionOptions()
    if with_library:
        options.register_custom_ops_library(onnx_export.get_library_path())
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = {"image": image.numpy(), "grid": grid.numpy()}
    return tuple(map(torch.from_numpy, session.run(None, feed)))


def surface(release, part):
    return json.loads((release / "surface.json").read_text())[part]


@each_release
def test_a_checkpoint(release):
    layers = record.build_layers()
    layers.load_state_dict(torch.load(release / "checkpoint.pt"))
    assert_same_numbers(record.Whole(layers), release, "whole")


@each_release
def test_a_pickled_model(release):
    layers = torch.load(release / "pickled.pt", weights_only=False)
    assert_same_numbers(record.Whole(layers), release, "whole")
    assert repr(layers) == repr(record.build_layers())
    torch.testing.assert_close(layers.state_dict(), torch.load(release / "checkpoint.pt"))


@each_release
def test_a_mode_among_saved_hyperparameters(release):
    with torch.serialization.safe_globals([torch_ext.GridSampleMode]):
        unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(release / "pickled.pt")
    assert not [name for name in unsafe if name.endswith("GridSampleMode")]


@pytest.mark.parametrize("name", ["program.pt2", "decomposed.pt2"])
@each_release
def test_a_saved_program(release, name):
    assert_same_numbers(torch.export.load(release / name).module(), release, "small")


@each_release
def test_an_exported_model(release):
    model = onnx.load(release / "exported.onnx")
    assert_same_numbers(lambda *inputs: run(model, False, *inputs)[0], release, "whole")
    assert onnx_export.check(model).ok
    stored = torch.load(release / "checkpoint.pt")
    state = onnx_export.read_state(model)
    for name in ("field.displacement", "features.weight", "transformer.head.bias"):
        assert torch.equal(torch.as_tensor(state[f"layers.{name}"]), stored[name])


@each_later_release
def test_layers_whose_state_is_of_version_2(release):
    stored, layers = torch.load(release / "further-checkpoint.pt"), record.build_further_layers()
    assert [x[0] for name, x in stored.items() if name.endswith("_extra_state")] == [2, 2]
    layers.load_state_dict(stored)
    pickled = torch.load(release / "further-pickled.pt", weights_only=False)
    for each in (layers, pickled):
        assert_same_numbers(partial(record.run_further_layers, each), release, "further")
        torch.testing.assert_close(each.state_dict(), stored)
    assert set(pickled.functions) <= set(layers.functions)
    assert pickled.stand_ins == layers.stand_ins


@each_later_release
def test_every_call_gives_its_numbers_directly_and_from_a_saved_program(release):
    assert_same_numbers(record.EveryCall(), release, "every call")
    for name in ("every-call-program.pt2", "every-call-decomposed.pt2"):
        assert_same_numbers(torch.export.load(release / name).module(), release, "every call")


@each_later_release
@pytest.mark.parametrize("with_library", [False, True])
def test_each_op_of_the_onnx_domain(release, with_library):
    model = onnx.load(release / "every-op.onnx")
    ops = {node.op_type[:-2] for node in model.graph.node if node.domain == "gridwarp"}
    assert ops == {"Pull", "Push", "Weigh", "Attend", "Correlate", "Prefilter"}
    for function in model.functions if with_library else ():  # so that no body gives the result
        del function.node[:]
        function.node.add(op_type="Identity", input=function.input[:1], output=function.output)
    assert_same_numbers(partial(run, model, with_library), release, "every op")


@each_release
def test_every_call_still_binds(release):
    today = record.signatures()
    for name, released in surface(release, "signatures").items():
        assert name in today
        if released is None:
            continue
        positional = [each for each in released if each[1] != "KEYWORD_ONLY"]
        assert today[name][: len(positional)] == positional, name
        assert [each for each in released if each not in today[name]] == [], name
        added = [each for each in today[name] if each not in released]
        assert all(default is not None for _, _, default in added), name


@each_release
def test_every_flag_remains(release):
    today = record.flags()
    for command, released in surface(release, "flags").items():
        assert set(released) <= set(today[command]), command


@each_release
def test_the_ops_keep_their_schemas(release):
    assert surface(release, "schemas").items() <= record.schemas().items()
