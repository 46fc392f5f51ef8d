"""Size expressions such as `2*batch` or `floor(height/2) + 1`, as exporters write them."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

_LONGEST = 2000
_LARGEST = 2**128


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1 or abs(exponent) > 16:
        raise ValueError("not a size")
    return base ** int(exponent)


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
}
#: Python's, sympy's and torch's spellings, in lower case.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("floor", "floortoint"), math.floor),
    **dict.fromkeys(("ceil", "ceiling", "ceiltoint"), math.ceil),
    **dict.fromkeys(("int", "trunc", "trunctoint"), math.trunc),
    **dict.fromkeys(("mod", "pythonmod"), operator.mod),
    **dict.fromkeys(("inttruediv", "floattruediv"), operator.truediv),
    **dict.fromkeys(("floordiv", "cleandiv"), operator.floordiv),
    "ceildiv": lambda a, b: -(-a // b),
    "tofloat": Fraction,
    "abs": abs,
    "max": max,
    "min": min,
}


@lru_cache(maxsize=4096)
def _parse(text: str) -> ast.expr | None:
    if len(text) > _LONGEST:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def symbols(text: str) -> list[str]:
    """The names in an expression; none if the text is no expression."""
    tree = _parse(text)
    nodes = [] if tree is None else list(ast.walk(tree))
    functions = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    return list(
        dict.fromkeys(
            node.id for node in nodes if isinstance(node, ast.Name) and id(node) not in functions
        )
    )


def evaluate(text: str, sizes: Mapping[str, int]) -> Fraction | None:
    """The exact value of an expression, or None if it is none or has a name that `sizes` lacks."""
    try:
        return _value(_parse(text), sizes)
    except (KeyError, ValueError, TypeError, ArithmeticError, RecursionError):
        return None


def _value(node: ast.expr | None, sizes: Mapping[str, int]) -> Fraction:
    match node:
        case ast.Name(name):
            return Fraction(sizes[name])
        case ast.Constant(int() | float() as number):
            result = Fraction(str(number))
        case ast.BinOp(left, op, right):
            result = _OPERATORS[type(op)](_value(left, sizes), _value(right, sizes))
        case ast.UnaryOp(op, operand):
            result = _OPERATORS[type(op)](_value(operand, sizes))
        case ast.Call(ast.Name(name), arguments):
            result = _FUNCTIONS[name.lower()](*(_value(argument, sizes) for argument in arguments))
        case _:
            raise ValueError("not a size")
    result = Fraction(result)
    if max(abs(result.numerator), result.denominator) > _LARGEST:
        raise ValueError("not a size")
    return result
