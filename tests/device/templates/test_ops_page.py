"""docs/ops.md is fresh, and what it lists is there."""

import re
from dataclasses import replace

import ops_page
from shaderloom.runtime.formats import LAYOUTS
from shaderloom.tools import library
from shaderloom.tools.check.plans import EFFORTS, CasePlanner, ruled_out
from shaderloom.tools.check.subjects import subjects

PAGE = ops_page.PAGE.read_text("utf-8")


def test_the_page_is_fresh():
    assert ops_page.render() == PAGE, "run ./nox -s generate"


def calls(variants, dtype, layout, dispatcher):
    """Valid calls with this dtype, from the spec's cases or else from the checker's search."""
    effort = replace(EFFORTS["quick"], cases=1)
    for subject in variants:
        if subject.variant.serves("dtype", dtype) and subject.variant.axes["layout"] == layout:
            planner = CasePlanner(subject, dispatcher, effort, 0)
            if not ruled_out(subject, dispatcher.device):
                yield from (each.choice.call for each in planner.stated() or planner.plan())


def test_every_listed_combination_resolves(device):
    source, dispatcher = library.open_library(None), device.context.dispatcher
    rows = re.findall(r"^\| \[`(\w+)`\]\S+ \|" + r"([\w ]*)\|" * len(LAYOUTS), PAGE, re.M)
    assert [op for op, *_ in rows] == sorted(source.library.ops)
    for op, *cells in rows:
        assert any(cell.strip() for cell in cells), op
        if source.library.op(op).view:
            continue
        variants = subjects(source, op)
        for layout, cell in zip(LAYOUTS, cells, strict=True):
            for dtype in cell.split():
                call = next(calls(variants, dtype, layout, dispatcher), None)
                assert call, f"{op} takes no call in {dtype} and {layout}"
                chosen = dispatcher.untuned(source.library, call, layout).variant
                assert chosen.serves("dtype", dtype) and chosen.axes["layout"] == layout, call
