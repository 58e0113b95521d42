"""ONNX's own node tests: each passes or is refused, and none is wrong."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import shaderloom as sl
from shaderloom.importers.onnx.building import table

T = onnx.TensorProto
DTYPES = {T.FLOAT, T.FLOAT16, T.INT32, T.INT64, T.BOOL}
OPS = {*table.MAPPINGS, "Constant"}
# A GPU's exp, log and sin are less exact near a zero than the tests' 1e-7.
GPU_SLACK = 1e-5


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24):
        # Older releases expect results here that contradict the operator's specification.
        every = [c for c in every if not re.search("downsample_scales.*align_corners", c.name)]
    return [
        case
        for case in every
        if all(node.op_type in OPS and not node.domain for node in case.model.graph.node)
        and all(
            port.type.tensor_type.elem_type in DTYPES
            for port in (*case.model.graph.input, *case.model.graph.output)
        )
    ]


def array_of(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, T) else np.asarray(data)


def run_case(case, device):
    ports = case.model.graph
    slack = case.atol if device.info.kind == "cpu" else GPU_SLACK
    with sl.load_onnx(case.model, device) as graph:
        for inputs, outputs in case.data_sets:
            feeds = {port.name: array_of(x) for port, x in zip(ports.input, inputs, strict=True)}
            results = graph.run(feeds)
            for port, expected in zip(ports.output, map(array_of, outputs), strict=True):
                # An f16 result may round the other way at each step.
                rtol = case.rtol * (2 if expected.dtype == np.float16 else 1)
                np.testing.assert_allclose(results[port.name], expected, rtol, slack, strict=True)


@pytest.mark.parametrize("step", [3, pytest.param(1, marks=pytest.mark.models)])
def test_node_tests_pass_or_are_refused(cases, device, step):
    assert len(cases) >= 700  # the count grows with the version of onnx
    chosen = cases[device.info.backend == "wgpu" and step > 1 :: step]
    refused, wrong = {}, {}
    for case in chosen:
        try:
            run_case(case, device)
        except sl.Error as error:
            refused[case.name] = str(error)
        except AssertionError as error:
            wrong[case.name] = str(error)
    print(f"{len(chosen) - len(refused) - len(wrong)} of {len(chosen)} pass; refused: {refused}")
    assert not wrong
    assert all("is not supported" in error for error in refused.values()), refused
    assert len(refused) <= 0.02 * len(chosen), refused
