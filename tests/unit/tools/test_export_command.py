"""`shaderloom export`: its filters, its Vulkan targets, and what it does to a folder."""

import json
import os
import struct

import pytest

from shaderloom.tools.cli import main

FILES = {
    "ops.yaml": """
        op: scale
        inputs: {x: "N, C, H"}
        outputs: {y: "N, C, H"}
        kernels:
          plain:
            template: copy.wgsl.j2
            axes: {dtype: [f32, f16], layout: [row_major, texture_width]}
          packed: {template: copy.wgsl.j2, prepack: {x: shuffle}, requires: subgroups}
          cores: {template: copy.glsl.j2, requires: cooperative_matrix}
        ---
        op: shuffle
        inputs: {x: "..."}
        outputs: {y: "..."}
        kernels:
          plain: {template: copy.wgsl.j2, axes: {dtype: [f32, i32]}}
    """,
    "copy.wgsl.j2": '{% include "parts/a b#$.j2" %}',
    "parts/a b#$.j2": "fn element(i: u32) -> {{ y.type }} { return load_x(i); }",
    "copy.glsl.j2": "float element(uint i) { return load_x(i); }",
    "unused.j2": "No spec reads this.",
}


@pytest.fixture
def specs(write_specs):
    return write_specs(FILES)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def export(specs, out):
    def export_(*words, to="json", status=0):
        assert main(["export", str(specs), "--to", to, "-o", str(out), *map(str, words)]) == status
        return json.loads((out / "manifest.json").read_text())["ops"] if status == 0 else None

    return export_


def names(ops):
    return {variant["name"] for op in ops.values() for variant in op["variants"]}


def times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_filters_keep_what_was_asked_for_and_its_helpers(export, capsys):
    ops = export(
        "--op", "sc*", "--dtype", "f32", "--layout", "row_major", "--features", "subgroups"
    )
    assert names(ops) == {"scale_plain_f32_row_major", "scale_packed", "shuffle_plain_f32"}
    report = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert report[1][:4] == ["scale", "2", "of", "6"] and report[2][:3] == [
        "shuffle",
        "(helper)",
        "1",
    ]
    assert report[3][:2] == ["total", "3"]

    ops = export(
        "--op", "scale", "--layout", "texture_width", "--features", "none", "--dtype", "f32"
    )
    assert names({"scale": ops.pop("scale")}) == {"scale_plain_f32_texture_width"}
    conversions = {
        tuple(variant["layouts"].values()) for variant in ops.pop("to_layout")["variants"]
    }
    assert conversions == {("row_major", "texture_width")} and not ops


def test_a_conversion_that_takes_two_steps_keeps_both(export):
    variants = export("--op", "scale", "--dtype", "f32")["to_layout"]["variants"]
    routes = {tuple(variant["layouts"].values()) for variant in variants}
    assert {("texture_channels", "row_major"), ("row_major", "texture_width")} <= routes


def test_the_size_report_counts_the_embedded_code(export, out, capsys):
    export("--op", "shuffle", "--layout", "row_major")
    total = capsys.readouterr().out.splitlines()[2].split()
    for shown, suffix in ((total[4], "spv"), (total[6], "wgsl")):
        assert shown == f"{sum(p.stat().st_size for p in out.rglob(f'*.{suffix}')) / 1024:.1f}"


def test_javascript_leaves_out_what_has_no_wgsl(export):
    assert "scale_cores" in export(to="cpp")["scale"]
    assert "scale_cores" not in export(to="js")["scale"]


@pytest.mark.parametrize(
    ("vulkan", "plain", "cores"), [(None, 3, 6), ("1.1", 3, None), ("1.2", 5, None), ("1.3", 6, 6)]
)
def test_the_vulkan_target_sets_the_spirv_version(export, out, vulkan, plain, cores):
    export("--layout", "row_major", *(["--vulkan", vulkan] if vulkan else []))

    def minor(name):
        path = out / "shaders" / "scale" / f"{name}.spv"
        return (
            struct.unpack_from("<I", path.read_bytes(), 4)[0] >> 8 & 255 if path.exists() else None
        )

    assert (minor("scale_plain_f32_row_major"), minor("scale_cores")) == (plain, cores)


def test_only_what_changed_is_written_and_only_ours_is_removed(export, specs, out):
    export(to="js")
    (out / "ops" / "mine.js").write_text((out / "ops" / "scale.js").read_text() + "// Mine.")
    before = times(out)
    export(to="js")
    assert times(out) == before
    export("--op", "shuffle", to="js")
    assert not (out / "ops" / "scale.js").exists()
    kept = [out / "ops" / "mine.js", out / "ops" / "shuffle.js", out / "webgpu.js"]
    assert [times(out)[path] for path in kept] == [before[path] for path in kept]

    before = times(out)
    (specs / "copy.wgsl.j2").write_text("fn element(i: u32) -> f32 { return load_z(i); }")
    export(to="js", status=1)
    assert times(out) == before


def test_other_peoples_files_are_never_replaced(export, specs, out, capsys):
    out.mkdir()
    (out / "index.js").write_text("mine")
    export(to="js", status=1)
    assert "did not generate" in capsys.readouterr().err
    (out / "index.js").unlink()
    export("--layout", "row_major", to="cpp")
    (out / "index.js").write_text("mine")
    export("--layout", "row_major", to="js", status=1)
    assert "index.js" in capsys.readouterr().err and (out / "index.js").read_text() == "mine"
    export("--depfile", specs / "ops.yaml", status=1)
    assert "not a depfile" in capsys.readouterr().err
    assert "op: scale" in (specs / "ops.yaml").read_text()


def test_a_python_package_or_the_specs_are_no_place_for_it(export, specs, out, capsys):
    assert main(["generate", str(specs), "-o", str(out)]) == 0
    export(status=1)
    assert "generated Python package" in capsys.readouterr().err and (out / "ops.py").exists()
    assert main(["export", str(specs), "--to", "js", "-o", str(specs)]) == 1
    assert "holds the specs" in capsys.readouterr().err


def test_the_depfile_lists_the_sources_and_touches_the_manifest(export, specs, out, tmp_path):
    words = "--layout", "row_major", "--depfile", tmp_path / "deps" / "out.d"
    export(*words, to="cpp")
    for path in times(out):
        os.utime(path, (1, 1))
    export(*words, to="cpp")
    assert [path.name for path, time in times(out).items() if time > 10**9] == ["manifest.json"]
    target, *listed = (line.strip() for line in words[-1].read_text().split(" \\\n"))
    assert target == f"{out}/manifest.json:"
    own = {line.removeprefix(str(specs)) for line in listed if line.startswith(str(specs))}
    assert own == {
        "",
        "/parts",
        "/ops.yaml",
        "/copy.wgsl.j2",
        "/copy.glsl.j2",
        r"/parts/a\ b\#$$.j2",
    }


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--op", "scael"], "did you mean `scale`?"),
        (["--op", "scale", "--dtype", "bool"], "no variant of `scale`"),
        (["--to", "cpp", "--name", "../up"], "cannot name a C++ namespace"),
        (["--to", "cpp", "--name", "class"], "cannot name a C++ namespace"),
        (["--to", "js", "--vulkan", "1.1"], "no meaning for --to js"),
        (["--name", "mine"], "for --to cpp"),
    ],
)
def test_a_bad_request_writes_nothing(export, out, capsys, words, cause):
    export(*words, status=1)
    assert cause in capsys.readouterr().err and not out.exists()
