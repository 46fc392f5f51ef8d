"""The one way to route a library's function to ours, and to put it back. It imports no library.

A function keeps its identity and gets our code, so that a program which imported it by name, or
keeps it in an attribute, is routed too. That code runs with the globals of the library's file. So a
stand-in has the function's parameters, and uses only globals whose names begin with `_gridwarp`,
which are copied there. It finds the function as it was in `_gridwarp_originals`, by its own name.
"""

import fnmatch
import inspect
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from torch_ext.patching import tally

_gridwarp_originals: dict[str, Callable[..., Any]] = {}  # each routed file gets one of its own


class Route(NamedTuple):
    modules: str  # a module's name, in which * stands for anything
    name: str  # of a function there, or "Class.method"
    choose: Callable[[Any], Any]  # from that function to our stand-in, or None to leave it alone
    by_name: bool = False  # replaces the module's attribute, for a function that is not just code


_lock = threading.RLock()
_users: Counter[Route] = Counter()
_undo: dict[Route, dict[Any, Callable[[], None]]] = {}  # by what was replaced
_replaced: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # by each stand-in with a name


def proved(stand_in: Any, proof: Callable[[Any, Any], bool]) -> Callable[[Any], Any]:
    """A `choose` for a function that has the stand-in's parameters and passes `proof(it, ours)`."""

    @cache
    def passes(function: FunctionType, code: CodeType) -> bool:
        theirs, ours = (inspect.signature(x, follow_wrapped=False) for x in (function, stand_in))
        alike = not code.co_freevars and list(theirs.parameters) == list(ours.parameters)
        with tally.paused():
            return alike and proof(function, stand_in)

    def choose(found: Any) -> Any:
        # Whatever another version does, it must not stop the import or the patch. An error is not
        # cached, since its cause may be a mode of torch's that will end.
        with suppress(Exception):
            return (
                stand_in
                if isinstance(found, FunctionType) and passes(found, found.__code__)
                else None
            )

    return choose


def proof_numbers(*shape: int) -> Tensor:
    """From -0.2 to 1.2, without touching the random state."""
    steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64, device="cpu")
    return steps.square().sin().view(shape) * 0.7 + 0.5


@contextmanager
def routed(routes: Sequence[Route]) -> Iterator[None]:
    """Holds in all threads, for the modules that are imported now or inside the block."""
    with _lock:
        if not _users:
            sys.meta_path.insert(0, _Watcher)
        _users.update(routes)
    try:
        for pattern in dict.fromkeys(each.modules for each in routes):
            for name in fnmatch.filter(list(sys.modules), pattern) if "*" in pattern else [pattern]:
                _route(sys.modules.get(name), (x for x in routes if x.modules == pattern))
        yield
    finally:
        if not sys.is_finalizing():  # a patch may last until Python exits
            _release(routes)


def _release(routes: Sequence[Route]) -> None:
    with _lock:
        for route in routes:
            _users[route] -= 1
            if not _users[route]:
                del _users[route]
                for undo in _undo.pop(route, {}).values():
                    undo()
        if not _users:
            sys.meta_path[:] = [each for each in sys.meta_path if each is not _Watcher]


class _Watcher:
    """Finds a routed module as Python would, and routes it once it has run."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        routes = [each for each in list(_users) if fnmatch.fnmatchcase(name, each.modules)]
        spec = PathFinder.find_spec(name, path, target) if routes else None
        if spec and spec.loader:
            loader: Any = spec.loader

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                _route(module, routes)

            loader.exec_module = exec_module
        return spec


def _route(module: ModuleType | None, routes: Iterable[Route]) -> None:
    for route in routes:
        found: Any = module
        for name in route.name.split("."):  # by `vars`, since a lazy module imports what is asked
            owner, found = found, getattr(found, "__dict__", {}).get(name)
        with _lock:
            key = owner if route.by_name else found
            if not callable(found) or route not in _users or key in _undo.setdefault(route, {}):
                continue
            if isinstance(found, FunctionType):  # another library may have put back a stand-in
                found = _replaced.get(found, found)
            if ours := route.choose(found):
                replace = partial(_replace_name, owner, name) if route.by_name else _replace_code
                _undo[route][key] = replace(found, ours)


def _replace_code(function: FunctionType, stand_in: FunctionType) -> Callable[[], None]:
    names, code = function.__globals__, function.__code__
    originals = names.get("_gridwarp_originals", {})
    original = FunctionType(code, names, argdefs=function.__defaults__)
    original.__annotations__ = function.__annotations__
    original.__kwdefaults__, originals[stand_in.__name__] = function.__kwdefaults__, original
    ours = {name: x for name, x in stand_in.__globals__.items() if name.startswith("_gridwarp")}
    names.update(ours, _gridwarp_originals=originals)
    # A copy, since torch.compile keeps what it compiled with the code, for one file.
    function.__code__ = stand_in.__code__.replace()
    vars(function)["__prepare_scriptable__"] = lambda: original  # TorchScript reads the source

    def restore() -> None:
        function.__code__ = code
        del vars(function)["__prepare_scriptable__"]

    return restore


def _replace_name(owner: Any, name: str, original: Any, stand_in: Any) -> Callable[[], None]:
    def restore() -> None:
        if getattr(owner, name) is stand_in:  # or else another library's wrapper, which stays
            setattr(owner, name, original)

    _replaced[stand_in] = original
    setattr(owner, name, stand_in)
    return restore
