"""With neither shaderc nor naga-cli, a library is generated, checked and run through wgpu."""

import platform
import shutil
from contextlib import contextmanager

import pytest

import shaderloom as sl
from shaderloom.codegen.compilers import naga, shaderc
from shaderloom.codegen.compilers.errors import ToolMissing
from shaderloom.runtime import drivers
from shaderloom.runtime.registry_v1 import PREFERRING_WGPU
from shaderloom.tools.cli import main
from shaderloom.tools.library import open_library

pytestmark = pytest.mark.filterwarnings("default:shaderc was not found")

RAW_GLSL = """#version 450
layout(local_size_x = 1) in;
layout(binding = 0) buffer Y { float y[]; };
void main() { y[gl_GlobalInvocationID.x] = 1.0; }
"""
RAW_WGSL = """
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(1) fn main() { y[0] = 1.0; }
"""
RAW_SPEC = """
op: ones
inputs: {x: N}
outputs: {y: N}
kernels: {raw: {template: ones.comp, grid: N}}
"""


@contextmanager
def no_compilers():
    def missing(chosen):
        raise ToolMissing("shaderc", shaderc.INSTALL)

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SHADERLOOM_SHADERC", raising=False)
        patch.setattr(shaderc, "_find", missing)
        patch.setattr(naga, "_find", lambda: None)
        yield


@pytest.fixture
def specs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init", "kernels"]) == 0
    yield tmp_path / "kernels"
    PREFERRING_WGPU.clear()


def files(folder):
    found = (path for path in folder.rglob("*.*") if path.suffix != ".pyc")
    return {path.relative_to(folder): path.read_bytes() for path in found}


def test_check_runs_on_wgpu_and_says_once_what_is_missing(specs, capsys):
    with no_compilers():
        assert main(["check", "kernels", "--effort", "quick"]) == 0
    said = "".join(capsys.readouterr())
    assert said.count("install shaderc") == 1
    assert "vulkan was not checked" in said and " 0 failed" in said


def test_the_default_device_runs_the_package(specs, tmp_path):
    with no_compilers(), sl.Device("vulkan") as vulkan:
        with pytest.warns(RuntimeWarning, match="SPIR-V was left out"):
            sl.generate(specs, "partial")
        axpy = open_library("partial").package.ops.axpy
        with sl.Device() as device:
            x = device.tensor([1.0, 2.0])
            assert (axpy(x, x, alpha=3.0) + 1).numpy().tolist() == [5, 9]
        with pytest.raises(sl.Error, match=r"sl.Device\('wgpu'\)"):
            axpy(vulkan.zeros(2), vulkan.zeros(2))
        shader = sl.Shader(RAW_WGSL)
        with pytest.raises(sl.Error, match=r"sl.Device\('wgpu'\)"):
            shader(vulkan.zeros(1), grid=1)


@pytest.mark.needs("shaderc")
def test_shaderc_completes_the_package_with_the_same_keys(specs, tmp_path, capsys):
    generate, package = ["generate", "kernels", "-o", "package"], tmp_path / "package"
    with no_compilers():
        assert main(generate) == main([*generate, "--check"]) == 0
    partial = files(package)
    assert not list(package.rglob("*.spv"))
    assert main([*generate, "--check"]) == 1
    assert main(generate) == main(["generate", "kernels", "-o", "direct"]) == 0
    whole = files(package)
    assert whole == files(tmp_path / "direct")
    changed = {path.name for path in partial if partial[path] != whole[path]}
    assert changed == {"__init__.py", "manifest.json"}
    with no_compilers():  # and what has been compiled is kept
        (specs / "reference.py").write_text((specs / "reference.py").read_text() + "\n")
        shutil.copytree(package, tmp_path / "copy")
        assert main(["generate", "kernels", "-o", "copy"]) == 0
    assert files(tmp_path / "copy") == whole


def test_glsl_is_left_out_and_named(specs, capsys):
    (specs / "ones.comp").write_text(RAW_GLSL)
    (specs / "ones.yaml").write_text(RAW_SPEC)
    with no_compilers():
        assert main(["check", "kernels", "--effort", "quick"]) == 0
        assert main(["list", "ones", "-l", "kernels"]) == 0
    said = "".join(capsys.readouterr())
    assert "The GLSL shaders (1) were not compiled" in said and "UNTESTED ones_raw" in said


def test_only_the_export_for_javascript_needs_no_shaderc(specs, capsys):
    with no_compilers():
        assert main(["export", "kernels", "--to", "js", "-o", "js"]) == 0
        assert main(["export", "kernels", "--to", "cpp", "-o", "cpp"]) == 1
    assert "needs shaderc" in capsys.readouterr().err


def test_with_no_driver_the_error_has_the_command(specs, monkeypatch, capsys):
    import wgpu

    monkeypatch.setattr(type(wgpu.gpu), "enumerate_adapters_sync", lambda self: [])
    with no_compilers():
        assert main(["generate", "kernels", "-o", "package"]) == 1
    assert drivers.driver_fix() in capsys.readouterr().err


@pytest.mark.skipif(platform.system() != "Linux", reason="other systems have one answer each")
@pytest.mark.parametrize(
    ("release", "command"),
    [
        ({"ID": "linuxmint", "ID_LIKE": "ubuntu"}, "apt-get install"),
        ({"ID": "rocky", "ID_LIKE": "rhel centos fedora"}, "dnf install"),
        ({"ID": "nixos"}, "conda install"),
    ],
)
def test_the_command_is_for_this_system(monkeypatch, release, command):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    assert command in drivers.driver_fix()
