"""write_modes.py TABLE OUTPUT: writes the rows of modes.py as initializers of api.h's `Mode`."""

import runpy
import sys
from pathlib import Path
from typing import Any


def initializer(name: str, mode: Any) -> str:
    taps, folds_taps, votes = mode.taps, mode.folds_taps, mode.votes
    # An offset that the row skips becomes a tap of no weight.
    polynomials = [taps.get(offset, ()) for offset in range(min(taps), max(taps) + 1)]
    weights = str([list(map(float, each)) for each in polynomials])
    row = f'["{name}", {min(taps)}, {len(polynomials)}, {folds_taps:d}, {weights}, {votes:d}],\n'
    return row.replace("[", "{").replace("]", "}")


if __name__ == "__main__":
    table, output = sys.argv[1:]
    rows = runpy.run_path(table)["MODES"].items()
    Path(output).write_text("".join(initializer(*row) for row in rows))
