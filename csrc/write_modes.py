"""write_modes.py TABLE OUTPUT: writes the rows of modes.py as initializers of api.h's `Mode`."""

import runpy
import sys
from pathlib import Path


def initializer(name: str, taps: dict[int, tuple[float, ...]], folds_taps: bool) -> str:
    # An offset that the row skips becomes a tap of no weight.
    polynomials = [taps.get(offset, ()) for offset in range(min(taps), max(taps) + 1)]
    weights = str([list(map(float, each)) for each in polynomials])
    row = f'["{name}", {min(taps)}, {len(polynomials)}, {str(folds_taps).lower()}, {weights}],\n'
    return row.replace("[", "{").replace("]", "}")


if __name__ == "__main__":
    table, output = sys.argv[1:]
    rows = runpy.run_path(table)["MODES"].items()
    Path(output).write_text("".join(initializer(key, m.taps, m.folds_taps) for key, m in rows))
