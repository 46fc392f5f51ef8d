"""Every public function and layer explains its arguments, and its examples show what they print."""

import doctest
import inspect
import re

import pytest
import torch

import onnx_export
import torch_ext

MODULES = (torch_ext, torch_ext.nn, torch_ext.flow, torch_ext.ndimage, onnx_export)
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
} | {module.__name__: module for module in MODULES}


def is_function_or_layer(thing):
    if inspect.isclass(thing):
        return issubclass(thing, torch.nn.Module)
    return callable(thing)


def docstrings(name, thing):
    """Its own and, for a class, those of the methods and properties that it defines."""
    yield name, thing.__doc__ or ""
    for member in vars(thing) if inspect.isclass(thing) else ():
        found = inspect.getattr_static(thing, member)
        if inspect.isroutine(found) or isinstance(found, property):
            yield f"{name}.{member}", found.__doc__ or ""


DOCSTRINGS = {key: text for each in PUBLIC.items() for key, text in docstrings(*each)}
EXPLAINED = [name for name, thing in PUBLIC.items() if is_function_or_layer(thing)]


def unexplained(thing):
    """The parameters with no entry under `Args:`. One entry may name several, as in `a, b:`."""
    section = re.search(r"^Args:\n((?: .*\n|\n)*)", inspect.cleandoc(thing.__doc__) + "\n", re.M)
    heads = re.findall(r"^ {4}([*\w][*\w, ]*):", section[1] if section else "", re.M)
    named = set(re.findall(r"\w+", " ".join(heads)))
    return [name for name in inspect.signature(thing).parameters if name not in named]


def failures(name, text):
    """What doctest says about the examples in `text`, which start with no names defined."""
    examples = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, None, 0)
    runner, said = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    runner.run(examples, out=said.append)
    return "".join(said)


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if ">>>" in text])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if said := failures(name, DOCSTRINGS[name]):
        pytest.fail(said, pytrace=False)


@pytest.mark.parametrize("name", EXPLAINED)
def test_it_has_an_example_and_explains_each_argument(name):
    assert doctest.DocTestParser().get_examples(DOCSTRINGS[name])
    assert unexplained(PUBLIC[name]) == []


def test_a_wrong_example_and_a_forgotten_argument_are_caught():
    def add(first, second, third, fourth):
        """Adds up to a `fourth`.

        Args:
            first, second: numbers, like the
                third: which this line only continues.

        Example:
            >>> 1 + 1
            3
        """

    assert unexplained(add) == ["third", "fourth"]
    assert "Expected:\n    3" in failures("add", add.__doc__)
