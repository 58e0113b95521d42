"""`out=`, and the tensors that are made to be written into."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shaderloom as sl
from shaderloom import ops
from shaderloom.runtime.formats import LAYOUTS

ARRAY = np.arange(-12, 15, dtype=np.float32).reshape(3, 3, 3)


@pytest.mark.parametrize("make", ["zeros", "empty"])
def test_new_tensors_show_nothing_of_old_ones(device, make):
    cases = [((3, 3, 3), "f32", layout) for layout in LAYOUTS]
    cases += [((2**20 + 3,), "u8", "row_major"), ((), "bool", "row_major")]
    for shape, dtype, layout in [*cases, ((0, 2), "i32", "row_major")]:
        device.tensor(np.ones(shape), dtype=dtype, layout=layout)
        tensor = getattr(device, make)(shape, dtype, layout=layout)
        assert (tensor.shape, tensor.dtype, tensor.layout) == (shape, dtype, layout)
        assert not tensor.numpy().any()


def test_a_result_is_written_with_no_allocation(device):
    x, y = device.tensor(ARRAY), device.empty(ARRAY.shape)
    before = device.stats.allocations
    assert ops.neg(x, out=y) is y
    assert device.stats.allocations == before
    assert y.variant.startswith("neg")
    assert_array_equal(y.numpy(), -ARRAY)
    view = ops.flatten(y)
    ops.abs(x, out=y)
    assert_array_equal(view.numpy(), abs(ARRAY).ravel())


@pytest.mark.parametrize("layout", ["row_major", "channels_last", "texture_width"])
def test_out_keeps_its_layout_and_may_be_an_input(device, layout):
    x = device.tensor(ARRAY, layout=layout)
    ops.permute(x, out=x)
    assert x.layout == layout
    assert_array_equal(x.numpy(), ARRAY.T)
    ops.reshape(device.tensor(ARRAY.ravel()), (3, 3, 3), out=x)
    assert_array_equal(x.numpy(), ARRAY)


def test_out_may_be_a_view_of_an_input(device):
    x = device.tensor(ARRAY)
    ops.slice(ops.flatten(x), [-1], [-99], steps=[-1], out=ops.flatten(x))
    assert_array_equal(x.numpy().ravel(), ARRAY.ravel()[::-1])


def test_a_wrong_out_is_refused_and_left_alone(device):
    x, graph = device.tensor(ARRAY), sl.Graph(device)
    for out, message in [
        (small := device.zeros(3), "cannot be Tensor"),
        (device.zeros(ARRAY.shape, "i32"), "cannot be Tensor"),
        (ARRAY, "must be a tensor"),
        ((x, x), "one item for each of y"),
        (device.zeros((2, 3, 3, 3))[0], "copy that indexing made"),
    ]:
        with pytest.raises(sl.Error, match=message):
            ops.neg(x, out=out)
    assert not small.numpy().any()
    with pytest.raises(sl.Error, match="leave out `out`"):
        ops.neg(graph.input("x", ARRAY.shape), out=x)


def test_several_results_and_an_input_called_out(device, build_library):
    spec = """
        op: both
        inputs: {out: N}
        outputs: {low: N, high: N}
        kernels: {plain: {template: both.wgsl.j2, workgroup: 1, grid: N}}
    """
    template = """
        fn run(global: vec3u) {
          store_low(global.x, load_out(global.x) - 1.0);
          store_high(global.x, load_out(global.x) + 1.0);
        }
    """
    both = build_library({"both.yaml": spec, "both.wgsl.j2": template}).ops.both
    x, y = device.tensor([5.0]), device.empty(1)
    low, high = both(out=x, out_=(None, y))
    assert high is y and (float(low), float(high)) == (4, 6)
    with pytest.raises(sl.Error, match="share their storage"):
        both(x, out_=(y, y))
