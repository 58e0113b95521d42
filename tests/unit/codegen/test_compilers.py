"""The wrappers around shaderc and naga."""

import pickle
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from needs import lacking, need

import shaderloom as sl
from shaderloom.codegen.compilers import naga, processes, shaderc
from shaderloom.codegen.compilers.errors import CompileError, TooCostly, ToolMissing

GLSL = """#version 450
// extensions
layout(local_size_x = 8) in;
layout(binding = 0) buffer Y { float y[]; };
void main() {
    y[gl_GlobalInvocationID.x] = 2.5;
}
"""

WGSL = """enable f16, subgroups;
@group(0) @binding(0) var<storage, read_write> y: array<f16>;
@group(0) @binding(1) var<storage, read> x: array<f32>;
fn twice(v: f32) -> f32 { return v + v; }
@compute @workgroup_size(8) fn main() {
    let count = 1u;
    y[0] = f16(subgroupAdd(twice(x[0])));
}
"""


@pytest.fixture(params=["library", "glslc"])
def compiler(request, monkeypatch):
    need("shaderc")
    if request.param == "glslc":
        need("glslc")
        monkeypatch.setenv("SHADERLOOM_SHADERC", "glslc")


@pytest.fixture(params=["naga", "wgpu"])
def validator(request, monkeypatch):
    if request.param == "naga":
        need("naga")
        return
    monkeypatch.setenv("PATH", "")
    assert naga.describe() is None
    try:
        naga.validate({"probe": WGSL})
    except ToolMissing:
        lacking("a wgpu adapter with f16 and subgroups")


@pytest.mark.parametrize(("vulkan", "spirv"), [("1.1", 0x10300), ("1.3", 0x10600)])
def test_glsl_compiles_for_the_vulkan_asked(compiler, vulkan, spirv):
    binary = shaderc.compile_glsl(GLSL, vulkan)
    assert struct.unpack_from("<II", binary) == (0x07230203, spirv)
    assert struct.pack("<f", 2.5) in binary


def test_glsl_error_has_its_line(compiler):
    with pytest.raises(CompileError) as caught:
        shaderc.compile_glsl(GLSL.replace("2.5", "oops"))
    assert (caught.value.line, caught.value.message) == (6, "'oops': undeclared identifier")


@pytest.mark.parametrize("behaviour", ["require", "enable"])
def test_unknown_extension_blames_the_compiler(compiler, behaviour):
    source = GLSL.replace("// extensions", f"#extension GL_KHR_not_yet : {behaviour}")
    with pytest.raises(ToolMissing, match=r"GL_KHR_not_yet.*too old"):
        shaderc.compile_glsl(source.replace("2.5", "notYet()"))


def test_threads_get_their_own_results():
    need("shaderc")
    sources = [GLSL.replace("2.5", f"{n}.5") for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        binaries = list(pool.map(shaderc.compile_glsl, sources))
    assert binaries == [shaderc.compile_glsl(source) for source in sources]


@pytest.mark.parametrize("name", ["libshaderc.so", "glslc"])
def test_wrong_override_is_not_passed_over(monkeypatch, tmp_path, name):
    monkeypatch.setenv("SHADERLOOM_SHADERC", str(tmp_path / name))
    assert shaderc.describe() is None
    with pytest.raises(ToolMissing, match="SHADERLOOM_SHADERC"):
        shaderc.compile_glsl(GLSL)


def test_wgsl_errors_come_by_name_with_their_lines(validator):
    errors = naga.validate(
        {
            "good": WGSL,
            "unknown": WGSL.replace("x[0]", "oops"),
            "argument": WGSL.replace("x[0]", "count"),
            "read_only": WGSL.replace("let count = 1u", "x[0] = 1.0"),
            "twice": WGSL + "fn twice() {}\n",
        }
    )
    lines = {name: error.line for name, error in errors.items()}
    assert lines == {"unknown": 7, "argument": 7, "read_only": 6, "twice": 9}
    assert "`oops`" in errors["unknown"].message
    assert "not permitted" in errors["read_only"].message
    for error in errors.values():
        assert not any(noise in error.message for noise in ("wgsl", "│", "naga::", "\n"))


def test_threads_take_turns_to_validate_with_wgpu(monkeypatch):
    inside, crowds = [], []

    def watched(items):
        inside.append(items)
        time.sleep(0.01)
        crowds.append(len(inside))
        inside.pop()
        return {}

    monkeypatch.setattr(naga, "_find", lambda: None)
    monkeypatch.setattr(naga, "_validate_with_wgpu", watched)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(naga.validate, [{"a": ""}] * 4))
    assert crowds == [1] * 4


def test_a_feature_that_wgpu_lacks_does_not_stop_a_build(monkeypatch):
    import wgpu

    class Adapter:
        features = frozenset({"subgroup"})

    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(type(wgpu.gpu), "enumerate_adapters_sync", lambda self: [Adapter()])
    assert naga.validate({"half": WGSL}) == {}


def test_spirv_becomes_wgsl_that_a_browser_accepts():
    need("naga", "shaderc")
    source = GLSL.replace("// extensions", "#extension GL_KHR_shader_subgroup_arithmetic : require")
    wgsl = naga.spirv_to_wgsl(shaderc.compile_glsl(source.replace("2.5", "subgroupAdd(2.5)")))
    assert wgsl.startswith("enable subgroups;\n")
    assert "subgroupAdd(2.5f)" in wgsl
    assert naga.validate({"translated": wgsl}) == {}
    with pytest.raises(CompileError, match="cannot translate"):
        naga.spirv_to_wgsl(bytes(20))


def test_translation_needs_naga(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ToolMissing, match="cargo install"):
        naga.spirv_to_wgsl(b"")


@pytest.mark.parametrize("error", [CompileError(3, "bad"), ToolMissing("naga", "install it")])
def test_errors_cross_between_processes(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), vars(copy), str(copy)) == (type(error), vars(error), str(error))


def doubling_macros(first):
    macros = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(60))
    return GLSL.replace("// extensions", f"#define M0 {first}\n{macros}").replace("2.5", "M60 2.5")


@pytest.mark.parametrize("first", ["1.0 + " * 200, ""], ids=["growing", "empty"])
def test_macros_that_expand_without_end_are_refused(compiler, monkeypatch, first):
    monkeypatch.setattr(shaderc, "EXPANDING", replace(shaderc.EXPANDING, seconds=1))
    with pytest.raises(TooCostly, match="macros expand past the limit"):
        shaderc.compile_glsl(doubling_macros(first), trusted=False)


def test_such_macros_stop_a_build_at_its_first_variant(write_specs, tmp_path, monkeypatch):
    monkeypatch.setattr(shaderc, "EXPANDING", replace(shaderc.EXPANDING, seconds=1))
    specs = write_specs({
        "op.yaml": "op: fill\ninputs: {x: N}\noutputs: {y: N}\n"
        "kernels: {one: {template: one.comp, grid: 1, axes: {n: [1, 2, 3]}}}",
        "one.comp": doubling_macros("1.0 +"),
    })  # fmt: skip
    runs, run = [], processes.run
    monkeypatch.setattr(processes, "run", lambda *a, **k: runs.append(a) or run(*a, **k))
    with pytest.raises(sl.Error, match=r"one.comp: its macros"):
        sl.generate(specs, tmp_path / "out")
    assert len(runs) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
def test_a_compiler_cannot_take_more_memory_than_its_limit():
    command = [sys.executable, "-c", "bytearray(int(input()) << 20)"]
    limits = processes.Limits(seconds=10, megabytes=100)
    assert processes.run(command, limits, data=b"10").returncode == 0
    assert b"MemoryError" in processes.run(command, limits, data=b"200").stderr


@pytest.mark.parametrize("trusted", [True, False], ids=["in this process", "in another"])
def test_ctrl_c_stops_a_compiler_that_would_never_end(trusted):
    need("shaderc")
    script = f"""if True:
        import os, signal, sys, threading
        from shaderloom.codegen.compilers import shaderc
        shaderc.EXPANDING = shaderc.COMPILING
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            shaderc.compile_glsl({doubling_macros("")!r}, trusted={trusted})
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            os._exit(0)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=50)
    assert done.stdout.split() == [b"interrupted"], done.stderr
