"""The sanitizer finds nothing in the built-in library, and computes what the references do.

It takes a seeded sample that has every template, or with --every-variant every axis value of each.
"""

from random import Random

import pytest
from needs import lacking, need

from shaderloom.tools.check.options import Options, select
from shaderloom.tools.check.plans import EFFORTS, CasePlanner
from shaderloom.tools.check.sample import sample
from shaderloom.tools.check.sanitizing import Sanitizer, can_run
from shaderloom.tools.library import open_library

pytestmark = [pytest.mark.needs("shaderc"), pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def sanitizer(open_device):
    with open_device("vulkan") as device:
        return Sanitizer(device.info, open_library(None), EFFORTS["quick"], seed=0)


def runnable(sanitizer, **options):
    groups = select(open_library(None), Options(**options))
    return [s for group in groups for s in group if can_run(s, sanitizer.here)]


def assert_clean(sanitizer, subjects):
    problems = []
    for subject in subjects:
        planner = CasePlanner(subject, sanitizer.here, sanitizer.effort, sanitizer.seed)
        planner.plan()
        verdict = sanitizer.inspect(subject, planner)
        if verdict.mistake or verdict.unchecked or not verdict.lanes:
            problems.append(f"{subject.variant.name}: {verdict.mistake or verdict.unchecked}")
    assert subjects and not problems, "\n".join(problems)


@pytest.mark.parametrize(
    ("op", "variant"),
    [("matmul", "*_tiled_*"), ("matmul", "*_fragments_*"), ("softmax", "*"), ("cumsum", "*")],
)
def test_a_few_kernels(sanitizer, op, variant):
    if "fragments" in variant:
        need("recent-shaderc")
        if "cooperative_matrix" not in sanitizer.here.device.features:
            lacking("a driver with cooperative matrices")
    assert_clean(sanitizer, runnable(sanitizer, op=op, variant=variant)[:1])


@pytest.mark.slow
def test_a_sample(request, sanitizer):
    subjects = runnable(sanitizer)
    every = request.config.getoption("--every-variant")
    chosen = sample(subjects, "0") if every else with_every_template(subjects)
    assert_clean(sanitizer, [subject for subject in subjects if subject in chosen])


def with_every_template(subjects):
    seen, chosen = set(), set()
    for subject in Random(0).sample(subjects, len(subjects)):
        model = subject.model
        folder = model.signature.spec.document.path.parent
        files = {(folder, step.model.template, model.model.product) for step in model.steps}
        if not files <= seen:
            seen |= files
            chosen.add(subject)
    return chosen
