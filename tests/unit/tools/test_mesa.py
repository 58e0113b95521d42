"""Registers and spills from Mesa's compilers, for GPUs that are not here."""

import pytest

import shaderloom as sl
from shaderloom.tools.check.absent.mesa import MesaCompiler, Unavailable
from shaderloom.tools.profiles import read_profile

pytestmark = pytest.mark.mesa

# Each value is needed in every turn of the loop, so all are live at once.
FILES = {
    "hoard.yaml": """
        op: hoard
        inputs: {x: N}
        outputs: {y: N}
        kernels:
          plain: {template: hoard.wgsl.j2, axes: {live: [4, 400]}, score: live}
    """,
    "hoard.wgsl.j2": """
        fn element(i: u32) -> f32 {
          {% for n in range(live) %}
          var v{{ n }} = load_x(i) + {{ n }}.0;
          {% endfor %}
          for (var turn = 0u; turn < params.N; turn++) {
            {% for n in range(live) %}
            v{{ n }} *= v{{ (n + 1) % live }};
            {% endfor %}
          }
          return v0;
        }
    """,
}


def compiler_of(profile):
    """Debian has no shim for Intel, so that alone may be missing."""
    mesa = read_profile(profile).mesa
    try:
        compiler = MesaCompiler(mesa)
    except Unavailable as error:
        if "libintel_noop_drm_shim.so is not under" in str(error):
            pytest.skip(str(error))
        raise
    compiler.close()
    return compiler


@pytest.mark.parametrize("profile", ["amd_rdna3", "adreno_740", "apple_m1", "intel_iris_xe"])
def test_a_kernel_that_keeps_too_much_is_seen_to_spill(write_specs, profile):
    compiler_of(profile)
    report = sl.check(write_specs(FILES), profile=profile, effort="quick")
    few, many = (outcome.usage for outcome in report.outcomes)
    assert few.spills == 0 and 0 < few.registers < many.registers and many.spills > 100
    assert "SPILLS hoard_plain_400 has" in str(report) and "SPILLS hoard_plain_4 " not in str(
        report
    )


@pytest.mark.parametrize(
    "name",
    ["amd_rdna3", "adreno_740", "adreno_630", "intel_iris_xe", "intel_lunar_lake", "intel_arc"],
)
def test_a_profile_says_what_its_driver_does(name):
    profile, compiler = read_profile(name), compiler_of(name)
    for field in ("features", "subgroup_size", "matrix_shapes", "max_workgroup_memory"):
        assert getattr(profile.device, field) == getattr(compiler.info, field)


@pytest.mark.parametrize(
    ("profile", "op", "variant"),
    [
        ("adreno_630", "dft", "*chirp*"),
        ("adreno_740", "dft", "*chirp*complex"),
        ("adreno_740", "rnn", "*"),
        ("adreno_740", "rotary_attention", "*whole_512*f32"),
        ("apple_m1", "dft", "*chirp*complex"),
        ("apple_m1", "scaled_conv2d", "*tiled_f32*"),
        ("intel_iris_xe", "conv3d", "*"),
        ("intel_iris_xe", "normed_matmul_q5_k", "*"),
        ("intel_iris_xe", "rotary_attention", "*"),
        ("intel_lunar_lake", "scaled_conv2d", "*f16*"),
        ("intel_arc", "matmul_q4_0", "*f16*"),
    ],
)
def test_defaults_near_the_limit_of_registers_do_not_spill_heavily(profile, op, variant):
    compiler_of(profile)
    report = sl.check(op=op, variant=variant, profile=profile, effort="quick")
    assert any(outcome.picks and outcome.usage for outcome in report.outcomes)
    assert not report.spilling
