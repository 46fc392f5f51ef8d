"""Exports the sampler's option matrix, and compares a runtime with eager results at three sizes.

python -m scripts.benchmarks.export.matrix [--cases NAME] [--target NAME] [--opset N] [--library]

By default it runs every option in float32, and in the other types every function, rank, mode and
padding. `further` takes the calls that torch's sampler has nothing like, pair by pair.
`--stock` shows what F.grid_sample and torch.onnx.export manage instead.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import onnx
import onnx.inliner
import torch
from tqdm import tqdm

import torch_ext
from onnx_export.report.text import table
from tests.support import export_matrix as matrix
from tests.support.export_matrix import Case
from tests.support.runtimes import onnxruntime_runner, openvino_runner

CASES_PER_MODEL = 60


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", choices=("usual", "all", "pairwise", "further"), default="usual")
    parser.add_argument(
        "--exporter", choices=("gridwarp", "dynamo", "torchscript"), default="gridwarp"
    )
    parser.add_argument("--target", default="onnxruntime")
    parser.add_argument("--opset", type=int)
    parser.add_argument("--library", action="store_true", help="run with the operator library")
    parser.add_argument("--stock", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    choices = {"usual": _usual_cases, "all": matrix.all_cases, "pairwise": matrix.pairwise_cases}
    choices["further"] = partial(matrix.pairwise_cases, matrix.further_cases)
    cases = choices[arguments.cases]()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "matrix.onnx"
        if arguments.stock:
            _stock(path)
            return 0
        return _ours(cases, path, arguments)


def _usual_cases() -> list[Case]:
    cases = matrix.all_cases()
    random.Random(0).shuffle(cases)
    chosen = {case if case.dtype == "float32" else (*case[:4], case.dtype): case for case in cases}
    return sorted(chosen.values())


def _models(cases: Sequence[Case]) -> Iterator[list[Case]]:
    for rank in (1, 2, 3):
        alike = [case for case in cases if case.rank == rank]
        for start in range(0, len(alike), CASES_PER_MODEL):
            yield alike[start : start + CASES_PER_MODEL]


def _ours(cases: list[Case], path: Path, arguments: argparse.Namespace) -> int:
    options = {"opset": arguments.opset}
    if arguments.exporter == "gridwarp":
        options["target"] = arguments.target
    runner = partial(onnxruntime_runner, library=arguments.library)
    if arguments.target == "openvino":
        runner, cases = openvino_runner, matrix.in_32_bits(cases)
    if arguments.exporter == "torchscript":  # it has no such type
        cases = [case for case in cases if case.dtype != "uint16"]
    passed, native = [], []
    for group in tqdm(list(_models(cases)), unit="model", disable=None):
        matrix.export_cases(group, path, arguments.exporter, **options)
        wrong = matrix.wrong_cases(group, runner(path))
        for case, difference in wrong.items():
            tqdm.write(f"WRONG {case} {' '.join(difference.split())[:400]}")
        passed += [case for case in group if case not in wrong]
        native += [case for case, is_so in zip(group, _are_native(path), strict=True) if is_so]
    _print({"cases": cases, "right": passed, "one GridSample": native})
    return int(len(passed) < len(cases))


def _are_native(path: Path) -> list[bool]:
    graph = onnx.inliner.inline_local_functions(onnx.load(path)).graph
    sampled: set[str] = set()
    for node in graph.node:
        if node.op_type == "GridSample" or (node.op_type != "Shape" and sampled & set(node.input)):
            sampled.update(node.output)
    return [output.name in sampled for output in graph.output]


def _stock(path: Path) -> None:
    """Each call that `F.grid_sample` can express, alone in a model so that it fails alone."""

    def stock(image, grid, mode, padding_mode, align_corners, **_):  # type: ignore[no-untyped-def]
        return torch.nn.functional.grid_sample(image, grid, mode, padding_mode, align_corners)

    expressible = [
        case
        for case in matrix.all_cases(dtypes=matrix.FLOATS)
        if (case.function, case.coords, case.order) == ("grid_sample", "normalized", "xy")
        and case.padding in ("zeros", "border", "reflection")
        and (case.rank == 2 or (case.rank == 3 and case.mode != "bicubic"))
    ]
    results: dict[str, list[Case]] = {"runs": [], "right": [], "right for NaN and inf": []}
    for group in _models(expressible):
        with mock.patch.object(torch_ext, "grid_sample", stock):
            matrix.export_cases(group, path, "dynamo")
        model = onnx.load(path)
        extractor, inputs = onnx.utils.Extractor(model), [each.name for each in model.graph.input]
        for case, output in zip(group, model.graph.output, strict=True):
            with suppress(Exception):  # onnxruntime refuses it, when loading or when running
                run = onnxruntime_runner(extractor.extract_model(inputs, [output.name]))
                for column, finite in (("right", True), ("right for NaN and inf", False)):
                    if not matrix.wrong_cases([case], run, finite=finite):
                        results[column].append(case)
                results["runs"].append(case)
    _print({"expressible": expressible, **results})


def _print(columns: dict[str, list[Case]]) -> None:
    counts = [Counter((case.rank, case.mode) for case in cases) for cases in columns.values()]
    rows = [
        (f"{key[0]}-D {key[1]}", *(count[key] for count in counts)) for key in sorted(counts[0])
    ]
    print(table(("", *columns), [*rows, ("all", *map(len, columns.values()))]))


if __name__ == "__main__":
    sys.exit(main())
