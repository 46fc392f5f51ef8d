"""Plain text for terminals: names from a model are data, whatever they contain."""

from collections.abc import Iterable, Mapping, Sequence

_WIDEST_PADDED_CELL = 48


def plain(text: object) -> str:
    """One line in which every control, bidirectional or line-breaking character is spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Left-aligned columns. A very long cell pushes out its own row, not all rows."""
    cells = [list(header), *([plain(cell) for cell in row] for row in rows)]
    widths = [
        min(max(map(len, column)), _WIDEST_PADDED_CELL) for column in zip(*cells, strict=True)
    ]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def some(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, and how many were left out."""
    shown = ", ".join(map(repr, names[:limit])) or "none"
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def count(number: int, noun: str) -> str:
    """`1 error`, `2 errors`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def at_sizes(sizes: Mapping[str, int]) -> str:
    """` at height=32, width=57`, or nothing for a model without dynamic sizes."""
    return " at " + ", ".join(f"{name}={size}" for name, size in sizes.items()) if sizes else ""
