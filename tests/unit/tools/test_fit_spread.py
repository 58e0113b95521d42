"""The calls that a fit times, and what the regression makes of a few timings."""

from math import prod
from random import Random
from statistics import geometric_mean

import pytest

from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.ranking import score
from shaderloom.runtime.dispatch.work import operations_of
from shaderloom.runtime.errors import Error
from shaderloom.runtime.tuning.fits import Fit, Fits
from shaderloom.tools.check.spread import MOST_ELEMENTS, Spread
from shaderloom.tools.check.subjects import subjects
from shaderloom.tools.fit import regression
from shaderloom.tools.fit.kernels import Kernels
from shaderloom.tools.library import open_library
from shaderloom.tools.profiles import load_profile

DEVICE = load_profile("h100")
DISPATCHER = Dispatcher(DEVICE, LIBRARY, [])
SPEC = """\
op: first
inputs: {x: "R, C", other: "S, C"}
outputs: {y: R}
attrs: {flip: {type: bool, default: false}}
assert: [S == 2 * R]
typical: {C: 32..64}
kernels:
  plain: {template: first.wgsl.j2, when: C % 32 == 0}
"""


def kernels_of(op):
    model = LIBRARY.cost_model(op)
    costed = [s for s in subjects(open_library(None), op) if model.estimates[s.variant.name].entry]
    return Kernels(op, LIBRARY, LIBRARY, costed, DISPATCHER.own_costs(LIBRARY, op) or model.usual)


def calls_of(subjects, seed, count, most_work):
    spread, random = Spread([subjects], DEVICE), Random(seed)
    return [drawn[1] for _ in range(count) if (drawn := spread.draw(random, most_work))]


@pytest.mark.parametrize("op", LIBRARY.costed)
def test_every_built_in_op_with_costs_gets_varied_calls_within_the_limit(op):
    kernels = kernels_of(op)
    for most_work in (1 << 22, 1e11):
        calls = calls_of(kernels.subjects, 0, 30, most_work)
        assert len({tuple(call.outputs) for call in calls}) >= 10
        assert most_work / 1000 < max(map(operations_of, calls)) <= most_work
        assert all(prod(shape) <= MOST_ELEMENTS for call in calls for shape, _ in call.outputs)


def own_subjects(write_specs, spec):
    shader = "fn element(i: u32) -> f32 { return load_x(i * params.C) + load_other(0u); }"
    folder = write_specs({"first.yaml": spec, "first.wgsl.j2": shader})
    return subjects(open_library(folder), "first")


@pytest.mark.needs("shaderc")
def test_calls_meet_the_assertions_and_the_variant_s_conditions(write_specs):
    calls = calls_of(own_subjects(write_specs, SPEC), 0, 20, 1e9)
    assert len({call.env.R for call in calls}) > 10
    assert all(c.env.S == 2 * c.env.R and c.env.C in (32, 64) and not c.env.flip for c in calls)


@pytest.mark.needs("shaderc")
@pytest.mark.parametrize(
    ("typical", "cause"),
    [
        ("D: [1]", "`D` is not a dimension"),
        ("C: 64..32", "does not say what `C` is"),
        ("C: [0]", "whole numbers above 0"),
        ("flip: [3]", "must be True or False"),
    ],
)
def test_a_mistake_in_typical_has_its_place(write_specs, typical, cause):
    found = own_subjects(write_specs, SPEC.replace("C: 32..64", typical))
    with pytest.raises(Error, match=f"(?s)first.yaml:6.*{cause}"):
        calls_of(found, 0, 1, 1e9)


def test_a_few_noisy_timings_find_the_choices_of_an_unlike_device(tmp_path):
    kernels, random = kernels_of("matmul"), Random(0)
    buffers = [s for s in kernels.subjects if s.variant.axes["layout"] == "row_major"]

    def choosing_by(costs):
        fit = Fit.of("matmul", kernels.model, costs, builtin=True)
        return DISPATCHER.with_costs(Fits(tmp_path, [fit]))

    def micros(call):
        able = (c for c in truth.candidates(LIBRARY, "matmul") if truth.attempt(call, c, ()))
        alike = (c.variant for c in able if c.variant.axes["layout"] == "row_major")
        return {v.name: -score(v, call) for v in alike if kernels.entry(v.name)}

    # Every time is a hundred times as long, and each kernel and each term is off by its own factor.
    factors, costs = {}, list(kernels.before)
    for term in (term for term in kernels.terms if not term.is_count):
        names = (term.entry.partition(".")[0], term.name)
        off = prod(factors.setdefault(name, random.lognormvariate(0, 1)) for name in names)
        costs[term.place] = 100 * term.guess * off
    truth, timings = choosing_by(costs), []
    for call in calls_of(buffers, 1, 50, 1e11):
        times = list(micros(call).items())
        some = random.sample(times, min(len(times), 6))
        noisy = {name: time * random.lognormvariate(0, 0.05) / 1e6 for name, time in some}
        timings.append(regression.Timing(call, noisy))
    fitted = choosing_by(regression.fit(kernels, timings).costs)

    losses = {DISPATCHER: [], fitted: []}
    for call in calls_of(buffers, 2, 40, 1e11):
        times = micros(call)
        for dispatcher, own in losses.items():
            own.append(
                times[dispatcher.untuned(LIBRARY, call, None).variant.name] / min(times.values())
            )
    assert geometric_mean(losses[fitted]) < 1.1 < 1.3 < geometric_mean(losses[DISPATCHER])
