"""The operator library's Weigh, Attend and Correlate, whose functions here compute nothing."""

import pytest
import torch
from onnx import helper

from tests.csrc.sessions import run_node
from tests.csrc.test_fused import function_for, node_of
from tests.support.drawn import assert_agrees
from tests.support.drawn_fused import DRAWS, result_of
from torch_ext import use_backend


def node_and_inputs(kernel, options, inputs, **changes):
    if kernel == "weigh":
        pull = node_of("Pull_0", options, [])
        attributes = {each.name: helper.get_attribute_value(each) for each in pull.attribute}
        del attributes["components_first"]
    elif kernel == "attend":
        attributes = {"points": [level.points for level in options]}
        inputs = [*inputs, torch.tensor([level.sizes for level in options])]
    else:
        radius, spec = options
        attributes = {"padding": ",".join(spec.padding), "order": spec.order, "radius": radius}
    name, names = f"{kernel.title()}_127", "pqrs"[: len(inputs)]
    node = helper.make_node(name, names, ["result"], domain="gridwarp", **attributes | changes)
    return node, list(inputs)


def run(node, tensors, threads=1):
    return run_node(node, tensors, functions=[function_for(node)], threads=threads)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("kernel", DRAWS)
def test_a_drawn_problem_agrees_with_the_reference(kernel, seed):
    lot, _, options, inputs = DRAWS[kernel](seed)
    node, tensors = node_and_inputs(kernel, options, inputs)
    if kernel == "attend" and seed % 2:
        tensors[3] = tensors[3].flatten()
    with use_backend("reference"):
        expected = result_of(kernel, options, inputs)
    assert_agrees(run(node, tensors, lot.choice((1, 2))), expected, inputs)


@pytest.mark.parametrize("kernel", DRAWS)
def test_each_wrong_input_is_an_error(kernel):
    node, tensors = node_and_inputs(kernel, *DRAWS[kernel](0)[2:])
    for i, tensor in enumerate(tensors):
        for fault in (tensor.flatten()[0], tensor[..., None, None], tensor.int()):
            with pytest.raises(Exception, match=r"INVALID_ARGUMENT.* must"):
                run(node, [*tensors[:i], fault, *tensors[i + 1 :]])


def test_sizes_that_do_not_add_up_and_a_negative_radius_are_errors():
    node, tensors = node_and_inputs("attend", *DRAWS["attend"](0)[2:])
    with pytest.raises(Exception, match="for the levels' sizes"):
        run(node, [*tensors[:3], tensors[3] + 1])
    with pytest.raises(Exception, match="radius must be"):
        run(*node_and_inputs("correlate", *DRAWS["correlate"](0)[2:], radius=[-1]))
