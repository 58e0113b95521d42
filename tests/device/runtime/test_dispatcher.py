"""Which variant runs, what is built for it, and what a refusal says."""

import itertools

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch import dispatcher
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.formats import DTYPES, LAYOUTS, Form

# Each variant writes its own number, so a result shows which shader really ran.
SPECS = {
    "which.yaml": """
        op: which
        inputs: {x: "..., N"}
        outputs: {y: "..., N"}
        attrs: {by: {type: f32, default: 1.0}}
        kernels:
          first: {template: t.wgsl.j2, params: {id: 1}}
          second: {template: t.wgsl.j2, params: {id: 2}}
          even: {template: t.wgsl.j2, params: {id: 3}, when: N % 2 == 0 and N < 100, score: 1}
          long: {template: t.wgsl.j2, params: {id: 4}, score: N - 50}
          image: {template: t.wgsl.j2, params: {id: 5}, axes: {layout: [texture_width]}, score: 99}
          wide: {template: t.wgsl.j2, params: {id: 6}, score: 999, workgroup: "1024, 1024"}
          never: {template: t.wgsl.j2, params: {id: 7}, score: 999, when: device.vendor == 'none'}
          unsure: {template: t.wgsl.j2, params: {id: 8}, score: 999, when: "x.shape[5] == 0"}
          greedy: {template: greedy.wgsl.j2, params: {id: 9}, score: 999}
        """,
    "picky.yaml": """
        op: picky
        inputs: {x: "..., N"}
        outputs: {y: "..., N"}
        attrs: {by: {type: f32, default: 1.0}}
        prefer: channels_last
        kernels:
          k:
            template: t.wgsl.j2
            axes: {layout: [row_major, channels_last, texture_channels], id: [2, 3]}
            when: [N % id == 0]
            specialize: by
        """,
    "t.wgsl.j2": "fn element(i: u32) -> f32 { return {{ id }}.0 * params.by; }",
    "greedy.wgsl.j2": """
        var<workgroup> all: array<f32, 100000>;
        fn element(i: u32) -> f32 { return all[i]; }
        """,
}


@pytest.fixture(scope="module")
def ops(build_library):
    return build_library(SPECS).ops


def zeros(device, *shape, **options):
    return device.tensor(np.zeros(shape, np.float32), **options)


@pytest.mark.parametrize(("length", "winner"), [(3, 1), (4, 3), (51, 4), (50, 3), (100, 4)])
def test_the_highest_score_among_the_correct_wins_and_ties_go_first(device, ops, length, winner):
    assert set(ops.which(zeros(device, length)).numpy()) == {winner}


def test_the_layout_is_settled_before_the_score(device, ops):
    assert ops.which(zeros(device, 3, layout="texture_width")).numpy()[0] == 5
    for given, chosen in (
        ("row_major", "channels_last"),
        ("texture_channels", "texture_channels"),
        ("texture_width", "row_major"),
    ):
        assert ops.picky(zeros(device, 2, 2, 2, layout=given)).layout == chosen


def test_a_variant_is_forced_by_name_key_or_pattern(device, ops):
    x = zeros(device, 4)
    key = ops.which(x, variant="which_second").key
    for forced in ("which_second", key, f"{key:016x}", f"0x{key:016X}", "*_sec*"):
        assert ops.which(x, variant=forced).numpy()[0] == 2
    assert ops.which(x, variant="which_image*").numpy()[0] == 5
    assert ops.which(x, variant="which_[fe]*").variant == "which_even"
    assert ops.which(x).numpy()[0] == 3


@pytest.mark.parametrize(
    ("forced", "reason"),
    [
        ("which_even", "`N % 2 == 0` is false"),
        ("which_wide", r"workgroup \(1024, 1024, 1\) is outside the device's limits"),
        ("which_never", "`device.vendor == 'none'` is false"),
        ("which_unsure", r"`x.shape\[5\] == 0` failed"),
        ("which_greedy", "400000 bytes, past max_workgroup_memory"),
        ("which_secnod", "no variant 'which_secnod'. The nearest: which_second"),
        (["which_first"], "no variant"),
    ],
)
def test_forcing_overrides_no_rule_and_no_limit(device, ops, forced, reason):
    with pytest.raises(sl.Error, match=reason):
        ops.which(zeros(device, 3), variant=forced)


def test_when_nothing_applies_each_variant_gives_its_reason(device, ops):
    with pytest.raises(sl.Error) as caught:
        ops.picky(zeros(device, 5))
    head, *reasons = str(caught.value).split("\n")
    assert head.startswith("picky(x=f32[5]): no variant applies") and len(reasons) == 6
    assert "  picky_k_channels_last_3: `N % id == 0` is false" in reasons
    with pytest.raises(sl.Error, match="it is for dtype = f32"):
        ops.picky(device.tensor([1, 2]))


def test_pipelines_are_built_on_first_use_and_once(device, open_device):
    with open_device(device.info.backend) as fresh:
        x = zeros(fresh, 8)
        assert fresh.stats.pipelines == 0
        sl.ops.add(x, x)
        assert fresh.stats.pipelines == 1
        sl.ops.add(y := zeros(fresh, 5, 8), y)
        assert fresh.stats.pipelines == 1


def test_values_that_compare_equal_are_not_one_choice(device, ops):
    x = zeros(device, 3)
    for by in (0.0, -0.0, 1000015.0, 1000025.0, np.float32(2), True, np.inf):
        assert ops.which(x, by=by).numpy()[0].tobytes() == np.float32(by).tobytes()


def test_each_specialised_value_has_one_pipeline(device, ops):
    before = device.stats.pipelines
    for by in (1000015.0, 1000025.0, 0.0, -0.0):
        for length in (2, 4, 8):
            assert ops.picky(zeros(device, length), by=by).numpy()[0] == 2 * by
    assert device.stats.pipelines == before + 4


@pytest.mark.parametrize("by", [np.nan, np.inf, -np.inf])
def test_a_specialised_value_that_is_not_finite_is_right_or_refused(device, ops, by):
    if device.info.backend == "wgpu":
        with pytest.raises(sl.Error, match="finite"):
            ops.picky(zeros(device, 2), by=by)
        return
    before = device.stats.pipelines
    for length in (2, 4):
        np.testing.assert_array_equal(ops.picky(zeros(device, length), by=by).numpy(), by)
    assert device.stats.pipelines <= before + 1


def test_ten_thousand_shapes_leave_the_caches_bounded(device, open_device):
    with open_device(device.info.backend) as fresh:
        fresh.context.memory.poison = False
        x = zeros(fresh, 10_000)
        for length in range(1, 10_001):
            x.resize((length,))
            y = sl.ops.neg(x)
        assert y.shape == (10_000,) and not y.numpy().any()
        assert len(fresh.context.dispatcher._choices) == dispatcher.CACHED_CHOICES
        assert fresh.stats.pipelines == 1 and fresh.stats.live_bytes < 100_000
        assert fresh.context.memory._pooled_bytes < 4 << 20


def test_every_dtype_of_a_built_in_op_resolves_from_every_layout(device):
    """For the ops that take tensors of one shape and need no attr."""
    chooser, resolved = device.context.dispatcher, set()
    for name in filter(LIBRARY.variants, LIBRARY.ops):
        op = LIBRARY.op(name)
        attrs = (None,) * len(op.attrs)
        dtypes = {
            c.variant.axes["dtype"] for c in chooser.candidates(LIBRARY, name) if not c.unsupported
        }
        for dtype, layout in itertools.product(dtypes, LAYOUTS):
            forms = [
                Form((4, 4, 4, 4), i.dtype if i.dtype in DTYPES else dtype, layout)
                for i in op.inputs
            ]
            inputs = [
                None if i.optional else [form] if i.variadic else form
                for i, form in zip(op.inputs, forms, strict=True)
            ]
            try:
                bind(op, inputs, attrs, device.info)
            except sl.Error:
                continue
            choice = chooser.choose(LIBRARY, name, inputs, attrs)
            for operand, form in zip(op.inputs, forms, strict=True):
                if (wanted := choice.variant.layouts[operand.name]) != layout:
                    chooser.choose(LIBRARY, "to_layout", [form], (wanted,))
            resolved.add(name)
    assert {"add", "equal", "where", "softmax", "matmul", "conv2d", "concat"} <= resolved
