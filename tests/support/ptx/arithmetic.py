"""The instructions that compute on a thread's own registers.

`INSTRUCTIONS` maps a pattern of `opcode.modifiers` to `run(threads, modifiers, *operands)`.
"""

import operator

import numpy as np

from tests.support.ptx.threads import TYPES

INTEGER = "[bus](8|16|32|64)"
FLOAT = "(bf16|f16|f32|f64)"
ANY = f"({INTEGER}|{FLOAT})"

_ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def flush_subnormals(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, x * 0, x)


def _elementwise(function):
    def run(threads, modifiers, result, *sources):
        type_name = modifiers[-1]
        if type_name.endswith("x2"):
            pairs = [threads.read_parts(each, type_name[:-2], 2) for each in sources]
            threads.write_parts(result, list(map(function, *pairs)))
        else:
            threads.write(result, function(*(threads.read(each, type_name) for each in sources)))

    return run


def _mixed(function):
    """From sm_100, all operands but the last may be of a half type."""

    def run(threads, modifiers, result, *sources):
        halves = [threads.read(each, modifiers[-1]).astype(np.float32) for each in sources[:-1]]
        threads.write(result, function(*halves, threads.read(sources[-1], "f32")))

    return run


def _fused_multiply_add(a, b, c):
    """The product is exact, which decides ties. The sum can be rounded twice, very rarely."""
    if a.dtype != np.float64:
        return (a.astype(np.float64) * b + c).astype(a.dtype)
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total = product + c
    added = total - product
    error = (product - (total - added)) + (c - added) + product_error
    return np.where(np.isfinite(error) & (error != 0), total + error, total)


def _halves(x):
    """Veltkamp's split into two numbers of 26 bits, whose products are exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _multiply_wide(threads, modifiers, result, a, b, addend="0"):
    narrow = modifiers[-1]
    wide = f"{narrow[0]}{2 * int(narrow[1:])}"
    product = threads.read(a, narrow).astype(TYPES[wide]) * threads.read(b, narrow)
    threads.write(result, product + threads.read(addend, wide))


def _multiply_high(a, b):
    return (a.astype(object) * b.astype(object) >> 8 * a.itemsize).astype(a.dtype)


def _shift(function):
    def run(threads, modifiers, result, source, distance):
        x = threads.read(source, modifiers[-1])
        distance = np.minimum(threads.read(distance, "u32"), 8 * x.itemsize)
        threads.write(result, function(x, distance.astype(x.dtype)))

    return run


def _joined(threads, low, high):
    low, high = (threads.read(each, "b32").astype(np.uint64) for each in (low, high))
    return high << 32 | low


def _funnel_shift(threads, modifiers, result, low, high, distance):
    both, distance = _joined(threads, low, high), threads.read(distance, "u32")
    distance = distance % 32 if "wrap" in modifiers else np.minimum(distance, 32)
    shifted = both << distance >> 32 if "l" in modifiers else both >> distance
    threads.write(result, shifted.astype(np.uint32))


def _permute_bytes(threads, modifiers, result, low, high, selectors):
    both, selectors, picked = _joined(threads, low, high), threads.read(selectors, "b32"), []
    for position in range(4):
        selector = selectors >> 4 * position
        byte = (both >> 8 * (selector & 7)).astype(np.int8)
        picked.append(np.where(selector & 8, byte >> 7, byte))
    threads.write_parts(result, picked)


def _extract_field(threads, modifiers, result, source, start, length):
    x = threads.read(source, modifiers[-1])
    spare = 8 * x.itemsize - int(length)
    threads.write(result, x << spare - int(start) >> spare)


def _insert_field(threads, modifiers, result, field, base, start, length):
    field, base = (threads.read(each, modifiers[-1]) for each in (field, base))
    mask = base.dtype.type(2 ** int(length) - 1 << int(start))
    threads.write(result, base & ~mask | field << int(start) & mask)


def _move(threads, modifiers, result, source):
    (type_name,) = modifiers
    if isinstance(source, list):
        part = f"b{int(type_name[1:]) // len(source)}"
        threads.write_parts(result, [threads.read(each, part) for each in source])
    elif isinstance(result, list):
        parts = threads.read_parts(source, f"b{int(type_name[1:]) // len(result)}", len(result))
        for register, values in zip(result, parts, strict=True):
            threads.write(register, values)
    else:
        threads.write(result, threads.read(source, type_name))


def _select(threads, modifiers, result, chosen, otherwise, condition):
    choices = (threads.read(each, modifiers[-1]) for each in (chosen, otherwise))
    threads.write(result, np.where(threads.read(condition, "pred"), *choices))


def _compare(threads, modifiers, result, a, b):
    order, type_name = modifiers
    a, b = threads.read(a, type_name), threads.read(b, type_name)
    unordered = (a != a) | (b != b)
    if order in ("nan", "num"):
        threads.write(result, unordered == (order == "nan"))
    else:
        threads.write(result, np.where(unordered, order.endswith("u"), _ORDERS[order[:2]](a, b)))


def _convert(threads, modifiers, result, source):
    *options, to, origin = modifiers
    x, dtype = threads.read(source, origin), TYPES[to]
    x = flush_subnormals(x) if "ftz" in options else x
    for option in _ROUNDINGS.keys() & options:
        x = _ROUNDINGS[option](x)
    if "f" in origin and "f" not in to:  # saturates, and NaN gives 0
        limits, x = np.iinfo(dtype), np.nan_to_num(x.astype(np.float64))
        inside = np.maximum(x, limits.min).astype(dtype)
        x = np.where(x >= limits.max, dtype.type(limits.max), inside)
    threads.write(result, x.astype(dtype))


def _convert_pair(threads, modifiers, result, high, low):
    dtype = TYPES[modifiers[-2].removesuffix("x2")]
    threads.write_parts(result, [threads.read(each, "f32").astype(dtype) for each in (low, high)])


INSTRUCTIONS = {
    rf"add(\.rn)?\.{ANY}(x2)?": _elementwise(np.add),
    rf"sub(\.rn)?\.{ANY}(x2)?": _elementwise(np.subtract),
    rf"mul(\.rn|\.lo)?\.{ANY}(x2)?": _elementwise(np.multiply),
    r"div\.rn\.f(32|64)": _elementwise(np.divide),
    r"rcp\.rn\.f(32|64)": _elementwise(np.reciprocal),
    rf"mul\.hi\.{INTEGER}": _elementwise(_multiply_high),
    rf"mad\.lo\.{INTEGER}": _elementwise(lambda a, b, c: a * b + c),
    rf"(mul|mad)\.wide\.{INTEGER}": _multiply_wide,
    r"fma\.rn\.f(32|64)(x2)?": _elementwise(_fused_multiply_add),
    r"add\.rn\.f32\.b?f16": _mixed(np.add),
    r"sub\.rn\.f32\.b?f16": _mixed(np.subtract),
    r"fma\.rn\.f32\.b?f16": _mixed(_fused_multiply_add),
    rf"neg\.{ANY}": _elementwise(np.negative),
    rf"abs\.{ANY}": _elementwise(np.abs),
    rf"min\.{ANY}": _elementwise(np.fmin),
    rf"max\.{ANY}": _elementwise(np.fmax),
    rf"copysign\.{FLOAT}": _elementwise(lambda sign, x: np.copysign(x, sign)),
    rf"and\.({INTEGER}|pred)": _elementwise(np.bitwise_and),
    rf"or\.({INTEGER}|pred)": _elementwise(np.bitwise_or),
    rf"xor\.({INTEGER}|pred)": _elementwise(np.bitwise_xor),
    rf"not\.({INTEGER}|pred)": _elementwise(np.invert),
    rf"shl\.{INTEGER}": _shift(np.left_shift),
    rf"shr\.{INTEGER}": _shift(np.right_shift),
    r"shf\.[lr]\.(wrap|clamp)\.b32": _funnel_shift,
    r"prmt\.b32": _permute_bytes,
    rf"bfe\.{INTEGER}": _extract_field,
    rf"bfi\.{INTEGER}": _insert_field,
    rf"mov\.({ANY}|pred)": _move,
    rf"selp\.{ANY}": _select,
    rf"setp\.((eq|ne|lt|le|gt|ge)u?|nan|num)\.{ANY}": _compare,
    rf"cvt(\.rn|\.r[nzmp]i)?\.{ANY}\.{ANY}": _convert,
    r"cvt\.r[nzmp]i\.ftz\.f32\.f32": _convert,
    r"cvt\.rn\.b?f16x2\.f32": _convert_pair,
}
