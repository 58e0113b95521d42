"""A failure is saved, drawn and run again."""

import json
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.tools.cli import main

FROZEN = Path(__file__).parents[2] / "frozen" / "failure_1"
pytestmark = [pytest.mark.needs("shaderc"), pytest.mark.xdist_group("vulkan")]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "a project")


@pytest.fixture
def command(capsys):
    def run(*words):
        status = main(list(map(str, words)))
        return status, "".join(capsys.readouterr())

    return run


def test_a_failure_is_replayed_until_it_is_mended(folder, command):
    specs, saved = folder / "specs", folder / "found" / "outer_tiled.vulkan.npz"
    status, text = command("check", specs, "--backend", "vulkan", "--save", saved.parent)
    assert status == 1 and f"replay: shaderloom replay '{saved}'" in text
    assert "which is all that follows the last multiple of 16" in text and "." * 16 + "#" in text
    assert ElementTree.parse(saved.with_suffix(".svg")).getroot().tag.endswith("svg")
    said = next(line for line in text.splitlines() if "should be" in line)

    moved = folder.rename(folder.with_name("moved"))
    saved = moved / saved.relative_to(folder)
    status, text = command("replay", saved)
    assert status == 1 and said in text and "." * 16 + "#" in text
    template = moved / "specs" / "outer.wgsl.j2"
    template.write_text(template.read_text().replace("load_b(column)", "load_b(global.x)"))
    status, text = command("replay", saved, "--backend", "wgpu")
    assert status == 0 and text.count("passed outer(") == 2


def test_a_file_of_format_1_still_opens(folder, command):
    status, text = command("replay", folder / "outer_tiled.wgpu.npz")
    assert status == 1 and "y[0, 16] is -0.558811, and should be -1.647741" in text
    with np.load(folder / "outer_tiled.wgpu.npz") as arrays:
        assert arrays["1.y.wrong"][:, 16:].all() and arrays["0.b"].shape == (17,)


def test_hard_data_and_any_dtype_are_replayed_as_they_failed(write_specs, command, tmp_path):
    specs = write_specs({
        "f.yaml": """
            op: f
            inputs: {xs: {shape: ..., variadic: true}, unused: {shape: M, optional: true}}
            outputs: {y: "...xs[0].shape"}
            attrs: {limit: {type: f32, default: .inf}}
            assert: [len(xs) == 1]
            reference: reference.py:f
            check: {ranges: {limit: [9, 9]}}
            kernels:
              k: {template: f.wgsl.j2, for: x in xs, axes: {dtype: [bf16]}}
        """,
        "f.wgsl.j2": "fn element(i: u32) -> f32 { return log(1.0 + exp(load_x(i))); }",
        "reference.py": "import numpy\nf = lambda xs, unused, limit: numpy.logaddexp(xs[0], 0)",
    })  # fmt: skip
    with pytest.raises(sl.Error, match="scaled by 100") as caught:
        sl.check(specs, backend="vulkan", effort="quick", save=tmp_path)
    said = next(line for line in str(caught.value).splitlines() if "should be" in line)
    status, text = command("replay", *tmp_path.glob("*.npz"))
    assert status == 1 and said in text and "scaled by 100" in text


def test_a_race_is_replayed_in_the_sanitizer_and_prints_on_the_device(folder, command):
    template = folder / "specs" / "outer.wgsl.j2"
    racy = """var<workgroup> held: array<f32, 16>;
        fn run(global: vec3u, local: vec3u) {
          if local.y == 0u && global.x < params.N { held[local.x] = load_b(global.x); }
          // barrier
          if global.x < params.N && global.y < params.M {
            if global.x + global.y == 0u { debug_print(params.N); }
            store_y(global.y * params.N + global.x, load_a(global.y) * held[local.x]*params.scale);
          }
        }"""
    template.write_text(racy)
    command("check", folder / "specs", "--backend", "vulkan", "--save", folder, "--effort", "quick")
    status, text = command("replay", saved := folder / "outer_tiled.vulkan.npz")
    assert status == 1 and "race" in text and "outer.wgsl.j2:7" in text and "params.N =" not in text
    template.write_text(racy.replace("// barrier", "workgroupBarrier();"))
    assert command("replay", saved)[0] == 0
    status, text = command("replay", saved, "--debug")
    assert status == 0 and text.count("outer.wgsl.j2:6 [group 0,0,0 thread 0] params.N = ") == 1


def rewritten(path, **changes):
    with np.load(path) as arrays:
        contents = dict(arrays)
    manifest = json.loads(str(contents["manifest"])) | changes
    np.savez(path, **contents | {"manifest": json.dumps(manifest)})


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda path: path.unlink(), "cannot be read"),
        (lambda path: path.write_bytes(path.read_bytes()[:-99]), "not a saved failure"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "not a saved failure"),
        (lambda path: rewritten(path, format=2), "`format` is 2"),
        (lambda path: rewritten(path, cases=[]), "not a saved failure"),
        (lambda path: rewritten(path, variant="outer_other"), "no variant matches"),
        (lambda path: rewritten(path, specs=["gone"]), "its specs are no longer at"),
    ],
)
def test_a_bad_file_is_refused(folder, command, harm, said):
    harm(path := folder / "outer_tiled.wgpu.npz")
    status, text = command("replay", path)
    assert status == 1 and said in text


def test_a_folder_that_cannot_be_written_loses_no_verdict(folder):
    with pytest.raises(sl.Error, match=r"(?s)were not saved in .*FAILED outer_tiled"):
        sl.check(folder / "specs", backend="vulkan", save=folder / "specs" / "outer.yaml")
