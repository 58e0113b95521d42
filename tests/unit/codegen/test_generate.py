"""Keys, determinism, incremental builds, `--check`, and the safety of the output folder."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import shaderloom as sl
from shaderloom.codegen.compilers import binaries, naga, shaderc
from shaderloom.codegen.package import output, stages
from shaderloom.codegen.shader import entry_point, wrapper
from shaderloom.tools.generate import build

SPEC = """\
op: {0}
doc: Made for tests, à la carte.
inputs:
  x: N
outputs:
  y: N
kernels:
  plain:
    template: {0}.wgsl.j2
    axes:
      dtype: [f32, f16]
"""
FILES = {
    "a.yaml": SPEC.format("a"),
    "a.wgsl.j2": """\
        {% import "outer.j2" as m %}
        fn element(i: u32) -> f32 { return erf(load_x(i)) * {{ m.factor() }}; }
        """,
    "b.yaml": SPEC.format("b"),
    "b.wgsl.j2": """\
        {% import "outer.j2" as m %}
        fn element(i: u32) -> f32 { return f32(i32(load_x(i)) / i32(i)) * {{ m.factor() }}; }
        """,
    "c.yaml": SPEC.format("c"),
    "c.wgsl.j2": """\
        fn element(i: u32) -> f32 { return load_x(i) + {{ 4 if dtype == "f16" else 5 }}.0; }
        """,
    "outer.j2": '{% import ".inner.j2" as m %}{% macro factor() %}{{ m.value }}{% endmacro %}',
    ".inner.j2": "{% set value = 2.0 %}",
}
ALL = {f"{op}_plain_{dtype}" for op in "abc" for dtype in ("f32", "f16")}


def of(ops):
    return {name for name in ALL if name[0] in ops}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def keys(out):
    text = "".join(path.read_text("utf-8") for path in out.glob("registry/*.py"))
    return dict(re.findall(r"r\.Variant\(\s+name='(\w+)',\s+key=(\w+)", text))


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


def command(specs, out, prelude="", **variables):
    arguments = ["generate", str(specs), "-o", str(out)]
    code = f"{prelude}\nfrom shaderloom.tools.cli import main\nraise SystemExit(main({arguments}))"
    return subprocess.Popen([sys.executable, "-c", code], env=os.environ | variables)


@pytest.fixture
def specs(write_specs):
    return write_specs(FILES)


@pytest.fixture
def out(specs, tmp_path):
    sl.generate(specs, tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def rendered(monkeypatch, out):
    """The variants that are rendered from now on."""
    names, assemble = set(), stages.render_variant
    monkeypatch.setattr(stages, "render_variant", lambda v, r: names.add(v.name) or assemble(v, r))
    return names


@pytest.mark.parametrize(
    ("file", "old", "new", "reads", "rekeyed"),
    [
        ("a.wgsl.j2", "erf", "sin", "a", of("a")),
        ("c.wgsl.j2", "4 if", "6 if", "c", {"c_plain_f16"}),
        ("outer.j2", "m.value", "m.value + 1", "ab", of("ab")),
        (".inner.j2", "2.0", "3.0", "ab", of("ab")),
        ("c.wgsl.j2", "fn element", "{# a remark #}fn element", "c", set()),
        ("b.yaml", "    axes:", "    score: N\n    axes:", "b", set()),
        ("b.yaml", "Made for", "# Made for", "b", set()),
    ],
)
def test_an_edit_rebuilds_what_reads_it_and_changes_the_keys_that_it_reaches(
    specs, out, rendered, tmp_path, file, old, new, reads, rekeyed
):
    before, times = keys(out), {path: path.stat().st_mtime_ns for path in out.glob("shaders/*/*")}
    edit(specs / file, old, new)
    sl.generate(specs, out)
    assert rendered == of(reads)
    assert {name for name in ALL if keys(out)[name] != before[name]} == rekeyed
    assert {path.stem for path in times if path.stat().st_mtime_ns != times[path]} == rekeyed
    sl.generate(specs, tmp_path / "cold")
    assert contents(out) == contents(tmp_path / "cold")


def new_preamble(monkeypatch):
    monkeypatch.setattr(entry_point, "_UNFOLD", entry_point._UNFOLD.replace("flat", "linear"))


def new_prelude(monkeypatch):
    prelude = wrapper._prelude()
    monkeypatch.setitem(prelude, "erf", prelude["erf"].replace("0.3275911", "0.3275912"))


def new_translator(monkeypatch):
    translate = binaries.translate

    def renaming(*args, **options):
        result = translate(*args, **options)
        return replace(result, glsl=result.glsl.replace("wgsl_div", "wgsl_quotient"))

    monkeypatch.setattr(binaries, "translate", renaming)


@pytest.mark.parametrize(
    ("change", "rekeyed"), [(new_preamble, ALL), (new_prelude, of("a")), (new_translator, of("b"))]
)
def test_a_change_in_the_toolkit_changes_the_keys_that_it_reaches(
    specs, out, tmp_path, monkeypatch, change, rekeyed
):
    before = keys(out)
    change(monkeypatch)
    with pytest.raises(sl.Error, match="stale"):
        sl.generate(specs, out, check=True)
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "cache"))  # it knows the toolkit's files
    sl.generate(specs, out)
    assert {name for name in ALL if keys(out)[name] != before[name]} == rekeyed


def test_nothing_changed_renders_nothing(specs, out, rendered):
    report = build(specs, out)
    assert (report.variants, report.written, report.removed, rendered) == (6, (), (), set())


def test_stale_variants_and_ops_go(specs, out, tmp_path):
    edit(specs / "a.yaml", "[f32, f16]", "[f32]")
    sl.generate(specs, out)
    edit(specs / "b.yaml", "op: b", "op: d")
    sl.generate(specs, out)
    (specs / "c.yaml").unlink()
    sl.generate(specs, out)
    sl.generate(specs, tmp_path / "cold")
    assert contents(out) == contents(tmp_path / "cold")
    assert sorted(path.name for path in (out / "shaders").iterdir()) == ["a", "d"]


def test_a_name_taken_by_an_op_that_is_not_rebuilt_is_seen(specs, out):
    edit(specs / "a.yaml", "plain:", "x_plain:")
    sl.generate(specs, out)
    edit(specs / "c.yaml", "op: c", "op: A_x")
    with pytest.raises(sl.Error, match="two variants are called `A_x_plain_f32`"):
        sl.generate(specs, out)


@pytest.mark.parametrize("damage", ["", "{", "[]", '{"format": 2, "ops": {"a": 1}}', None])
def test_a_damaged_or_unwritable_cache_costs_only_time(specs, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("SHADERLOOM_CACHE", str(cache := tmp_path / "cache"))
    if damage is None:
        cache.touch()
    sl.generate(specs, tmp_path / "out")
    if damage is not None:
        next(cache.glob("builds/*")).write_text(damage)
    edit(specs / "a.wgsl.j2", "erf", "sin")
    assert len(build(specs, tmp_path / "out").written) == 11


def test_the_output_is_the_same_however_and_wherever_the_files_were_saved(specs, out, tmp_path):
    other = tmp_path / "späť 我的 specs"
    shutil.copytree(specs, other)
    anchored = "    <<: &shared {template: b.wgsl.j2}"
    edit(other / "b.yaml", "    template: b.wgsl.j2", anchored)
    for name, encoding in (("a", "utf-8-sig"), ("b", "utf-8"), ("c", "utf-16")):
        for path in other.glob(f"{name}.*"):
            path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    (other / "c.yaml").rename(other / "c.yml")
    assert command(other, tmp_path / "the out", PYTHONHASHSEED="7", LC_ALL="C").wait() == 0
    edit(tmp_path / "the out/registry/c.py", "from c.yml", "from c.yaml")
    assert contents(tmp_path / "the out") == contents(out)


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("op: a", "```yaml\nop: a", r"a.yaml:1: [\s\S]*remove the Markdown fence"),
        ("  x: N", "\tx: N", r"a.yaml:4: [\s\S]*not tabs"),
        ("  x: N", "  x:\xa0N", "a.yaml:4: a no-break space"),
        ("  x: N", "\xa0\xa0x: N", "a.yaml:4: a no-break space"),
        (FILES["a.yaml"], "\n", "a.yaml: the file is empty"),
    ],
    ids=["fence", "tab", "hard space", "hard indent", "empty"],
)
def test_a_spec_damaged_by_pasting_names_the_cause(specs, tmp_path, old, new, told):
    edit(specs / "a.yaml", old, new)
    with pytest.raises(sl.Error, match=told):
        sl.generate(specs, tmp_path / "out")


def append(path, data):
    path.write_bytes(path.read_bytes() + data)


SHADER = "shaders/a/a_plain_f32"
STALENESS = {
    "template": lambda specs, out: edit(specs / "a.wgsl.j2", "erf", "sin"),
    "macro": lambda specs, out: edit(specs / ".inner.j2", "2.0", "3.0"),
    "rule": lambda specs, out: edit(specs / "a.yaml", "    axes:", "    when: N > 1\n    axes:"),
    "doc": lambda specs, out: edit(specs / "a.yaml", "Made for", "Built for"),
    "new variant": lambda specs, out: append(specs / "a.yaml", b"      side: [1, 2]\n"),
    "removed op": lambda specs, out: (specs / "c.yaml").unlink(),
    "edited WGSL": lambda specs, out: append(out / f"{SHADER}.wgsl", b"\n"),
    "edited GLSL": lambda specs, out: append(out / f"{SHADER}.glsl", b"\n"),
    "edited SPIR-V": lambda specs, out: append(out / f"{SHADER}.spv", b"\0" * 4),
    "missing SPIR-V": lambda specs, out: (out / f"{SHADER}.spv").unlink(),
    "edited registry": lambda specs, out: (out / "registry/a.py").write_text("<<<<<<< ours"),
    "missing manifest": lambda specs, out: (out / "manifest.json").unlink(),
    "no output": lambda specs, out: shutil.rmtree(out),
}


@pytest.mark.parametrize("kind", STALENESS)
def test_check_sees_staleness_with_no_compiler_and_a_build_mends_it(specs, out, monkeypatch, kind):
    STALENESS[kind](specs, out)
    before = contents(out)
    with monkeypatch.context() as patch:
        patch.delattr(shaderc, "compile_glsl")
        patch.delattr(naga, "validate")
        with pytest.raises(sl.Error, match=r"is stale:\n(.*\n)+  fix: run `shaderloom generate"):
            sl.generate(specs, out, check=True)
    assert contents(out) == before
    sl.generate(specs, out)
    monkeypatch.delattr(shaderc, "compile_glsl")
    monkeypatch.delattr(naga, "validate")
    sl.generate(specs, out, check=True)


def test_a_checkout_with_crlf_is_fresh(specs, out):
    for name, data in contents(out).items():
        if not name.endswith(".spv"):
            (out / name).write_bytes(data.replace(b"\n", b"\r\n"))
    sl.generate(specs, out, check=True)


def test_wgpu_validates_when_naga_is_absent(specs, tmp_path, monkeypatch):
    monkeypatch.setattr(naga, "_find", lambda: None)
    for name in "abc":
        edit(specs / f"{name}.yaml", "[f32, f16]", "[f32]")
    sl.generate(specs, tmp_path / "out")
    edit(specs / "a.wgsl.j2", "erf(load_x(i))", "erf(i)")
    with pytest.raises(sl.Error, match=r"a\.wgsl\.j2:2: "):
        sl.generate(specs, tmp_path / "out")


def test_a_missing_shaderc_names_the_variant_and_the_fix(specs, tmp_path, monkeypatch):
    monkeypatch.setenv("SHADERLOOM_SHADERC", str(tmp_path / "libshaderc.so"))
    with pytest.raises(sl.Error, match=r"needs shaderc[\s\S]*a_plain_f32\n  fix: unset"):
        sl.generate(specs, tmp_path / "out")


def test_an_output_folder_that_is_not_ours_is_refused(specs, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    (mine / "__init__.py").write_text('"""Generated by shaderloom, then edited."""')
    (export := tmp_path / "export").mkdir()
    note = {"note": "Generated by shaderloom. Do not edit.", "format": 1, "target": "js"}
    (export / "manifest.json").write_text(json.dumps(note))
    before = contents(tmp_path), contents(specs)
    for target, cause in (
        (specs, "holds the specs"),
        (specs.parent, "holds the specs"),
        (Path.cwd(), "holds the"),
        (mine, "did not generate"),
        (mine / "__init__.py", "is a file"),
        (export, "is an export"),
    ):
        with pytest.raises(sl.Error, match=cause):
            sl.generate(specs, target)
    assert (contents(tmp_path), contents(specs)) == before


def test_only_what_the_generator_wrote_is_deleted(specs, out):
    mine = {
        "README.md": b"# Generated by shaderloom. Do not edit.\n",
        "registry/notes.py": b"# Generated by shaderloom? No.\n",
        "shaders/a/notes.txt": b"mine",
        "copy.wgsl": (out / f"{SHADER}.wgsl").read_bytes(),
        "registry/my_a.py": (out / "registry/a.py").read_bytes(),
    }
    for op, suffix in itertools.product("ab", ("wgsl", "glsl", "spv")):
        edited = (out / f"{SHADER}.{suffix}").read_bytes() + b"// My edit.\n"
        mine[f"shaders/{op}/{op}_faster.{suffix}"] = edited
    for name, data in mine.items():
        (out / name).write_bytes(data)
    (specs / "a.yaml").unlink()
    sl.generate(specs, out)
    assert mine.items() <= contents(out).items() and not list(out.rglob("a_plain*"))
    sl.generate(specs, out, check=True)
    (out / "manifest.json").write_text("<<<<<<< ours")
    edit(specs / "b.wgsl.j2", "i32(i)", "i32(i + 1u)")
    sl.generate(specs, out)
    assert mine.items() <= contents(out).items()
    sl.generate(specs, out, check=True)


def test_a_new_variant_does_not_replace_a_copy_that_has_its_name(specs, out):
    (out / f"{SHADER}_2.wgsl").write_bytes((out / f"{SHADER}.wgsl").read_bytes() + b"// Mine.\n")
    before = contents(out)
    append(specs / "a.yaml", b"      side: [1, 2]\n")
    with pytest.raises(sl.Error, match=r"a_plain_f32_2\.wgsl: shaderloom did not write this"):
        sl.generate(specs, out)
    assert contents(out) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_nothing_is_written_through_a_link(specs, out, tmp_path):
    (out / "shaders").rename(tmp_path / "elsewhere")
    (out / "shaders").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(sl.Error, match="this is a link"):
        sl.generate(specs, out)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("op: a", "op: ../a", "cannot be a name"),
        ("plain:", "../../plain:", "cannot be a name"),
        ("  x: N", "  in: N", "`in` cannot be a name"),
        ("op: a", "op: B", "clashes with `B`"),
        ("[f32, f16]", "[f32]\n      mode: [fast, Fast]", "two variants are called"),
        ("a.wgsl.j2", "../a.wgsl.j2", "outside the spec folder"),
    ],
)
def test_a_name_that_cannot_work_is_refused_and_the_old_output_stays(specs, out, old, new, cause):
    before = contents(out)
    edit(specs / "a.yaml", old, new)
    with pytest.raises(sl.Error, match=cause):
        sl.generate(specs, out)
    assert contents(out) == before


@pytest.mark.parametrize("atomic", [True, False])
def test_a_build_that_is_killed_leaves_the_old_output(specs, out, tmp_path, atomic):
    before = contents(out)
    edit(specs / "a.wgsl.j2", "erf", "sin")
    # With no atomic swap, it dies between the two renames.
    move = "None" if atomic else "self.path.rename(self._aside)"
    prelude = "import os; from shaderloom.codegen.package.output import Folder\n"
    assert (
        command(specs, out, f"{prelude}Folder._swap = lambda self: [{move}, os._exit(9)]").wait()
        == 9
    )
    if not atomic:
        output.Folder(out)  # as the next command does
    assert contents(out) == before
    assert build(specs, out).written and [path.name for path in tmp_path.iterdir()] == ["out"]


def test_builds_at_once_take_turns(specs, out, tmp_path):
    runs = [command(specs, tmp_path / "shared") for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert contents(tmp_path / "shared") == contents(out)
