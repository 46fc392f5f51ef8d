"""Libraries of custom ops. Ours stands for anyone's: onnxruntime has no 1-D GridSample."""

import shutil

import numpy as np
import onnx
import pytest

from onnx_export import check, get_library_path, repair, value_infos
from onnx_export.cli import main
from tests.support.onnx_models import RELU, kinds, model


def custom(channels=3):
    return model(f"""g (float[N, 3, 9] x, float[N, 4, 1] at) => (float[N, {channels}, 4] y) {{
        a = GridSample<padding_mode = "border", align_corners = 1>(x, at)  y = Neg(a) }}""")


def negated_interpolation(x, at):
    nodes = np.linspace(-1, 1, 9)
    return -np.array(
        [[np.interp(p[:, 0], nodes, row) for row in rows] for rows, p in zip(x, at, strict=True)]
    )


def test_an_unknown_op_names_the_option():
    (error,) = check(model(RELU.replace("Relu", "local.Swish"))).errors
    assert error.kind == "runtime-refused"
    assert "local::Swish" in error.fix and "--custom-ops" in error.fix


def test_with_its_library_it_is_checked_like_any_other():
    report = check(custom(), custom_ops=[get_library_path()], reference=negated_interpolation)
    assert report.ok and not kinds(report, "warning")
    assert report.values["a"].observed.shape == (None, 3, 4)
    assert not check(custom()).ok  # the next check does not inherit the library


def test_repair_takes_it_too():
    repaired = repair(custom(channels=5), custom_ops=get_library_path())
    assert value_infos(repaired)["y"].shape == ("N", 3, 4)


def test_the_command_finds_it_in_this_folder_and_never_overwrites_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(get_library_path(), "ops.so")
    onnx.save(custom(channels=5), "m.onnx")
    assert main(["repair", "m.onnx", "--custom-ops", "ops.so", "-o", "ops.so"]) == 2
    assert main(["repair", "m.onnx", "--custom-ops", "ops.so", "-o", "r.onnx"]) == 0
    assert main(["check", "r.onnx", "--custom-ops", "ops.so"]) == 0


def test_what_is_no_library_is_a_bad_argument(tmp_path):
    (tmp_path / "notes.so").write_text("text")
    with pytest.raises(ValueError, match=r"notes\.so, which onnxruntime cannot register"):
        check(model(RELU), custom_ops=[tmp_path / "notes.so"])
    with pytest.raises(FileNotFoundError):
        check(model(RELU), custom_ops=[tmp_path / "absent.so"])
    with pytest.raises(TypeError, match="custom_ops must be"):
        check(model(RELU), custom_ops=True)
