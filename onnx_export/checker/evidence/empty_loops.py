"""A Loop that runs zero times has no item to take a shape from, so onnxruntime makes one up.

It puts 0 for each size that the body does not fix, and one axis in all if the rank is not declared.
"""

from onnx_export.model.program import Program
from onnx_export.report.value_info import TensorInfo, ValueInfo


def forget_made_up_sizes(program: Program, infos: dict[str, list[ValueInfo]]) -> None:
    """Makes those sizes unknown in one run's `infos`, and in the empty values made from them."""
    loops = [step.proto for step in program.steps.values() if step.proto.op_type == "Loop"]
    stacked = {key for node in loops for key in node.output[max(len(node.input) - 2, 0) :]}
    made_up: dict[str, bool] = {}  # by key, whether the rank is made up too
    for key, parents in program.parents.items() if stacked else ():
        inherited = [made_up[parent] for parent in parents if parent in made_up]
        if key not in stacked and not inherited:
            continue
        for index, info in enumerate(infos.get(key, ())):
            if not isinstance(info, TensorInfo) or not info.shape or 0 not in info.shape:
                continue
            if key in stacked and info.shape[0]:
                continue
            made_up[key] = len(info.shape) == 1 if key in stacked else any(inherited)
            sizes = [size or None for size in info.shape]
            shape = (0, *sizes[1:]) if key in stacked else tuple(sizes)
            infos[key] = [
                *infos[key][:index],
                TensorInfo(info.dtype, None if made_up[key] else shape),
                *infos[key][index + 1 :],
            ]
