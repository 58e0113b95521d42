"""ONNX's own node tests: each passes or is refused, and none is wrong."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import shaderloom as sl

# A GPU's exp, log and sin are less exact near a zero than the tests' 1e-7.
GPU_SLACK = 1e-5
#: These expect the very numbers that NumPy's generator draws.
RANDOM = ("bernoulli", "training_dropout")


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    return [case for case in every if not any(word in case.name for word in RANDOM)]


def array_of(data):
    return (
        onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)
    )


def check(graph, case):
    ports = case.model.graph
    # Where an inverse DFT is exactly 0, its test expects NumPy's own rounding error of 2e-7.
    exact = graph.device.info.kind == "cpu" and not case.name.startswith("test_dft_inverse")
    slack = case.atol if exact else GPU_SLACK
    for inputs, outputs in case.data_sets:
        feeds = {port.name: array_of(x) for port, x in zip(ports.input, inputs, strict=True)}
        results = graph.run(feeds)
        for port, expected in zip(ports.output, map(array_of, outputs), strict=True):
            found = results[port.name]
            assert found.dtype == expected.dtype
            # An f16 result may round the other way at each step.
            rtol = case.rtol * (2 if expected.dtype == np.float16 else 1)
            if expected.dtype.name == "bfloat16":  # as ONNX's own runner compares it
                found, expected, rtol = np.float32(found), np.float32(expected), max(rtol, 2**-6)
            np.testing.assert_allclose(found, expected, rtol, slack, strict=True)


def score(cases, device):
    """How many pass. The others must be refused, with a cause."""
    refused, wrong = {}, {}
    for case in cases:
        try:
            with sl.load_onnx(case.model, device) as graph:
                check(graph, case)
        except sl.Error as error:
            refused[case.name] = str(error)
        except AssertionError as error:
            wrong[case.name] = str(error)
    assert not wrong
    causes = ("not supported", "must be a tensor", "too old", "does not fit in")
    assert not {name: text for name, text in refused.items() if not any(c in text for c in causes)}
    print(f"{len(cases) - len(refused)} of {len(cases)} pass, and the rest are refused")
    return len(cases) - len(refused)


@pytest.mark.xdist_group("onnx_nodes")
def test_a_sample_of_node_tests(cases, device):
    chosen = cases[8 * (device.info.backend == "wgpu") :: 16]
    assert score(chosen, device) > len(chosen) / 2


@pytest.mark.parametrize(
    "turn", [pytest.param(0, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.models)]
)
def test_all_node_tests(cases, device, turn):
    """In each turn the backends share the cases, and in the second they swap."""
    chosen = cases[(turn + (device.info.backend == "wgpu")) % 2 :: 2]
    assert score(chosen, device) >= 0.75 * len(chosen)
