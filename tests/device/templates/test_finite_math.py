"""No finite result rests on `infinity()`, which a compiler with fast math may fold away."""

from dataclasses import replace

import numpy as np
import pytest
from each_variant import each_variant

import shaderloom as sl
from shaderloom.generated import LIBRARY

pytestmark = pytest.mark.xdist_group("wgpu")
BODY = b"var bits = 0x7f800000u;"


@pytest.fixture(scope="module")
def spoiled(open_device):
    """A device on which `infinity()` gives 0.5."""
    with open_device("wgpu") as device, pytest.MonkeyPatch.context() as patch:
        backend = device.context.backend
        create = type(backend).create_pipeline

        def create_spoiled(self, source):
            if self is backend:
                code = source.code.replace(BODY, b"var bits = 0x3f000000u;")
                source = replace(source, code=code)
            return create(self, source)

        patch.setattr(type(backend), "create_pipeline", create_spoiled)
        yield device


def test_the_spoiled_device_has_no_infinity(spoiled):
    assert sl.ops.max(spoiled.tensor(np.zeros(0, np.float32))).numpy() == -0.5


@pytest.mark.parametrize(("op", "sign"), [("max", -1), ("min", 1)])
@pytest.mark.parametrize(("shape", "axes"), [((2, 5, 3, 3), (2, 3)), ((1, 1, 70, 8), (2,))])
def test_reductions(spoiled, rng, op, sign, shape, axes):
    x = sign * rng.uniform(1, 2, shape).astype(np.float32)
    for name, y in each_variant(spoiled, op, x, axes=axes):
        np.testing.assert_array_equal(y, getattr(x, op)(axes), err_msg=name)


def test_max_pooling(spoiled, rng):
    x = -rng.uniform(1, 2, (1, 5, 3, 3)).astype(np.float32)
    options = {"window": 4, "padding": (1, 1, 0, 0)}
    for name, y in each_variant(spoiled, "max_pool2d", x, **options):
        np.testing.assert_array_equal(y, x.max((2, 3), keepdims=True), err_msg=name)


@pytest.mark.parametrize(
    ("op", "others", "expected"),
    [
        ("log", [], np.log),
        ("sin", [], np.sin),
        ("pow", [3.0], lambda x: x**3),
        ("fmod", [0.375], lambda x: np.fmod(x, 0.375)),
    ],
)
def test_functions_that_look_for_infinity(spoiled, op, others, expected):
    x = np.array([0.5, 2, 1e6], np.float32)
    y = getattr(sl.ops, op)(spoiled.tensor(x), *others)
    np.testing.assert_allclose(y.numpy(), expected(x.astype(float)), 1e-5, 1e-6)


def test_a_clip_with_one_bound(spoiled):
    x, one = spoiled.tensor([[-3.0], [3.0]]), spoiled.tensor([[1.0]])
    for low, high, want in [(1.0, 3.4e38, [1, 3]), (-3.4e38, -1.0, [-3, -1])]:
        bound = {"low": low, "high": high}
        assert sl.ops.clip(x, **bound).numpy().ravel().tolist() == want
        assert sl.ops.matmul(x, one, activation="clip", **bound).numpy().ravel().tolist() == want


@pytest.mark.parametrize("op", ["attention", "softmax", "log_softmax", "argmax", "argmin"])
def test_masks_and_searches_have_no_infinity_at_all(op):
    """This covers the kernels for tensor cores too, which have no WGSL."""
    for variant in LIBRARY.variants(op):
        for step in variant.steps:
            assert b"infinity(" not in LIBRARY.shader(op, step, "glsl").read_bytes(), step.name
