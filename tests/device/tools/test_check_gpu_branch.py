"""On a software driver, `check` also runs the branch that a kernel keeps for GPUs."""

import pytest

import shaderloom as sl

SPECS = {
    "double.yaml": """
        op: double
        inputs: {x: N}
        outputs: {y: N}
        values: {on_cpu: device.kind == 'cpu'}
        reference: reference.py:double
        kernels:
          direct:
            template: double.wgsl.j2
            axes: {factor: [2, 3]}
            specialize: [on_cpu]
    """,
    "double.wgsl.j2": """
        fn element(i: u32) -> f32 {
          return load_x(i) * select({{ factor }}.0, 2.0, params.on_cpu != 0u);
        }
    """,
    "reference.py": "def double(x): return 2 * x",
}


def test_a_mistake_in_the_branch_for_gpus_is_found(device, write_specs):
    if (device.info.kind, device.info.vendor) == ("cpu", "google"):
        pytest.skip("SwiftShader runs the branch for CPUs alone")
    specs = write_specs(SPECS)
    assert sl.check(specs, variant="double_direct_2", device=device).having("passed")
    with pytest.raises(sl.Error, match="double_direct_3"):
        sl.check(specs, variant="double_direct_3", device=device)
