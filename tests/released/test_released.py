"""What each release stored still loads and gives its numbers, and its programs still run."""

import json
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch

import onnx_export
import torch_ext
from tests.released import record

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def assert_same_numbers(model, release, name):
    results = torch.load(release / "results.pt")
    torch.testing.assert_close(model(*results["inputs"]), results[name])


def surface(release, part):
    return json.loads((release / "surface.json").read_text())[part]


def test_a_checkpoint(release):
    layers = record.build_layers()
    layers.load_state_dict(torch.load(release / "checkpoint.pt"))
    assert_same_numbers(record.Whole(layers), release, "whole")


def test_a_pickled_model(release):
    layers = torch.load(release / "pickled.pt", weights_only=False)
    assert_same_numbers(record.Whole(layers), release, "whole")
    assert repr(layers) == repr(record.build_layers())
    torch.testing.assert_close(layers.state_dict(), torch.load(release / "checkpoint.pt"))


def test_a_mode_among_saved_hyperparameters(release):
    with torch.serialization.safe_globals([torch_ext.GridSampleMode]):
        unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(release / "pickled.pt")
    assert not [name for name in unsafe if name.endswith("GridSampleMode")]


@pytest.mark.parametrize("name", ["program.pt2", "decomposed.pt2"])
def test_a_saved_program(release, name):
    assert_same_numbers(torch.export.load(release / name).module(), release, "small")


def test_an_exported_model(release):
    def run(image, grid):
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return torch.from_numpy(
            session.run(None, {"image": image.numpy(), "grid": grid.numpy()})[0]
        )

    model = onnx.load(release / "exported.onnx")
    assert_same_numbers(run, release, "whole")
    assert onnx_export.check(model).ok
    stored = torch.load(release / "checkpoint.pt")
    state = onnx_export.read_state(model)
    for name in ("field.displacement", "features.weight", "transformer.head.bias"):
        assert torch.equal(torch.as_tensor(state[f"layers.{name}"]), stored[name])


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


def test_every_flag_remains(release):
    today = record.flags()
    for command, released in surface(release, "flags").items():
        assert set(released) <= set(today[command]), command


def test_the_ops_keep_their_schemas(release):
    assert surface(release, "schemas").items() <= record.schemas().items()
