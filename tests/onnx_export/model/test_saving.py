import os

import numpy as np
import onnx
import pytest
from onnx import helper

from onnx_export import check, repair
from onnx_export.model.saving import save_model
from tests.support.onnx_models import WEIGHT, linear, model


def test_saving_again_leaves_one_whole_model(tmp_path):
    path = tmp_path / "model.onnx"
    for scale in (1, 2, 3):
        proto = linear(scale * WEIGHT)
        save_model(proto, path, external_data=True)
        assert proto == linear(scale * WEIGHT)
        assert np.array_equal(
            onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0]), scale * WEIGHT
        )
        assert len(list(tmp_path.iterdir())) == 2
    save_model(linear(), path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("external_data", [False, True])
def test_a_failed_save_leaves_the_old_model_whole(tmp_path, monkeypatch, external_data):
    def full_disk(*_):
        raise OSError("no space left")

    save_model(linear(), tmp_path / "model.onnx", external_data=external_data)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(os, "replace", full_disk)
    with pytest.raises(OSError, match="no space"):
        save_model(linear(2 * WEIGHT), tmp_path / "model.onnx", external_data=external_data)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_a_model_past_two_gigabytes_is_saved_checked_and_repaired(tmp_path):
    big = model(
        "g (int64[N] i) => (float[N, 7] y) { a = Gather(u, i)  b = Gather(v, i)  y = Add(a, b) }"
    )
    for name in "uv":
        table = helper.make_tensor(name, onnx.TensorProto.FLOAT, [0], [])
        table.dims[:] = [280_000, 1024]
        big.graph.initializer.append(table)
        big.graph.initializer[-1].raw_data = bytes(4 * 280_000 * 1024)
    save_model(big, tmp_path / "big.onnx")
    del big
    assert [finding.kind for finding in check(tmp_path / "big.onnx").errors] == ["wrong-size"]
    assert check(repair(tmp_path / "big.onnx")).findings == []


def test_an_interrupt_just_after_the_save_leaves_the_new_model_whole(tmp_path, monkeypatch):
    def interrupted(*paths, replace=os.replace):
        replace(*paths)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save_model(linear(), tmp_path / "model.onnx", external_data=True)
    weight = onnx.load(tmp_path / "model.onnx").graph.initializer[0]
    assert weight.raw_data == WEIGHT.tobytes()
