"""Compiles and launches kernel variants with no GPU, and fails if one spills registers.

python -m scripts.benchmarks.sampler.registers --capability 90 common hungriest drawn
"""

import argparse
import itertools
import sys

from tests.support.ptx.stand_in import Launch, StandIn, resources
from tests.support.ptx.variants import COMMON, HUNGRIEST, PASSES, drawn


def main() -> int:
    suites = {"common": COMMON, "hungriest": HUNGRIEST, "drawn": drawn()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--capability", type=int, default=90, help="80 for sm_80, and so on")
    parser.add_argument("--passes", nargs="+", choices=PASSES, default=PASSES)
    parser.add_argument("--limit", type=int, help="the most variants to take from each suite")
    options = parser.parse_args()

    launches: list[Launch] = []
    StandIn(options.capability, launches.append)
    spilled = 0
    print("registers per thread, for each kernel of a pass")
    for suite in options.suites:
        for variant in itertools.islice(suites[suite], options.limit):
            cells = []
            for name in options.passes:
                launches.clear()
                variant.run(name, batch=64)  # enough points to fill a card
                used = [resources(launch.cubin) for launch in launches]
                spilled += sum(stack > 0 for _, stack in used)
                counts = [f"{registers}{' SPILLS' * (stack > 0)}" for registers, stack in used]
                cells.append(f"{name} {'/'.join(counts) or '-'}")
            print(f"{variant}: {', '.join(cells)}", flush=True)
    print(f"sm_{options.capability}: {spilled} kernels spill")
    return 1 if spilled else 0


if __name__ == "__main__":
    sys.exit(main())
