"""On GPUs that are not here, every op has a variant, and every variant is valid."""

from dataclasses import replace

import pytest
from library_calls import COMPUTED, request, requests_of

from shaderloom.codegen.compilers import shaderc
from shaderloom.codegen.spirv.grammar import Opcode
from shaderloom.codegen.spirv.module import decode
from shaderloom.generated import LIBRARY
from shaderloom.runtime.backends.protocol import Constant
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.errors import Error
from shaderloom.tools.check.absent.validity import problem
from shaderloom.tools.profiles import load_profile, profile_names

pytestmark = pytest.mark.xdist_group("other_gpus")

PROFILES = {name: load_profile(name) for name in profile_names()}
#: What the C++ export assumes of a device until the host says more.
EXPORT_DEFAULT = replace(PROFILES["vulkan_minimum"], max_bindings=8)
SERVED = PROFILES | {"vulkan_minimum": EXPORT_DEFAULT}
SERVED["smallest_with_f16"] = replace(EXPORT_DEFAULT, features=frozenset({"f16"}))
LANES = [(lanes, lanes) for lanes in (4, 8, 16, 32, 64, 128)] + [(8, 32), (32, 64), (4, 128)]


def large_requests(dtype):
    """Sizes from real models, which take other kernels and workgroups than small ones."""
    for shape in [(1, 4096), (1, 151_936), (512, 16_384), (8192, 768)]:
        for op in ("softmax", "layer_norm", "rms_norm", "argmax", "cumsum", "sum", "max"):
            yield request(op, dtype, shape)
        yield request("softmax", dtype, shape, axis=0)
    for rows, depth, columns in [(1, 4096, 4096), (1, 8192, 512), (16, 4096, 4096), (999,) * 3]:
        yield request("matmul", dtype, (rows, depth), (depth, columns))
        yield request("matmul", dtype, (rows, depth), (columns, depth), transpose_b=True)
    for tokens, keys, size in [(1, 300, 64), (1, 8192, 128), (2048, 2048, 128), (77, 77, 40)]:
        yield request("attention", dtype, (1, 8, tokens, size), *[(1, 2, keys, size)] * 2)
    for layout in ("row_major", "channels_last"):
        for weight, groups in [((64, 64, 3, 3), 1), ((256, 64, 1, 1), 1), ((64, 1, 3, 3), 64)]:
            yield request("conv2d", dtype, (8, 64, 56, 56), weight, layout=layout, groups=groups)


def every_request(device):
    """Those in dtypes that the device has."""
    every = [r for op in COMPUTED for found in requests_of(op).values() for r in found]
    every = [
        *{(r.op.name, repr(r[2:])): r for r in every}.values(),
        *large_requests("f32"),
        *large_requests("f16"),
    ]
    return [r for r in every if "f16" in device.features or "'f16'" not in repr(r[2:])]


def unserved(device):
    """An error for each op that some call fails on."""
    dispatcher, errors = Dispatcher(device, LIBRARY, []), {}
    for call in every_request(device):
        try:
            call.choose(dispatcher)
        except Error as error:
            errors.setdefault(call.op.name, str(error)[:400])
    return errors


@pytest.mark.parametrize("profile", SERVED)
def test_every_op_is_served(profile):
    errors = unserved(SERVED[profile])
    assert not errors, "\n".join(errors.values())


def test_four_bindings_serve_every_op_of_up_to_three_tensors():
    for name, error in unserved(PROFILES["vulkan_minimum"]).items():
        op = LIBRARY.op(name)
        flag = 1 if LIBRARY.variants(name)[0].faults else 0
        assert len(op.inputs) + len(op.outputs) + flag > 3, error


def test_metal_gets_no_workgroup_past_256_threads():
    def widest(device):
        dispatcher = Dispatcher(device, LIBRARY, [])
        choices = [call.choose(dispatcher) for call in large_requests("f32")]
        return max(d.workgroup[0] * d.workgroup[1] for c in choices for d in c.dispatches)

    assert widest(PROFILES["apple_m1"]) == 256
    assert widest(PROFILES["h100"]) == 1024
    assert widest(replace(PROFILES["h100"], vendor="apple")) == 256


def devices():
    """The Vulkan profiles, and a device with matrices of each size at each number of lanes."""
    yield from (device for device in PROFILES.values() if device.backend == "vulkan")
    for fewest, most in LANES:
        for size in (8, 16):
            yield replace(
                PROFILES["amd_rdna3"],
                name=f"{fewest} to {most} lanes with matrices of {size}",
                min_subgroup_size=fewest,
                subgroup_size=most,
                matrix_sizes=(size,),
            )


def pipelines(variant, requests, dispatchers):
    """Each different shader and set of constants, with a device that would build it."""
    found = {}
    for dispatcher in dispatchers:
        candidate = dispatcher.candidate(LIBRARY, variant)
        calls = (r.bind(dispatcher.device) for r in requests if not candidate.unsupported)
        choice = next(filter(None, (dispatcher.attempt(c, candidate, ()) for c in calls)), None)
        for dispatch in choice.dispatches if choice else ():
            found.setdefault((dispatch.step, dispatch.constants), dispatcher.device)
    return found


def is_sized_by_constants(code):
    """Whether a specialization constant sets the length of an array."""
    constants = set()
    for opcode, operands in decode(code):
        if opcode in (Opcode.SPEC_CONSTANT, Opcode.SPEC_OP):
            constants.add(operands[1])
        elif opcode == Opcode.ARRAY and operands[2] in constants:
            return True
    return False


@pytest.mark.needs("recent-spirv-tools")
def test_variants_are_valid_with_each_devices_constants(request):
    """Without --every-variant, only those that use subgroups or whose types rest on constants."""
    every = request.config.getoption("--every-variant")
    dispatchers = [Dispatcher(device, LIBRARY, []) for device in devices()]
    problems, validated = [], set()
    for op in COMPUTED:
        for variant, requests in requests_of(op).items():
            code = {step: LIBRARY.shader(op, step, "spv").read_bytes() for step in variant.steps}
            by_lanes = {*variant.requires} - {"f16"}
            if not (every or by_lanes or any(map(is_sized_by_constants, code.values()))):
                continue
            found = pipelines(variant, requests, dispatchers)
            assert {step for step, _ in found} == {*code}, f"no device can choose {variant.name}"
            for (step, constants), device in found.items():
                if (step.key, constants) not in validated:
                    validated.add((step.key, constants))
                    if said := problem(code[step], constants):
                        problems.append(f"{step.name} on {device.name}: {said}")
    assert not problems, "\n".join(problems)
    assert len(validated) > 300


@pytest.mark.needs("shaderc", "spirv-opt", "spirv-val")
def test_an_array_that_vanishes_at_64_lanes_is_found():
    code = shaderc.compile_glsl("""#version 450
        layout(constant_id = 3) const uint lanes = 32u;
        layout(binding = 0) buffer Data { float data[]; };
        shared float loads[128u / (4u * lanes)];
        void main() { data[0] = loads[gl_LocalInvocationIndex]; }""")
    assert problem(code, [Constant(3, "u32", 32)]) is None
    assert "OpTypeArray" in problem(code, [Constant(3, "u32", 64)])
