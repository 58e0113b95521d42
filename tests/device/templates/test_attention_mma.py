"""Attention's `mma` kernels on any device, with NVIDIA's instruction played in software."""

import numpy as np
import pytest
from needs import need
from played_mma import played_files

import shaderloom as sl
from shaderloom.templates.attention import reference

SPECS = """
    extends: attention
    parts:
      played:
        include: shaderloom/attention/attention.yaml:mma_tiles
        params: {zero: 0}
        bounds_checks: false
        axes:
          dtype: [f16]
          mask_dtype: [f16]
      step:
        template: played.glsl.j2
        specialize: [steps, panels]
        workgroup: threads
    kernels:
      played:
        include: [played, shaderloom/attention/attention.yaml:whole, step]
        axes:
          known_layout: [true, false]
          tile:
            - {name: staged, teams: 4, slices: 1, down: 1, keys: 16, inner: true, columns: 64}
            - {name: sliced, teams: 1, slices: 2, down: 2, keys: 32, inner: false, columns: 64}
        exclude: not known_layout and tile.name != 'sliced'
      shared_out:
        include: [played, shaderloom/attention/attention.yaml:split]
        axes:
          known_layout: [true, false]
          tile: [{name: sliced, teams: 1, slices: 2, down: 1, keys: 16, inner: false, columns: 64}]
        steps:
          attend: {include: step}
"""
DEFAULTS = {
    "heads_first": True,
    "causal": False,
    "offset": 0,
    "window": (-1, -1),
    "scale": 0.0,
    "softcap": 0.0,
}
TOKENS, KEYS = 21, 100


@pytest.fixture(scope="module")
def played(build_library, open_device):
    need("recent-shaderc")
    files = {"played.yaml": SPECS, **played_files("attention/prefill_mma.glsl.j2")}
    with open_device("vulkan", libraries=[build_library(files)]) as device:
        if "cooperative_matrix" not in device.info.features:
            pytest.skip("the device lacks cooperative_matrix")
        yield device
        device.wait()


def calls(rng):
    """Each call's options, and the keys that it hides from every query."""
    mask = np.float16(rng.standard_normal((2, TOKENS, KEYS)))
    mask[0, 3] = -np.inf
    keep = np.arange(KEYS) % 3 != 1
    yield {}, []
    yield {"mask": mask}, []
    yield {"mask": mask[:, :, :77].copy(), "softcap": 2.0, "nan_rows": "nan"}, np.r_[77:KEYS]
    yield {"mask": mask, "keep": keep, "fill": -2.0}, ~keep
    yield {"mask": mask, "keep": keep, "nan_rows": "zero"}, ~keep
    yield {"causal": True, "offset": 75, "window": (70, -1)}, np.r_[:5, 96:KEYS]
    yield {"causal": True, "position": np.array([30])}, np.r_[51:KEYS]


@pytest.mark.parametrize(
    "variant",
    [
        "played_known_layout_staged",
        "played_known_layout_sliced",
        pytest.param("played_noknown_layout", marks=pytest.mark.slow),
        pytest.param("shared_out_known_layout", marks=pytest.mark.slow),
        pytest.param("shared_out_noknown_layout", marks=pytest.mark.slow),
    ],
)
def test_each_way_to_walk_the_keys(played, rng, variant):
    for options, hidden in calls(rng):
        shapes = (1, 2, TOKENS, 40), (1, 1, KEYS, 40), (1, 1, KEYS, 72)
        q, k, v = (np.float16(rng.standard_normal(shape)) for shape in shapes)
        want = reference.attention(*map(np.float64, (q, k, v)), **DEFAULTS | options)
        k[:, :, hidden] = np.nan
        if "position" in options:
            v[:, :, hidden] = np.inf
        given = {n: played.tensor(x) if hasattr(x, "shape") else x for n, x in options.items()}
        y = sl.ops.attention(
            *map(played.tensor, (q, k, v)), variant=f"attention_{variant}*", **given
        )
        np.testing.assert_allclose(y.numpy(), want, 3e-3, 3e-3, err_msg=str(list(options)))
