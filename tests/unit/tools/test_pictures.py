"""Where wrong elements fall, in words and in pictures."""

from xml.etree import ElementTree

import numpy as np
import pytest

from shaderloom.tools.check import pictures
from shaderloom.tools.check.findings import Elements


def elements(shape, *places):
    wrong = np.zeros(shape, bool)
    for place in places:
        wrong[place] = True
    return Elements("y", wrong, wrong, wrong)


@pytest.mark.parametrize(
    ("place", "words"),
    [
        (np.s_[192:], "192 to 199, which is all that follows the last multiple of 64"),
        (np.s_[15::16], "those at 15 in every 16"),
        (np.s_[5], "5"),
        ([1, 2, 3, 9], "1 to 3, 9"),
        ([1, 20, 50, 51, 170], "5 of them, from 1 to 170"),
    ],
)
def test_the_words_name_the_pattern(place, words):
    assert list(pictures.in_words(elements((1, 200), (0, place)))) == [f"axis 1, of 200: {words}"]


def test_both_edges_of_a_tile_show_whatever_the_other_axes():
    found = elements((3, 20, 2, 11), np.s_[1:, 16:], np.s_[1:, :, :, 8:])
    assert "axis 1, of 20: all, but most at 16 to 19" in "\n".join(pictures.in_words(found))
    legend, _, *rows = pictures.as_text(found)
    assert legend.startswith("axis 1 down, axis 3 across")
    assert [row[3:] for row in rows] == ["........+++"] * 16 + ["+" * 11] * 4


def test_one_element_in_millions_shows():
    found = elements((2000, 3000), (1000, 2999))
    _, _, *rows = pictures.as_text(found)
    assert len(rows) <= 24 and [row.split()[0] for row in rows if row.endswith("+")] == ["896"]
    root = ElementTree.fromstring(pictures.as_svg(found, "f(<x> & y)"))
    assert "f(<x> & y)" in root.itertext()
    assert sum(float(item.get("opacity", 0)) >= 0.4 for item in root.iter()) == 1
