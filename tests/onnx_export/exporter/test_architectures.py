"""Real architectures export unchanged, or are refused for a line of their own."""

import importlib.util
import re
from pathlib import Path

import pytest

from scripts.benchmarks.export.architectures import attempt
from scripts.benchmarks.export.models import REFUSED, TRANSFORMERS
from torch_ext.patching.transformers import ROUTES


def test_every_model_whose_attention_is_routed_is_listed():
    if not (package := importlib.util.find_spec("transformers")):
        pytest.skip("needs transformers")
    names = "|".join(route.name.partition(".")[0] for route in ROUTES)
    definition = re.compile(rf"\n(?:class|def) (?:{names})\(".encode())
    files = Path(package.origin).parent.glob("models/*/modeling_*.py")
    assert {x.parent.name for x in files if definition.search(x.read_bytes())} == set(TRANSFORMERS)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TRANSFORMERS, "torchvision_raft"])
def test_an_architecture_exports_at_fixed_sizes(tmp_path, name):
    pytest.importorskip("transformers" if name in TRANSFORMERS else "torchvision")
    outcome = attempt(name, tmp_path / "m.onnx", dynamic=[])
    if name in REFUSED:
        assert outcome.is_refused_for(REFUSED[name]), outcome
    else:
        assert outcome.is_sound and outcome.samplers, outcome
