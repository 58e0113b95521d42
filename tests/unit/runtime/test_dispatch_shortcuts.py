"""Fused scores and remembered routes choose, and refuse, as the plain rules do."""

from collections import Counter
from dataclasses import replace
from math import inf, nan
from random import Random

import pytest
from export_harness import DEVICES

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch import dispatcher
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.ranking import Ranking, ranked
from shaderloom.runtime.formats import LAYOUTS, Form

SIZES = (0, 1, 1, 3, 4, 8, 16, 33, 64, 64, 128, 500, 1024, 4096, 70001)
# For each op, its inputs with a letter for each size, and values for its attrs.
CALLS = {
    "add": (("ncw", "cw"), {}),
    "concat": ((["ncw", "mcw"],), {"axis": (0, 0, 1, 0.0)}),
    "softmax": (("ncw",), {"axis": (-1, 1, 1.0, True, 3)}),
    "matmul": (("mk", "kn", "n?", "mn?"), {"transpose_b": (None, False, 1), "low": (0.0, -0.0)}),
    "conv2d": (("1chw", "ocff", "o?", None), {"padding": (0, 1, [1, 2], -1), "stride": (1, 2)}),
}


def random_call(random, name):
    patterns, choices = CALLS[name]
    sizes = {"1": 1, "f": random.choice((1, 3))}
    dtype = random.choice(("f32", "f16"))

    def form(pattern):
        if isinstance(pattern, list):
            return [form(item) for item in pattern]
        if pattern is None or (pattern.endswith("?") and random.random() < 0.5):
            return None
        shape = [sizes.setdefault(letter, random.choice(SIZES)) for letter in pattern.strip("?")]
        shape[-1] += random.random() < 0.03
        layout = (
            random.choice([*LAYOUTS]) if len(shape) > 2 and random.random() < 0.5 else "row_major"
        )
        return Form(tuple(shape), "i32" if random.random() < 0.02 else dtype, layout)

    attrs = (random.choice(choices.get(attr.name, [None])) for attr in LIBRARY.op(name).attrs)
    return [form(pattern) for pattern in patterns], tuple(attrs)


def outcome(choose, *arguments):
    try:
        choice = choose(*arguments)
    except sl.Error as error:
        return str(error)
    return replace(choice, call=repr(sorted(vars(choice.call.env).items())))


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: device.name)
def test_choices_and_refusals_are_those_of_the_plain_rules(device, monkeypatch):
    random = Random(0)
    quick, plain = Dispatcher(device, LIBRARY, []), Dispatcher(device, LIBRARY, [])
    calls = [(name, *random_call(random, name)) for name in CALLS for _ in range(300)]
    found = [outcome(quick.choose, LIBRARY, *call) for call in calls]

    def plainly(name, inputs, attrs):
        return plain.untuned(LIBRARY, bind(LIBRARY.op(name), inputs, attrs, device), None)

    monkeypatch.setattr(Ranking, "best", lambda self, call: None)
    for call, result in zip(calls, found, strict=True):
        assert result == outcome(plainly, *call), call
    served = Counter(result.variant for result in found if not isinstance(result, str))
    assert len(served) > 15 and 300 < served.total() < len(calls) - 300


@pytest.fixture
def product():
    """A call, and the variants that compete for it."""
    op, chooser = LIBRARY.op("matmul"), Dispatcher(DEVICES[0], LIBRARY, [])
    inputs = [Form((64, 64), "f32", "row_major")] * 2 + [None, None]
    call = bind(op, inputs, [None] * len(op.attrs), DEVICES[0])
    return call, chooser._grouped(LIBRARY, call)[LIBRARY, "row_major"]


def test_the_built_in_scores_are_fused(product):
    call, variants = product
    assert Ranking(LIBRARY, variants).best(call) is ranked(call, variants)[0]


@pytest.mark.parametrize(
    ("scores", "winner"),
    [([1.0, 2.0, 2.0], 1), ([1.0, nan, 0.0], None), ([-inf] * 3, None), ([1.0], None)],
)
def test_fused_scores_decide_only_where_they_are_sound(product, scores, winner):
    call, variants = product

    def fused(env):
        return scores

    alternatives = [replace(variants[place], scores=fused, place=place) for place in range(3)]
    assert Ranking(LIBRARY, alternatives).best(call) is (winner and alternatives[winner])


def test_routes_are_bounded(monkeypatch):
    monkeypatch.setattr(dispatcher, "CACHED_CHOICES", 8)
    chooser = Dispatcher(DEVICES[0], LIBRARY, [])
    for alpha in range(30):
        chooser.choose(LIBRARY, "leaky_relu", [Form((4,), "f32", "row_major")], (alpha,))
    assert 0 < len(chooser._routes) <= 8
