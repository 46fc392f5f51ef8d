"""`python -m torch_ext script.py [arguments]` runs a program under `patch()`."""

import atexit
import builtins
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import CodeType, ModuleType

from torch_ext.patching import patch, tally

USAGE = """\
usage: python -m torch_ext script.py [arguments]
       python -m torch_ext -m module [arguments]

Runs the program under torch_ext.patch(), with its arguments and its exit status. At the end, it
prints to standard error how many calls gridwarp took, and how many it left and why."""

Program = tuple[ModuleType, CodeType]


class Refused(Exception):
    """There is no program to run."""


def main(arguments: Sequence[str]) -> None:
    if list(arguments[:1]) in (["-h"], ["--help"]):
        return print(USAGE)
    patch()  # first, since finding a module imports its package
    tally.on = True
    try:
        module, code = _find(*arguments)
    except Refused as error:
        print(f"python -m torch_ext: {error}", file=sys.stderr)
        sys.exit(2)
    atexit.register(_report, os.getpid())
    # Not runpy, which takes `__main__` away again before the program's threads and handlers end.
    vars(module).update(__name__="__main__", __builtins__=builtins)
    sys.modules["__main__"] = module
    exec(code, vars(module))


def _find(first: str = "-", *rest: str) -> Program:
    """Also sets `sys.argv` and `sys.path`, as Python would."""
    if first == "-m" and rest:
        sys.argv[:] = "-m", *rest[1:]
        module, code = _of_spec(_module_named(rest[0]), f"module {rest[0]!r}")
        sys.argv[0] = str(module.__file__)
        return module, code
    if first.startswith("-"):
        raise Refused(f"give a script, or -m and a module\n{USAGE}")
    sys.argv[:], path = (first, *rest), Path(first).absolute()
    if folder := pkgutil.get_importer(str(path)):  # or a zip file
        sys.path[0] = str(path)
        return _of_spec(folder.find_spec("__main__"), f"__main__.py in {first!r}")
    try:
        source = path.read_bytes()
    except OSError as error:
        raise Refused(f"cannot open {first!r}: {error.strerror}") from None
    sys.path[0], module = str(path.resolve().parent), ModuleType("__main__")
    module.__file__ = str(path)
    return module, compile(source, path, "exec", dont_inherit=True)


def _module_named(name: str) -> ModuleSpec | None:
    try:
        spec = find_spec(name)
        return find_spec(f"{name}.__main__") if spec and spec.submodule_search_locations else spec
    except (ImportError, ValueError) as error:
        raise Refused(f"cannot find module {name!r}: {error}") from None


def _of_spec(spec: ModuleSpec | None, what: str) -> Program:
    code = spec and spec.loader and spec.loader.get_code(spec.name)  # type: ignore[attr-defined]
    if not (spec and code):
        raise Refused(f"there is no {what} to run")
    return module_from_spec(spec), code


def _report(process: int) -> None:
    if os.getpid() == process:  # a forked child has a copy of its parent's counts
        print(*tally.report(), sep="\n", file=sys.__stderr__)


if __name__ == "__main__":
    main(sys.argv[1:])
