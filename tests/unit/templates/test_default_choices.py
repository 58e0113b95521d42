"""The costs are fitted on one large GPU, and must still choose sanely on smaller ones."""

from dataclasses import replace

import pytest
from export_harness import DEVICES

from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.formats import Form


@pytest.mark.parametrize("multiprocessors", [4, 16, 40, 132])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_matmul_tile_suits_its_rows(multiprocessors, dtype):
    device = replace(DEVICES[1], multiprocessors=multiprocessors, features=frozenset({"f16"}))
    dispatcher = Dispatcher(device, LIBRARY, [])
    attrs = (None,) * len(LIBRARY.op("matmul").attrs)

    def chosen(rows):
        a, b = (Form((height, 4096), dtype, "row_major") for height in (rows, 4096))
        return dispatcher.choose(LIBRARY, "matmul", [a, b, None, None], attrs).variant

    one, many = chosen(1), chosen(4096)
    assert (one.kernel, one.axes["tile"]["rows"]) == ("matvec", 1)
    assert (many.kernel, many.axes["tile"]["m"]) == ("tiled", 128)
