import os
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper

from onnx_export import ModelError, check, repair
from onnx_export.model.loading import load_model
from tests.support.onnx_models import RELU, WEIGHT, function, linear, model


@pytest.fixture
def external(tmp_path):
    (tmp_path / "in").mkdir()
    path = tmp_path / "in/model.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="weights", size_threshold=100)
    return path


def relocate(path, location):
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    path.write_bytes(proto.SerializeToString())


def refusal(source):
    with pytest.raises(ModelError) as caught:
        check(source)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_weights_reach_every_session_and_the_model_is_not_changed(tmp_path):
    proto = linear()
    onnx.save(proto, tmp_path / "model.onnx")
    for source in (proto, tmp_path / "model.onnx"):
        assert check(source, reference=lambda x: x @ WEIGHT).findings == []
    assert proto == linear()


def test_external_data_works_from_any_folder(external, monkeypatch):
    monkeypatch.chdir(external.parent.parent)
    assert check("in/model.onnx", reference=lambda x: x @ WEIGHT).findings == []
    assert repair("in/model.onnx") == linear()


def test_a_download_cache_of_links_works(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights"):
        (tmp_path / "snapshot" / name).symlink_to(external.with_name(name))
    assert load_model(tmp_path / "snapshot/model.onnx") == linear()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"hello, world\n", "not an ONNX model"),
        (b"\x08\x07", "no graph"),
        (linear().SerializeToString()[:3000], "truncated"),
    ],
    ids=["empty", "text", "header only", "half"],
)
def test_a_file_that_is_no_model(tmp_path, content, words):
    (tmp_path / "model.onnx").write_bytes(content)
    assert words in refusal(tmp_path / "model.onnx")


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path)
    with pytest.raises(FileNotFoundError):
        check(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match="path or an onnx"):
        check(b"bytes")


def test_external_data_that_is_cut_missing_or_unloaded(external):
    assert "pass the model's path" in refusal(onnx.load(external, load_external_data=False))
    os.truncate(external.with_name("weights"), 100)
    assert "truncated" in refusal(external)
    external.with_name("weights").unlink()
    assert "missing" in refusal(external)


def test_external_data_without_a_length_is_measured_by_its_shape(external):
    proto = onnx.load(external, load_external_data=False)
    del proto.graph.initializer[0].external_data[1:]
    external.write_bytes(proto.SerializeToString())
    assert load_model(external) == linear()
    os.truncate(external.with_name("weights"), WEIGHT.nbytes - 1)
    assert "truncated" in refusal(external)


@pytest.mark.parametrize("code", sorted(helper.get_all_tensor_dtypes() - {onnx.TensorProto.STRING}))
def test_data_of_every_type_loads_whole_and_not_a_byte_short(code):
    proto = model(RELU)
    array = np.ones(5, helper.tensor_dtype_to_np_dtype(code))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(array, "w"))
    assert load_model(proto) == proto
    proto.graph.initializer[0].raw_data = proto.graph.initializer[0].raw_data[:-1]
    with pytest.raises(ModelError, match="'w' is truncated"):
        load_model(proto)


def test_external_data_outside_the_folder(external, tmp_path):
    shutil.copy(external.with_name("weights"), tmp_path / "outside")
    external.with_name("link").symlink_to(tmp_path / "outside")
    for location in ("../outside", str(tmp_path / "outside"), "link"):
        relocate(external, location)
        assert "outside the model's folder" in refusal(external)


def calls(depth, body):
    text = "g (float[2] x) => (float[2] y) { y = local.F0(x) }"
    for level in range(depth):
        text += function(f"F{level} (p) => (q) {{ {body.replace('NEXT', f'local.F{level + 1}')} }}")
    return model(text + function(f"F{depth} (p) => (q) {{ q = Neg(p) }}"))


def nested(depth):
    body = "y0 = Neg(x)"
    for level in range(depth):
        other = f"e () => (float[2] z{level}) {{ z{level} = Abs(x) }}"
        inner = f"t () => (float[2] y{level}) {{ {body} }}"
        body = f"y{level + 1} = If(c) <then_branch = {inner}, else_branch = {other}>"
    return model(f"g (float[2] x, bool c) => (float[2] y{depth}) {{ {body} }}")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (model("g (float[2] x) => (float[2] y) { a = Add(x, y)  y = Neg(a) }"), "cycle"),
        (calls(1, "q = local.F0(p)"), "cycle"),
        (calls(40, "a = NEXT(p)  q = NEXT(a)"), "1,000,000 nodes"),
        (calls(70, "q = NEXT(p)"), "64 levels"),
        (nested(25), "24 levels"),
        (
            model(RELU.replace("float[N, 3] y", "seq(" * 30 + "float" + ")" * 30 + " y")),
            "24 levels",
        ),
        (model(RELU.replace("N, 3", "4000000000, 4000000000")), "2**40 elements"),
        (model(RELU.replace("N, 3", "100000, 100000")), "1 GiB"),
        (model(RELU.replace("N, 3", ", ".join("1" * 65))), "65 axes"),
    ],
    ids=["cycle", "recursion", "explosion", "calls", "graphs", "types", "size", "input", "rank"],
)
def test_limits(source, words):
    assert words in refusal(source)


def test_nesting_up_to_the_limit_is_checked():
    assert check(nested(24)).ok


def test_a_model_built_past_the_depth_that_protobuf_reads():
    deep = model(RELU)
    graph = deep.graph
    for _ in range(500):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.name = "bottom"
    assert "nested" in refusal(deep)


def test_a_name_that_is_not_text():
    data = model(RELU.replace("x", "NAME")).SerializeToString().replace(b"NAME", b"\xff\xfeME")
    assert "UTF-8" in refusal(onnx.ModelProto.FromString(data))


@pytest.mark.parametrize("name", ["model.onnx", "weights"])
def test_a_git_lfs_pointer_is_called_one(external, name):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 6400\n"
    external.with_name(name).write_text(pointer)
    with pytest.raises(ModelError, match=f"{name} is a Git LFS pointer"):
        check(external)


def test_a_path_that_is_not_utf8(external):
    folder = external.parent.rename(external.parent.with_name(os.fsdecode(b"caf\xe9")))
    assert check(folder / external.name).findings == []
