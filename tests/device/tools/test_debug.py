"""`debug_print`, and the reporting of stray accesses, on a device that is debugged."""

import re

import numpy as np
import pytest

import shaderloom as sl

SPEC = """
    op: copy
    inputs: {x: N}
    outputs: {y: N}
    attrs: {reach: {type: u32, default: 0}, slot: {type: u32, default: 0}}
    kernels:
      wgsl: {template: copy.wgsl.j2}
      unchecked: {template: copy.wgsl.j2, bounds_checks: false}
      glsl: {template: copy.glsl.j2}
    each_kernel: {workgroup: 4, grid: "ceil_div(N, 4)"}
"""
FILES = {
    "copy.yaml": SPEC,
    "copy.wgsl.j2": """
        {# This line is in the template alone. #}
        var<workgroup> held: array<f32, 4>;
        fn run(global: vec3u) {
          let i = global.x;
          if i >= params.N { return; }
          let value = load_x(i + params.reach);
          if i == 5u {
            debug_print(value, -i32(i));
            debug_print("many // {}; {} /* {}: {}", vec4f(0.5), vec4u(i), i > 2u, params.N);
          }
          if params.slot > 0u { held[params.slot] = value; }
          store_y(i, value);
        }
    """,
    "copy.glsl.j2": """
        {# This line is in the template alone. #}
        shared float held[4];
        void run(uvec3 group, uvec3 local) {
          uint i = group.x * 4u + local.x;
          if (i >= params.N) return;
          float value = load_x(i + params.reach);
          if (i == 5u)
            debug_print(value, -int(i));
          if (i==5) debug_print("many // {}; {} /* {}: {}", vec4(0.5), uvec4(i), i > 2u, params.N);
          if (i == 9u) carried(i);
          if (params.slot > 0u) held[params.slot] = value;
          store_y(i, value);
        }
        #wgsl
        fn carried(i: u32) {
          debug_print("carried", i);
        }
        #endwgsl
    """,
}
X = np.arange(8, dtype=np.float32) * 1.5


@pytest.fixture(scope="module")
def library(build_library):
    return build_library(FILES)


@pytest.fixture(scope="module")
def debugged(_shared_device, open_device):
    with open_device(_shared_device.info.backend, debug=True) as device:
        yield device


@pytest.fixture(params=["wgsl", "unchecked", "glsl"])
def kernel(request, debugged):
    if request.param == "glsl" and debugged.info.backend == "wgpu":
        pytest.skip("GLSL runs on Vulkan only")
    return request.param


def file_of(kernel):
    return "copy.glsl.j2" if kernel == "glsl" else "copy.wgsl.j2"


def test_chosen_threads_print(library, debugged, kernel, capsys):
    y = library.ops.copy(debugged.tensor(X), variant=f"copy_{kernel}")
    assert (y.numpy() == X).all()
    signed = "-int(i)" if kernel == "glsl" else "-i32(i)"
    assert capsys.readouterr().out.splitlines() == [
        f"{file_of(kernel)}:8 [group 1,0,0 thread 1] value = 7.5, {signed} = -5",
        f"{file_of(kernel)}:9 [group 1,0,0 thread 1] "
        "many // (0.5, 0.5, 0.5, 0.5); (5, 5, 5, 5) /* true: 8",
    ]
    if kernel == "glsl":
        library.ops.copy(debugged.zeros(10), variant="copy_glsl")
        assert "copy.glsl.j2:16 [group 2,0,0 thread 1] carried: i = 9" in capsys.readouterr().out


def test_a_stray_access_is_raised_at_the_next_read(library, debugged, kernel):
    x, variant = debugged.tensor(X), f"copy_{kernel}"
    y = library.ops.copy(x, reach=2, variant=variant)
    at = "byte 32" if kernel == "glsl" else "index 8"
    said = rf"{file_of(kernel)}:6: it reads `x_data` out of bounds at {at} "
    with pytest.raises(sl.Error, match=said + r"\[group 1,0,0 thread 2, and 1 more\]\n.*load_x"):
        y.numpy()
    assert y.numpy().tolist() == [*X[2:], 0, 0]
    library.ops.copy(x, slot=4, variant=variant)
    with pytest.raises(sl.Error, match=r":11: it indexes an array out of bounds at index 4"):
        debugged.wait()


def test_a_graph_prints_in_order_and_follows_its_sizes(library, debugged, capsys):
    graph = sl.Graph(debugged)
    x = graph.input("x", ("n",), "f32")
    once = library.ops.copy(x, variant="copy_unchecked")
    graph.output("y", library.ops.copy(once + once, variant="copy_unchecked"))
    for size in (40, 7):
        data = np.arange(size, dtype=np.float32)
        assert (graph.run({"x": data})["y"] == 2 * data).all()
        assert re.findall(r"value = ([\d.]+)", capsys.readouterr().out) == ["5.0", "10.0"]
    straying = sl.Graph(debugged)
    x = straying.input("x", ("n",), "f32")
    straying.output("y", library.ops.copy(x, reach=1, variant="copy_unchecked"))
    for size in (40, 3):
        with pytest.raises(sl.Error, match=f"out of bounds at index {size} "):
            straying.run({"x": np.zeros(size, np.float32)})


def test_a_built_in_kernel_is_checked_too(debugged, rng):
    """One that is handed params for a larger tensor than it has."""
    a = rng.standard_normal((5, 12), np.float32)
    assert np.allclose(sl.ops.softmax(debugged.tensor(a)).numpy().sum(1), 1)
    context, x = debugged.context, debugged.tensor(a)
    choice = context.dispatcher.choose(context.dispatcher.builtin, "neg", [x.data.form], ())
    (dispatch,) = choice.dispatches
    shrunk = dispatch.params[:-16] + (16).to_bytes(16, "little")
    with context.session():
        command = context.encoder.command(choice, dispatch, {"x": x.data, "y": (-x).data})
        context.encoder.dispatch(command._replace(params=shrunk))
    with pytest.raises(sl.Error, match=r"neg_\w+, line \d+: it writes `y_data4?` out of bounds"):
        debugged.wait()


def test_views_and_the_items_of_a_variadic_input_have_their_own_bounds(debugged, rng):
    arrays = [rng.standard_normal((3, width), np.float32) for width in (1, 2, 5, 9, 7)]
    joined = sl.ops.concat([debugged.tensor(array) for array in arrays], axis=1)
    assert (joined.numpy() == np.hstack(arrays)).all()
    graph = sl.Graph(debugged)
    graph.output("y", -graph.input("x", (3, 24), "f32")[:, 16:])
    assert (graph.run({"x": np.hstack(arrays)})["y"] == -np.hstack(arrays)[:, 16:]).all()


RAW = {
    "wgsl": """@group(0) @binding(0) var<storage, read_write> x: array<f32>;
        override by: f32 = 2.0;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
          debug_print("x is {}", x[id.x % 2u] * by);
          if id.x == 2u { x[id.x] = 1.0; }
        }""",
    "glsl": """#version 450
        layout(local_size_x = 64) in; layout(set = 1, binding = 0) buffer X { float x[]; };
        void main() { uvec3 id = gl_GlobalInvocationID;
          debug_print("x is {}", x[id.x % 2u] * 2.0);
          if (id.x == 2u) x[id.x] = 1.0;
        }""",
}


@pytest.mark.needs("shaderc")
@pytest.mark.parametrize("language", RAW)
def test_a_shader_with_no_spec_is_debugged(debugged, device, language, capsys):
    if language == "glsl" and device.info.backend == "wgpu":
        pytest.skip("GLSL runs on Vulkan only")
    shader = sl.Shader(RAW[language])
    shader(device.tensor([1.0, 2.0]), grid=1)
    device.wait()
    assert not capsys.readouterr().out
    shader(debugged.tensor([1.0, 2.0]), grid=1)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 64 and lines[1] == "<shader>:4 [group 0,0,0 thread 1] x is 4.0"
    with pytest.raises(sl.Error, match=r"<shader>:5: it writes `x` out of bounds"):
        debugged.wait()
    shader(debugged.zeros(3), grid=100)
    assert "2304 more records were lost" in capsys.readouterr().out


def element(body):
    spec = "op: f\ninputs: {x: N}\noutputs: {y: N}\nkernels: {k: {template: f.wgsl.j2}}"
    template = f"fn element(i: u32) -> f32 {{\n{body}\nreturn load_x(i);\n}}\n"
    return {"f.yaml": spec, "f.wgsl.j2": template}


def test_a_print_that_is_off_leaves_the_code_as_it_was(build_library):
    codes = []
    for body in ("", 'debug_print("at", i, load_x(i));'):
        library = build_library(element(body)).LIBRARY
        (step,) = library.variants("f")[0].steps
        spirv, wgsl = (library.shader("f", step, end).read_bytes() for end in ("spv", "wgsl"))
        codes.append((spirv, wgsl.split(), step.params))
    assert codes[0] == codes[1]


def test_an_edited_print_is_seen_by_the_same_device(build_library, debugged, capsys):
    for word in ("old", "new"):
        build_library(element(f'debug_print("{word}");')).ops.f(debugged.tensor([1.0]))
        assert capsys.readouterr().out == f"f.wgsl.j2:2 [group 0,0,0 thread 0] {word}\n"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ('debug_print("{} {}", i);', "has 2 of `{}`, for 1 values"),
        ('debug_print("open, i);', "this text never ends"),
        ("let a = debug_print(i);", "a statement of its own"),
    ],
)
def test_a_malformed_print_stops_the_build(build_library, body, said):
    with pytest.raises(sl.Error, match=f"f.wgsl.j2:2: .*{re.escape(said)}"):
        build_library(element(body))


@pytest.mark.parametrize(("value", "said"), [("j", "`j`"), ("array(i, i)", "cannot be printed")])
def test_a_bad_value_is_located_when_debugging(build_library, debugged, value, said):
    with pytest.raises(sl.Error, match=f"f.wgsl.j2:2: .*{said}"):
        build_library(element(f"debug_print({value});")).ops.f(debugged.tensor([1.0]))
