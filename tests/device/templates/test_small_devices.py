"""Kernels that size their workgroups by the device are right on one of 128 threads."""

from dataclasses import replace

import pytest

from shaderloom.tools.check.options import Options, select
from shaderloom.tools.check.plans import EFFORTS
from shaderloom.tools.check.report import Report
from shaderloom.tools.check.session import Session
from shaderloom.tools.check.trials import Bench
from shaderloom.tools.library import open_library


class SmallBench(Bench):
    @property
    def info(self):
        return replace(super().info, max_workgroup_threads=128, max_workgroup_size=(128, 128, 64))


@pytest.mark.parametrize(
    ("op", "variant"),
    [
        ("add", "add_stream_f32_row_major"),
        ("relu", "relu_stream_bf16_row_major"),
        ("pad", "pad_direct_u8"),
        ("sum", "sum_teams_f32_row_major"),
        ("max", "max_split_f32_row_major_f32"),
        ("min", "min_texels_f32_texture_channels"),
        ("argmax", "argmax_teams_f32"),
        ("cumsum", "cumsum_teams_f32"),
        ("softmax", "softmax_registers_f32_1"),
        ("layer_norm", "layer_norm_split_f32_4"),
    ],
)
def test_a_variant_is_right_with_128_threads(device, op, variant):
    session = Session(SmallBench(device), open_library(None), EFFORTS["quick"], seed=0)
    (group,) = select(session.source, Options(op=op, variant=variant))
    report = Report(tuple(session.check(group)))
    assert len(report.having("passed")) == 1, str(report)
