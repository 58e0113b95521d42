"""Built-in ops raise exactly when their preconditions break, which valid data cannot show."""

import itertools
import math
import operator

import numpy as np
import pytest

import shaderloom as sl
from shaderloom import ops

LEAST, MOST = -(2**31), 2**31 - 1
EDGES = [LEAST, LEAST + 1, -65536, -46341, -2, -1, 0, 1, 2, 31, 32768, 46340, 46341, MOST]


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def power(a, b):
    if b < 0:
        return a ** (b % 2) if abs(a) == 1 else 0
    return a ** min(b, 64 + b % 2)


EXACT = {
    "checked_add": operator.add,
    "checked_sub": operator.sub,
    "checked_mul": operator.mul,
    "checked_pow": power,
    "checked_div": quotient,
    "checked_mod": operator.mod,
    "checked_fmod": lambda a, b: a - quotient(a, b) * b,
    "checked_neg": operator.neg,
    "checked_abs": abs,
}


def assert_exact_or_error(name, result, expected):
    if np.min(expected) >= LEAST and np.max(expected) <= MOST:
        np.testing.assert_array_equal(result.numpy(), expected)
    else:
        with pytest.raises(sl.Error, match=f"{name}: a result does not fit"):
            result.numpy()


@pytest.mark.parametrize("name", EXACT)
def test_arithmetic_is_exact_or_an_error(device, name):
    tensors = {value: device.tensor([value]) for value in EDGES}
    for values in itertools.product(EDGES, repeat=1 if name[-3:] in ("neg", "abs") else 2):
        result = getattr(ops, name)(*(tensors[value] for value in values))
        try:
            assert_exact_or_error(name, result, [EXACT[name](*values)])
        except ZeroDivisionError:
            with pytest.raises(sl.Error, match=f"{name}: a divisor is 0"):
                result.numpy()


@pytest.mark.parametrize("length", [5, 100, 3000])
def test_only_a_result_that_is_stored_has_to_fit(device, rng, length):
    def spread(values, filler):
        line = np.full(length, filler)
        line[np.sort(rng.choice(length, len(values), replace=False))] = values
        return line

    for terms in [MOST, MOST, LEAST], [MOST, 1], [LEAST, -1], [LEAST] * 2, [MOST, LEAST, MOST]:
        line = spread(terms, 0)
        x = device.tensor(line)
        assert_exact_or_error("checked_sum", ops.checked_sum(x), line.sum())
        assert_exact_or_error("checked_cumsum", ops.checked_cumsum(x), line.cumsum())
    line = np.append(spread([MOST], 0), 1)
    exclusive = ops.checked_cumsum(device.tensor(line), exclusive=True)
    np.testing.assert_array_equal(exclusive.numpy(), line.cumsum() - line)
    for factors in [65536] * 4, [65536, 65536, 0], [65536, -32768], [-65536, -32768], [7, -3, -2]:
        product = ops.checked_prod(device.tensor(spread(factors, 1)))
        assert_exact_or_error("checked_prod", product, math.prod(factors))


def test_a_cast_refuses_finite_values_that_do_not_fit(device):
    for value in (2.0**31, 2.0**31 - 128, -(2.0**31), -(2.0**31) - 256, -2.9, 1e30):
        assert_exact_or_error("checked_cast", ops.checked_cast(device.tensor([value])), int(value))
    others = ops.checked_cast(device.tensor([np.inf, -np.inf, np.nan]))
    assert others.numpy().tolist() == [MOST, LEAST, 0]


@pytest.mark.parametrize("width", [3, 4])
@pytest.mark.parametrize("index", [5, 7, -6, LEAST, MOST])
def test_only_the_checked_gather_refuses_an_index_out_of_range(device, width, index):
    table, indices = device.tensor(np.ones((5, width))), device.tensor([-5, index, 4])
    assert ops.gather(table, indices).numpy()[:, 0].tolist() == [1, 0, 1]
    with pytest.raises(sl.Error, match="checked_gather: an index is out of range"):
        ops.checked_gather(table, indices).numpy()


def test_require_tests_every_element_of_its_condition(device):
    condition = np.arange(1000) != 999
    with pytest.raises(sl.Error, match="require: an element"):
        ops.require(device.tensor([1.0]), device.tensor(condition)).numpy()


@pytest.mark.parametrize("start", [7, 8, -1, MOST, LEAST])
@pytest.mark.parametrize("name", ["append_kv", "rotary_qkv", "rotary_embedding"])
def test_two_tokens_must_fit_in_a_cache_or_table_of_eight(device, name, start):
    def ones(*shape):
        return device.tensor(np.ones(shape))

    def run(*starts):
        position, new, table = device.tensor(starts), ones(2, 2, 1, 4), ones(8, 2)
        caches = ones(2, 8, 1, 4), ones(2, 8, 1, 4)
        if name == "append_kv":
            ops.append_kv(new, new, *caches, position, heads_first=False)
        elif name == "rotary_qkv":
            ops.rotary_qkv(ones(2, 2, 3, 4), table, table, *caches, position)
        else:
            ops.rotary_embedding(new, table, table, position=position, heads_first=False)
        device.wait()

    with pytest.raises(sl.Error, match=f"^{name}: "):
        run(0, start)
    run(0, 6)


@pytest.mark.parametrize("row", [8, -1])
def test_position_ids_must_be_rows_of_the_tables(device, row):
    x, table = device.tensor(np.ones((1, 1, 2, 4))), device.tensor(np.ones((8, 2)))
    with pytest.raises(sl.Error, match="rotary_embedding: a token's position"):
        ops.rotary_embedding(x, table, table, device.tensor([[7, row]])).numpy()


@pytest.mark.parametrize(
    ("kernel", "tokens"),
    [("decode_f", 1), ("decode_split", 1), ("prefill_f32", 9), ("prefill_fragments", 9)],
)
def test_attention_refuses_a_position_past_its_keys(device, kernel, tokens):
    fragments = kernel == "prefill_fragments"
    if fragments and "cooperative_matrix" not in device.info.features:
        pytest.skip("needs cooperative_matrix")
    q, k = (np.ones((2, 1, n, 8), np.float16 if fragments else np.float32) for n in (tokens, 20))
    q, k = device.tensor(q), device.tensor(k)

    def attend(start, offset):
        position, variant = device.tensor([0, start]), f"attention_{kernel}*"
        return ops.attention(q, k, k, position=position, offset=offset, variant=variant).numpy()

    for start, offset in (21 - tokens, 0), (21, -tokens), (MOST, 0):
        with pytest.raises(sl.Error, match="attention: `position` makes more keys live"):
            attend(start, offset)
    np.testing.assert_allclose(attend(20 - tokens, 0), 1, rtol=1e-3)
    np.testing.assert_allclose(attend(20, -tokens)[1], 1, rtol=1e-3)
