"""Slices, permutes, expands and concats that cost no dispatch, or one for a whole chain."""

import graph_probes
import numpy as np
import pytest
from graph_probes import graph_of, work

import shaderloom as sl
from shaderloom import ops


def calls(graph):
    """Each call's op, with those that it absorbed. A call of several steps is listed once."""
    records = {(r.outputs or i): (r.op, *r.absorbed) for i, r in enumerate(graph.plan())}
    return list(records.values())


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def eagerly(device, function, *arrays):
    return function(*map(device.tensor, arrays)).numpy()


def test_a_chain_of_moves_is_one_copy(device, rng):
    def chain(graph, x):
        turned = ops.permute(x[1:, ::-2], axes=(2, 0, 1))
        return ops.expand(ops.unsqueeze(turned[2:5], [1]), (3, 2, 1, 1))

    graph, x = graph_of(device, chain, x=(4, 6, 7)), normal(rng, 4, 6, 7)
    expected = np.broadcast_to(x[1:, ::-2].transpose(2, 0, 1)[2:5, None], (3, 2, 3, 3))
    np.testing.assert_array_equal(graph.run({"x": x})["y"], expected)
    assert calls(graph) == [("as_strided", "slice", "permute", "slice", "expand")]


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_attention_reads_heads_from_one_projection_and_writes_them_merged(device, rng, dtype):
    if dtype not in ("f32", *device.info.features):
        pytest.skip("the device has no f16")

    def block(x, w_in, w_out):
        batch, tokens, _ = x.shape
        heads = ops.reshape(ops.matmul(x, w_in), (batch, tokens, 3, 2, 16))
        heads = ops.permute(heads, axes=(2, 0, 3, 1, 4))
        mixed = ops.permute(ops.attention(heads[0], heads[1], heads[2]), axes=(0, 2, 1, 3))
        return ops.matmul(ops.reshape(mixed, (batch, tokens, 32)), w_out)

    host = {"f32": np.float32, "f16": np.float16}[dtype]
    weights = normal(rng, 32, 96, dtype=host) / 6, normal(rng, 32, 8, dtype=host) / 6
    graph = sl.Graph(device)
    graph.output("y", block(graph.input("x", ("B", "T", 32), dtype), *map(graph.weight, weights)))
    for batch, tokens in ((2, 19), (1, 18), (2, 3)):
        x = normal(rng, batch, tokens, 32, dtype=host)
        np.testing.assert_array_equal(graph.run({"x": x})["y"], eagerly(device, block, x, *weights))
        assert [call[0] for call in calls(graph)] == ["matmul", "attention", "matmul"]
        assert calls(graph)[1][1:] == ("permute", "slice", "slice", "slice", "permute")


def test_a_product_follows_a_view_only_where_its_best_variant_can(device, rng):
    graph = sl.Graph(device)
    x, w, start = graph.input("x", (40, 48)), graph.input("w", (24, 40)), graph.scalar("start")
    graph.output("y", ops.matmul(x[:, start : start + 16], w[8:, 4:36]))
    feeds = {"x": normal(rng, 40, 48), "w": normal(rng, 24, 40)}

    def run(start):
        y = graph.run(feeds | {"start": start})["y"]
        expected = feeds["x"][:, start : start + 16] @ feeds["w"][8:, 4:36]
        np.testing.assert_allclose(y, expected, atol=1e-4)
        return graph.plan()[-1].variant

    variant = run(0)
    assert calls(graph) == [("matmul", "slice", "slice")]
    before = work(device)
    run(32)
    assert work(device) == before
    assert run(3) == variant
    assert calls(graph) == [("slice",), ("matmul", "slice")]


def test_a_permute_and_a_change_of_layout_cancel(device, rng):
    def block(x, filters, w):
        pixels = ops.permute(ops.conv2d(x, filters, padding=1, groups=8), axes=(0, 2, 3, 1))
        mixed = ops.permute(ops.matmul(ops.layer_norm(pixels), w), axes=(0, 3, 1, 2))
        return ops.conv2d(ops.add(x, mixed), filters, padding=1, groups=8)

    weights, x = (normal(rng, 8, 1, 3, 3), normal(rng, 8, 8)), normal(rng, 2, 8, 5, 6)
    graph = sl.Graph(device)
    image = graph.input("x", ("N", 8, "H", 6), layout="channels_last")
    graph.output("y", ops.to_layout(block(image, *map(graph.weight, weights)), "channels_last"))
    np.testing.assert_allclose(
        graph.run({"x": x})["y"], eagerly(device, block, x, *weights), atol=1e-4
    )
    assert not {call[0] for call in calls(graph)} & {"permute", "to_layout", "as_strided"}
    assert [record.fused for record in graph.plan() if record.op == "matmul"][-1] == ("add",)


def test_a_1d_network_stays_in_channels_last(device, rng):
    def network(x, shift, *filters):
        for weight in filters:
            y = ops.squeeze(ops.conv2d(ops.unsqueeze(x, [2]), weight, padding=(0, 1)), axes=[2])
            x = ops.relu(ops.add(y, shift))
        return ops.permute(x, axes=(0, 2, 1))

    weights = [normal(rng, 8, 1), *(normal(rng, 8, 8, 1, 3) / 4 for _ in range(3))]
    graph = sl.Graph(device)
    graph.output("y", network(graph.input("x", ("N", 8, "T")), *map(graph.weight, weights)))
    for shape in ((1, 8, 12), (3, 8, 7)):
        x = normal(rng, *shape)
        expected = eagerly(device, network, x, *weights)
        np.testing.assert_allclose(graph.run({"x": x})["y"], expected, atol=1e-4)
        assert [call[0] for call in calls(graph)] == ["to_layout", *["conv2d"] * 3]
    (inner,) = graph.plan()[-1].outputs
    last = graph.run({"x": x}, read={"inner": inner})["inner"]
    np.testing.assert_allclose(last.transpose(0, 2, 1), expected, atol=1e-4)


def test_a_group_norm_between_convs_needs_no_conversion(device, rng):
    def network(x, weight, scale):
        return ops.conv2d(ops.group_norm(ops.conv2d(x, weight), 2, scale, scale), weight)

    weights, x = (normal(rng, 8, 8, 1, 1), normal(rng, 8)), normal(rng, 2, 8, 5, 6)
    graph = sl.Graph(device)
    image = graph.input("x", x.shape, layout="channels_last")
    graph.output("y", ops.to_layout(network(image, *map(graph.weight, weights)), "channels_last"))
    expected = eagerly(device, network, x, *weights)
    np.testing.assert_allclose(graph.run({"x": x})["y"], expected, atol=1e-4)
    assert calls(graph) == [("conv2d",), ("group_norm",), ("conv2d",)]


@pytest.mark.parametrize("nested", [False, True])
def test_a_dense_block_grows_in_one_buffer(device, rng, nested):
    def block(x, first, *filters):
        features = [ops.conv2d(x, first)]
        for weight in filters:
            joined = ops.concat(features, axis=1) if features[1:] else features[0]
            new = ops.conv2d(ops.max_pool2d(joined, 3, stride=1, padding=1), weight)
            features = [joined, new] if nested else [*features, new]
        return ops.concat(features, axis=1)

    weights = [normal(rng, 8, channels, 1, 1) / 4 for channels in (4, 8, 16, 24)]
    graph = sl.Graph(device)
    image = graph.input("x", ("N", 4, 5, "W"), layout="channels_last")
    graph.output("y", ops.to_layout(block(image, *map(graph.weight, weights)), "channels_last"))
    for shape in ((2, 4, 5, 6), (1, 4, 5, 3)):
        x = normal(rng, *shape)
        np.testing.assert_allclose(
            graph.run({"x": x})["y"], eagerly(device, block, x, *weights), atol=1e-4
        )
        assert [call[0] for call in calls(graph)] == ["conv2d", *["max_pool2d", "conv2d"] * 3]
        assert all("concat" in call for call in calls(graph)[::2])


def test_a_concat_copies_what_was_not_written_in_place(device, rng):
    def joined(x, w):
        y = ops.matmul(x, w)
        return ops.concat([y, ops.matmul(y, w), ops.softmax(x)], axis=1)

    graph = graph_of(device, lambda graph, x, w: joined(x, w), x=(5, 8), w=(8, 8))
    x, w = normal(rng, 5, 8), normal(rng, 8, 8)
    np.testing.assert_array_equal(graph.run({"x": x, "w": w})["y"], eagerly(device, joined, x, w))
    # The second product reads the concat's buffer, so it cannot write there too.
    assert sorted(calls(graph)) == [
        ("as_strided", "concat"),
        ("matmul",),
        ("matmul", "concat"),
        ("softmax", "concat"),
    ]


def test_a_concat_of_views_is_one_dispatch(device, rng):
    def rolled(graph, x):
        return ops.concat([x[:, 3:], x[:, :3], x[::-1, 1:2]], axis=1)

    graph, x = graph_of(device, rolled, x=(2, 7, 8)), normal(rng, 2, 7, 8)
    expected = np.concatenate([np.roll(x, -3, 1), x[::-1, 1:2]], 1)
    np.testing.assert_array_equal(graph.run({"x": x})["y"], expected)
    assert [(r.op, *r.absorbed) for r in graph.plan()] == [("concat", "slice", "slice", "slice")]


@pytest.mark.parametrize("unit", [4, 1])
def test_a_concat_takes_many_inputs_in_each_dispatch(device, rng, unit):
    arrays = {f"x{n}": normal(rng, 3, unit * (n % 5)) for n in range(67)}
    shapes = {name: array.shape for name, array in arrays.items()}
    graph = graph_of(device, lambda graph, *parts: ops.concat(parts, axis=1), **shapes)
    np.testing.assert_array_equal(graph.run(arrays)["y"], np.hstack(list(arrays.values())))
    counts = (64, 16, 7, 3) if unit == 4 else (64, 16, 3)
    together = next(count for count in counts if count < device.info.max_bindings)
    assert len(graph.plan()) == -(-len(arrays) // together)


def test_a_slice_of_state_keeps_what_it_saw(device, build_library, rng):
    own, start = graph_probes.library(build_library), normal(rng, 4, 8)
    graph, tensor = sl.Graph(device), device.tensor(start)
    cache = graph.state(tensor)
    first, last = cache[:2], cache[2:]
    own.put(cache, last, 0)
    graph.output("before", ops.softmax(first))
    graph.output("first", first)
    graph.output("after", cache[:2])
    results = graph.run()
    np.testing.assert_array_equal(results["first"], start[:2])
    np.testing.assert_array_equal(results["before"], eagerly(device, ops.softmax, start[:2]))
    np.testing.assert_array_equal(results["after"], start[2:])


def test_any_moved_value_can_be_read(device, rng):
    graph = sl.Graph(device)
    x = graph.input("x", (4, 3, 8))
    inner = ops.softmax(x)
    turned = ops.permute(inner, axes=(1, 0, 2))
    graph.output("y", ops.concat([turned, ops.softmax(turned[:, 1:])], axis=1))
    feeds = {"x": normal(rng, 4, 3, 8)}
    results = graph.run(feeds, read={"inner": inner, "turned": turned})
    np.testing.assert_array_equal(results["inner"], eagerly(device, ops.softmax, feeds["x"]))
    np.testing.assert_array_equal(results["turned"], results["inner"].transpose(1, 0, 2))
    np.testing.assert_array_equal(graph.run(feeds)["y"], results["y"])
    np.testing.assert_array_equal(results["y"][:, :4], results["turned"])


def test_independent_branches_share_their_barriers(device, build_library, rng):
    own = graph_probes.library(build_library)

    def branches(graph, x, wide):
        for _ in range(2):
            x, wide = own.flip(own.flip(x)), own.flip(own.flip(wide))
        graph.output("wide", wide)
        return x

    graph = graph_of(device, branches, x=(2, 3), wide=(16, 16))
    feeds = {"x": normal(rng, 2, 3), "wide": normal(rng, 16, 16)}
    results = graph.run(feeds)
    np.testing.assert_array_equal(results["y"], feeds["x"])
    np.testing.assert_array_equal(results["wide"], feeds["wide"])
    assert [record.barrier for record in graph.plan()] == [False, False, *[True, False] * 3]


def test_work_does_not_run_early_at_the_cost_of_memory(device, build_library):
    own = graph_probes.library(build_library)
    graph = sl.Graph(device)
    y, seed = graph.input("x", (1, 64)), graph.input("seed", (64, 1))
    for layer in range(12):
        y = own.dense(y, own.dense(seed, graph.weight(np.full((1, 64), layer, np.float32))))
    graph.output("y", y)
    graph.resize({"x": (1, 64), "seed": (64, 1)})
    large = [record.shape == (64, 64) for record in graph.plan()]
    assert max(np.cumsum(np.where(large, 1, -1))) <= 2


USERS = {
    "ops.yaml": """
        op: odd_rows
        inputs: {x: "R, C"}
        outputs: {y: "R // 2, C"}
        moves: {input: x, offset: C, strides: "[2 * C, 1]"}
        kernels: {plain: {template: odd_rows.wgsl.j2}}
        ---
        op: negated
        inputs: {x: ...}
        outputs: {y: ...}
        kernels: {plain: {template: negated.wgsl.j2, strided: [x, y]}}
        ---
        op: misdeclared
        inputs: {x: "R, C"}
        outputs: {y: "R // 2, C"}
        moves: {input: x, offset: 2 * C, strides: "[2 * C, 1]"}
        kernels: {plain: {template: odd_rows.wgsl.j2}}
        """,
    "odd_rows.wgsl.j2": """
        fn element(i: u32) -> f32 { return load_x(i + (i / params.C + 1u) * params.C); }
        """,
    "negated.wgsl.j2": "fn element(i: u32) -> f32 { return -load_x(i); }",
}


@pytest.fixture(scope="module")
def users(build_library):
    return build_library(USERS).ops


def test_a_users_ops_take_part(device, users, rng):
    def both(graph, x):
        return ops.concat([users.negated(users.odd_rows(x)), users.negated(x[:3, ::-1])], axis=1)

    graph, x = graph_of(device, both, x=(6, 8)), normal(rng, 6, 8)
    np.testing.assert_array_equal(graph.run({"x": x})["y"], -np.hstack([x[1::2], x[:3, ::-1]]))
    assert calls(graph) == [("negated", "odd_rows", "concat"), ("negated", "slice", "concat")]
    np.testing.assert_array_equal(eagerly(device, users.negated, x), -x)


def test_moves_that_leave_the_input_are_refused(device, users, rng):
    graph = graph_of(device, lambda graph, x: users.misdeclared(x), x=(6, 8))
    with pytest.raises(sl.Error, match="the `moves` of its spec"):
        graph.run({"x": normal(rng, 6, 8)})


def test_a_strided_operand_cannot_be_indexed_as_a_dense_one(build_library):
    raw = {"negated.wgsl.j2": "fn element(i: u32) -> f32 { return -x_data[i]; }"}
    with pytest.raises(sl.Error, match="pass each offset through place_x"):
        build_library(USERS | raw)
