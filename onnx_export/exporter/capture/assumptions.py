"""Records each condition on sizes that tracing took for granted, with the line that asked.

torch drops these from the ONNX graph, which is then silently wrong wherever one is false.
"""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import sympy
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from onnx_export.exporter.capture.lines import users_line
from onnx_export.exporter.capture.patches import watching_guards
from onnx_export.rewrite.passes.annotate import TORCH_SYMBOL


class Assumption(NamedTuple):
    condition: Any  # a sympy expression in torch's symbols
    origins: frozenset[str]  # the input axes that it speaks of, as in "L['x'].size()[2]"
    line: str | None
    env: ShapeEnv

    def holds(self, sizes: Mapping[str, int]) -> bool:
        """Whether it is true at `sizes`, by torch's symbol. An undecided condition is true."""
        condition = self.condition.xreplace(self.env.replacements)  # symbols merged since then
        values = {
            s: sympy.Integer(sizes[s.name]) for s in condition.free_symbols if s.name in sizes
        }
        try:
            return condition.xreplace(values) is not sympy.false
        except (ArithmeticError, AssertionError, TypeError):  # such as a division by an empty size
            return True

    def show(self, names: Mapping[str, str]) -> str:
        condition = self.condition
        text = str(condition)
        if condition.is_Relational:
            text = f"{condition.lhs} {condition.rel_op} {condition.rhs}"
        return TORCH_SYMBOL.sub(lambda match: names.get(match[0], match[0]), text)

    @property
    def pins(self) -> bool:
        """Whether it pins sizes to one number, as `height*width == 784` does."""
        condition = self.condition
        is_fixed = (
            isinstance(condition, sympy.Eq) and condition.rhs.is_Integer and condition.rhs > 1
        )
        return bool(is_fixed) and "Mod" not in str(condition)

    @property
    def where(self) -> str:
        return f" at {self.line}" if self.line else ""


@contextmanager
def recording() -> Iterator[list[Assumption]]:
    assumptions: list[Assumption] = []
    seen = set()

    def record(env: ShapeEnv, condition: Any) -> None:
        if condition not in seen:
            seen.add(condition)
            sources = (env.var_to_sources.get(symbol, ()) for symbol in condition.free_symbols)
            origins = frozenset(each[0].name for each in sources if each)
            line = users_line(traceback.extract_stack())
            assumptions.append(Assumption(condition, origins, line, env))

    with watching_guards(record):
        yield assumptions
