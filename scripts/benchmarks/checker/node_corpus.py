"""Check onnx's node test corpus: a sound model that onnxruntime runs must get no error.

python -m scripts.benchmarks.checker.node_corpus [--made-up] [--max-opset 28] [PATTERN]
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from typing import Any

import onnx
from onnx.backend.test.loader import load_model_tests
from tqdm import tqdm

from onnx_export import check

TRUE_DISAGREEMENTS = {
    # These run unoptimized, and fail in a Reshape of an empty tensor at default settings.
    "test_groupedmatmul_transB_empty_2_0_expanded",
    "test_groupedmatmul_zero_selections_expanded",
    # These declare a length of 3, as ONNX specifies, and onnxruntime returns 2.
    "test_averagepool_1d_dilations_same_lower",
    "test_averagepool_1d_dilations_same_upper",
}
#: These declare the size that the corpus's own data gives, which other data refutes.
DATA_DEPENDENT = "compress|nonzero|range.*expanded|string_split|strnormalizer|unique"


def _value(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases whose names match")
    parser.add_argument("--made-up", action="store_true", help="ignore the corpus's inputs")
    parser.add_argument("--max-opset", type=int, default=99, help="relabel newer models as this")
    arguments = parser.parse_args()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [
            case
            for case in load_model_tests(kind="node")
            if re.search(arguments.pattern, case.name)
        ]
    tally: Counter[str] = Counter()
    for case in tqdm(cases, disable=None, leave=False):
        for opset in case.model.opset_import:
            opset.version = min(opset.version, arguments.max_opset)
        names = [value.name for value in case.model.graph.input]
        inputs = dict(zip(names, map(_value, case.data_sets[0][0]), strict=False))
        report = check(case.model, None if arguments.made_up else inputs)
        if not report.runs:
            outcome = f"not run: {report.findings[0].kind}"
        elif report.errors:
            by_data = arguments.made_up and re.search(DATA_DEPENDENT, case.name)
            true = by_data or case.name in TRUE_DISAGREEMENTS
            outcome = "true disagreement" if true else "FALSE FAULT"
        else:
            kinds = sorted(
                {finding.kind for finding in report.findings if finding.severity == "warning"}
            )
            outcome = ", ".join(["passed", *kinds])
        tally[outcome] += 1
        if outcome != "passed":
            tqdm.write(f"{case.name}: {outcome}: {report.findings[0].message[:200]}")
    print(
        f"\n{len(cases)} models",
        *(f"{number:6} {outcome}" for outcome, number in tally.most_common()),
        sep="\n",
    )
    return int(tally["FALSE FAULT"] > 0)


if __name__ == "__main__":
    sys.exit(main())
