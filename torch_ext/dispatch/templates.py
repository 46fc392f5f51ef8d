"""Makes the plan for a new shape from a template: an earlier plan, with its sizes left open.

Checking and planning take hundreds of Python calls, of which few depend on the sizes. So a plan
function runs once more on `Recorded` sizes, and what it did with them is written out as one flat
function. That tests every condition that the checks and the plan tested, and then builds the same
plan around the new numbers. Where no template's conditions hold, the plan function runs as usual,
and so it alone raises the errors.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch_ext.call.recording import Record, Recorded, recording
from torch_ext.call.spec import Operand

CACHED_KINDS = 256
TEMPLATES_PER_KIND = 32

Described = Sequence[Any]  # what `describe` gives for each operand, or None
Template = Callable[[Described, Sequence[int]], Any]


@dataclass
class _Kind:
    """The calls that differ only in their sizes and strides."""

    templates: list[Template] = field(default_factory=list)
    planned: int = 0


def templated(plan: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates `plan(operands, lengths, *options)`, and takes the operands as `describe`d.

    `lengths` are any further sizes. The result is never None, and may hold sizes in tuples, lists,
    dicts, closures, partials and our own objects. What holds none is shared among the shapes.
    """

    def make(operands: Described, lengths: Sequence[int], *options: Any) -> Any:
        key = [plan, options, len(lengths)]
        for each in operands:
            key.append(each and (len(each[0]), each[2], each[3]))
        kind = _kind(*key)
        for template in kind.templates:
            if (made := template(operands, lengths)) is not None:
                return made
        real = [each and Operand(*each) for each in operands]
        made = plan(real, lengths, *options)
        # Writing costs as much as twenty plans, so a program of one shape is spared it.
        if kind.planned <= TEMPLATES_PER_KIND:
            kind.planned += 1
            if kind.planned > 1:
                # The call is sound, so an error is a limit of the record, such as a hash.
                with suppress(Exception):
                    kind.templates.append(_write(plan, real, lengths, options))
        return made

    return make


@lru_cache(CACHED_KINDS)
def _kind(*key: Any) -> _Kind:
    return _Kind()


def _write(
    plan: Callable[..., Any], operands: Sequence[Any], lengths: Sequence[int], options: Any
) -> Template:
    writer = _Writer()
    with recording() as record:
        recorded = [x and writer.operand(x, f"operands[{i}]") for i, x in enumerate(operands)]
        made = plan(recorded, writer.read(lengths, "lengths"), *options)
    return writer.finish(record, made)


class _Writer:
    """Writes a template's source, in which each line makes one thing that depends on the sizes."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}
        # By `id`: its variable, or None for a constant; and itself, so that the `id` stays its own.
        self._seen: dict[int, tuple[str | None, Any]] = {}

    def read(self, numbers: Sequence[int], source: str) -> tuple[Any, ...]:
        """Stands for the `numbers` that the template finds at `source`."""
        sizes = tuple(Recorded(each, "") for each in numbers)
        if sizes:
            self._lines.append(f"{', '.join(map(self._variable, sizes))}, = {source}")
        return sizes

    def operand(self, real: Operand, source: str) -> Operand:
        return real._replace(
            shape=self.read(real.shape, f"{source}[0]"),
            strides=self.read(real.strides, f"{source}[1]"),
        )

    def finish(self, record: Record, made: Any) -> Template:
        for condition, held in record.conditions.values():
            test = self._filled(condition.form, condition.parts) or self._name(condition)
            self._lines.append(f"if {'not ' * held}({test}): return None")
        self._lines.append(f"return {self._name(made)}")
        source = "\n ".join(["def template(operands, lengths):", *self._lines])
        exec(compile(source, "<gridwarp template>", "exec"), self._constants)
        return self._constants.pop("template")

    def _variable(self, thing: Any) -> str:
        name = f"v{len(self._seen)}"
        self._seen[id(thing)] = name, thing
        return name

    def _constant(self, thing: Any) -> str:
        if type(thing) is int:
            return f"({thing})"
        self._constants[name := f"c{id(thing)}"] = thing
        return name

    def _name(self, thing: Any) -> str:
        return self._made(thing) or self._constant(thing)

    def _filled(self, form: str, parts: Sequence[Any]) -> str:
        return form.format(*map(self._name, parts))

    def _made(self, thing: Any) -> str | None:
        """The variable in which the template makes `thing` anew, if it depends on the sizes."""
        if id(thing) not in self._seen:
            form, parts = self._construction(thing)
            if type(thing) is Recorded or any(map(self._made, parts)):
                expression = self._filled(form, parts)
                self._lines.append(f"{self._variable(thing)} = {expression}")
            else:
                self._seen[id(thing)] = None, thing
        return self._seen[id(thing)][0]

    def _construction(self, thing: Any) -> tuple[str, Sequence[Any]]:
        """An expression with gaps that makes `thing`, and the parts that go in the gaps."""
        kind, constant = type(thing), self._constant
        if kind is Recorded:
            return thing.form, thing.parts
        if kind is tuple or kind is list:
            return ("({})" if kind is tuple else "[{}]").format("{}, " * len(thing)), thing
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return f"{constant(tuple.__new__)}({constant(kind)}, {{}})", [tuple(thing)]
        if kind is dict:
            items = [each for item in thing.items() for each in item]
            return "{{" + "{}: {}, " * len(thing) + "}}", items
        if kind is partial:
            form = f"{constant(partial)}({{}}, {'{}, ' * len(thing.args)}"
            form += "".join(f"{name}={{}}, " for name in thing.keywords) + ")"
            return form, [thing.func, *thing.args, *thing.keywords.values()]
        if kind is MethodType:
            return f"{constant(MethodType)}({constant(thing.__func__)}, {{}})", [thing.__self__]
        if kind is FunctionType:
            free = [cell.cell_contents for cell in thing.__closure__ or ()]
            parts = [thing.__defaults__, thing.__kwdefaults__, *free]
            fixed = map(constant, (_function, thing.__code__, thing.__globals__))
            return "{}({}, {}, ".format(*fixed) + "{}, " * len(parts) + ")", parts
        if kind.__module__.startswith("torch_ext.") and hasattr(thing, "__dict__"):
            return f"{constant(_instance)}({constant(kind)}, {{}})", [vars(thing)]
        return "", ()


def _function(code: Any, scope: Any, defaults: Any, keyword_defaults: Any, *free: Any) -> Any:
    """Each copy gets cells of its own, so a `nonlocal` is not shared even between siblings."""
    made = FunctionType(code, scope, None, defaults, tuple(map(CellType, free)))
    made.__kwdefaults__ = keyword_defaults
    return made


def _instance(kind: type, attributes: dict[str, Any]) -> Any:
    made: Any = object.__new__(kind)
    object.__setattr__(made, "__dict__", attributes)  # even if the class is frozen
    return made
