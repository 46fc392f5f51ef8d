import copy
import io
import math
import pickle
from collections import OrderedDict
from pathlib import Path

import pytest
import safetensors.torch
import torch

from tests.torch_ext.nn.models import KINDS, SIZES, Everything, build, inputs, perturb, train
from torch_ext import nn

VERSION_1 = Path(__file__).with_name("checkpoint-v1.safetensors")


def through_torch_save(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def through_safetensors(state):
    return safetensors.torch.load(safetensors.torch.save(state))


def assert_same_output(first, second):
    arguments = inputs("GridSample", SIZES[2])
    assert torch.equal(first(*arguments), second(*arguments))


def test_the_state_is_named_tensors_in_a_stable_order():
    state = Everything().state_dict()
    assert isinstance(state, OrderedDict)
    assert [(name, tuple(tensor.shape)) for name, tensor in state.items()] == [
        ("transformer._extra_state", (25,)),
        ("transformer.localization.linear.weight", (4, 2)),
        ("transformer.localization.linear.bias", (4,)),
        ("transformer.head.weight", (6, 4)),
        ("transformer.head.bias", (6,)),
        ("field.displacement", (1, 2, 3, 4)),
        ("field._extra_state", (25,)),
        ("features.weight", (4, 5, 3)),
        ("features._extra_state", (25,)),
        ("sample._extra_state", (25,)),
        ("warp._extra_state", (25,)),
    ]


def test_the_options_are_stored_as_documented():
    layer = nn.GridSample("nearest", ("circular", "constant"), True, order="ij", fill=-1.5)
    fill = [0xB, 0xF, 0xF, 8, *[0] * 12]
    entry = layer.state_dict()["_extra_state"]
    assert entry.dtype == torch.float32
    assert entry.tolist() == [1, 2, 4, 5, 0, 2, 1, 2, 0, *fill]


def test_a_checkpoint_of_version_1_loads_and_means_what_it_did():
    """Its "output" was computed from its weights with F.affine_grid and F.grid_sample."""
    saved = safetensors.torch.load_file(VERSION_1)
    image, grid, output = (saved.pop(f"example.{name}") for name in ("image", "grid", "output"))
    model = Everything()
    model.load_state_dict(saved)
    torch.testing.assert_close(model(image, grid), output, atol=1e-4, rtol=0)


@pytest.mark.parametrize("carry", [through_torch_save, through_safetensors])
def test_the_state_round_trips(carry):
    trained, fresh = perturb(Everything()), Everything()
    fresh.load_state_dict(carry(trained.state_dict()))
    assert_same_output(trained, fresh)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_equal_and_separate(duplicate):
    model = perturb(Everything())
    twin = duplicate(model)
    assert repr(twin) == repr(model)
    assert_same_output(model, twin)
    assert twin.field.displacement.data_ptr() != model.field.displacement.data_ptr()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_casting_the_module_or_its_state_keeps_the_options(dtype):
    cast_state = {name: each.to(dtype) for name, each in Everything().state_dict().items()}
    for state in (Everything().to(dtype).state_dict(), cast_state):
        Everything().load_state_dict(state)
        other = Everything()
        other.sample.fill = -1.5000001
        with pytest.raises(RuntimeError, match=r"fill=-1\.5,"):
            other.load_state_dict(state)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("decay", [0.9, 0.997, 0.9999])
def test_an_average_of_states_keeps_the_options(dtype, decay):
    layer = build("DeformationField", 2, steps=15, padding_mode="constant", fill=math.pi)
    entry = layer.state_dict()["_extra_state"].to(dtype)
    average = entry.clone()
    for _ in range(2000):
        average.copy_(decay * average + (1 - decay) * entry)
    layer.load_state_dict({**layer.state_dict(), "_extra_state": average})
    assert torch.equal(average.round(), entry)


def test_torchs_averaged_model_works():
    model = perturb(Everything())
    average = torch.optim.swa_utils.AveragedModel(model, use_buffers=True)
    for _ in range(2):
        average.update_parameters(model)
    fresh = Everything()
    fresh.load_state_dict(average.module.state_dict())
    assert_same_output(model, fresh)


def test_a_meta_model_takes_a_checkpoint_by_assignment():
    trained = perturb(Everything())
    state = trained.state_dict()
    with torch.device("meta"):
        model = Everything()
        model.load_state_dict({name: each.to("meta") for name, each in state.items()})
        model.load_state_dict(state, assign=True)
    assert_same_output(trained, model)


def test_a_resumed_run_continues_bit_for_bit():
    def start():
        model = perturb(Everything())
        return model, torch.optim.Adam(model.parameters(), 1e-2)

    model, optimizer = start()
    train(model, optimizer, 2)
    saved = through_torch_save([model.state_dict(), optimizer.state_dict()])
    train(model, optimizer, 2)

    resumed = start()
    for part, state in zip(resumed, saved, strict=True):
        part.load_state_dict(state)
    train(*resumed, 2)
    torch.testing.assert_close(resumed[0].state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("kind", "name", "saved", "built"),
    [
        ("GridSample", "align_corners", True, False),
        ("GridSample", "coords", "pixel", "normalized"),
        ("Warp", "order", "ij", "xy"),
        ("Warp", "fill", math.nan, 0.1),
        ("SpatialTransformer", "mode", "bicubic", "nearest"),
        ("FeatureGrid", "padding_mode", ("circular", "border"), "circular"),
        ("DeformationField", "steps", 7, 0),
    ],
)
def test_other_options_are_an_error_that_names_both(kind, name, saved, built, strict):
    trained, model = (
        torch.nn.Sequential(build(kind, 2, **{"padding_mode": "border", name: value}))
        for value in (saved, built)
    )
    with pytest.raises(RuntimeError) as error:
        model.load_state_dict(trained.state_dict(), strict=strict)
    assert f"0._extra_state: the checkpoint was saved with {name}={saved!r}," in str(error.value)
    assert f"this {kind} has {name}={built!r}." in str(error.value)


def test_a_refused_checkpoint_leaves_the_grid_alone():
    layer = build("FeatureGrid", 2)
    before = layer.weight.clone()
    with pytest.raises(RuntimeError):
        layer.load_state_dict(build("FeatureGrid", 2, align_corners=True).state_dict())
    assert torch.equal(layer.weight, before)


@pytest.mark.parametrize(
    ("saved", "built"),
    [
        ({"mode": "trilinear"}, {}),
        ({"align_corners": False}, {"align_corners": None}),
        ({"padding_mode": ("border", "border")}, {"padding_mode": "border"}),
        ({"padding_mode": "constant", "fill": -0.0}, {"fill": 0}),
        (
            {"padding_mode": "border", "fill": -math.nan},
            {"padding_mode": "border", "fill": math.nan},
        ),
    ],
)
def test_other_spellings_of_the_same_options_load(saved, built):
    result = nn.GridSample(**built).load_state_dict(nn.GridSample(**saved).state_dict())
    assert result == ([], [])


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_from_before_the_layer_loads_strictly(kind):
    trained, model = (
        perturb(torch.nn.Sequential(torch.nn.Linear(2, 2), build(kind, 2)), seed) for seed in (0, 1)
    )
    weights = dict(trained.named_parameters())
    assert model.load_state_dict(weights, strict=True) == ([], [])
    torch.testing.assert_close(dict(model.named_parameters()), weights)


def test_missing_weights_are_still_missing():
    with pytest.raises(RuntimeError, match=r'Missing key\(s\) in state_dict: "weight"\. '):
        build("FeatureGrid", 2).load_state_dict({})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda entry: torch.cat([entry + 2, entry]), "format 3.*Upgrade"),
        (lambda entry: entry * 0, "damaged"),
        (lambda entry: entry * math.nan, "damaged"),
        (lambda entry: entry[:-1], "damaged"),
        (lambda entry: entry.repeat(2), "damaged"),
        (lambda entry: entry[0], "damaged"),
        (lambda entry: entry.index_fill(0, torch.tensor(1), 9), "damaged"),
        (lambda entry: {"mode": "nearest"}, "damaged"),
    ],
)
def test_an_unreadable_entry_is_a_clear_error(damage, message):
    layer = nn.Warp()
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict({"_extra_state": damage(layer.get_extra_state())})


def test_format_2_holds_a_basis_and_a_fill_per_channel():
    def field(**options):
        return nn.DeformationField((2, 2), mode="label", padding_mode="constant", **options)

    one, two = [3, 0xF, 0xF, *[0] * 13], [4, *[0] * 15]
    entry = field(basis="bspline", fill=[1, 2]).state_dict()["_extra_state"]
    assert entry.tolist() == [2, 5, 5, 0, 0, 0, 0, 1, 0, 1, *one, *two]
    assert field(fill=[1, 1]).state_dict()["_extra_state"].tolist() == [
        1,
        5,
        5,
        0,
        0,
        0,
        0,
        1,
        0,
        *one,
    ]

    state = through_safetensors(field(basis="bspline", fill=[1, 2]).state_dict())
    field(basis="bspline", fill=(1.0, 2.0)).load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"saved with basis='bspline', fill=\(1.0, 2.0\)"):
        field(fill=1).load_state_dict(state)
