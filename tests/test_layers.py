"""The folders are the layers: imports run one way, between folders and between modules."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import torch_ext
from torch_ext.dispatch.kernel import KERNELS

ROOT = Path(__file__).parent.parent
# In each folder, a part imports only from those before it.
LAYERS = {
    "": ["torch_ext", "onnx_export"],
    "torch_ext": [
        "call",
        "kernels",
        "stock",
        "dispatch",
        "operations",
        "functional",
        "flow",
        "recipes",
        "ndimage",
        "patching",
        "nn",
        "__main__",
    ],
    "torch_ext.kernels": ["backend", "reference", "fallback", "cpu", "cuda"],
    "onnx_export": [
        "library",
        "report",
        "model",
        "runtime",
        "checker",
        "rewrite",
        "exporter",
        "cli",
        "__main__",
    ],
}


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


FILES = {name_of(path): path for package in LAYERS[""] for path in (ROOT / package).rglob("*.py")}


def imports_in(source):
    """The modules of ours that `source` imports, anywhere, even inside a function."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "write imports in full"
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {member if member in FILES else node.module for member in members}
    return found & FILES.keys()


IMPORTS = {name: imports_in(path.read_text("utf-8")) for name, path in FILES.items()}


def part_of(folder, module):
    prefix = folder and f"{folder}."
    return module.removeprefix(prefix).split(".")[0] if module.startswith(prefix) else None


def upward(folder, imports):
    """The imports within `folder` that reach a later layer, or the package above all its layers."""
    place = {part: position for position, part in enumerate(LAYERS[folder])}
    return [
        (module, imported)
        for module, all_imported in imports.items()
        if (own := part_of(folder, module))
        for imported in all_imported
        if imported == folder or place.get(part_of(folder, imported), -1) > place[own]
    ]


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_run_one_way(folder):
    assert {part_of(folder, module) for module in FILES} - {None} == set(LAYERS[folder])
    assert upward(folder, IMPORTS) == []


def test_an_import_from_a_later_layer_is_caught():
    source = "def late():\n    from torch_ext.dispatch import eager"
    found = upward("torch_ext", {"torch_ext.call.spec": imports_in(source)})
    assert found == [("torch_ext.call.spec", "torch_ext.dispatch.eager")]


def test_dispatch_names_no_kernel():
    names = {each.name for each in KERNELS} | set(torch_ext.__all__)
    names -= {"backends", "use_backend", "nn"}
    for path in (ROOT / "torch_ext/dispatch").glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        words = {
            getattr(x, field, None) for x in nodes for field in ("id", "attr", "name", "value")
        }
        assert not names & {x.removeprefix("plan_") for x in words if isinstance(x, str)}, path


def test_no_modules_import_each_other():
    TopologicalSorter(IMPORTS).prepare()  # raises, and names the cycle


@pytest.mark.parametrize("package", LAYERS[""])
def test_the_tests_mirror_the_source(package):
    def folders(root):
        return {path.parent.relative_to(root) for path in root.rglob("*.py")}

    assert folders(ROOT / "tests" / package) <= folders(ROOT / package)
