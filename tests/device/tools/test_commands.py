"""`init`, `list`, `show`, `explain` and `generate --watch`."""

import re
import runpy
import shutil
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.tools.cli import generate, main

EXAMPLE = Path(__file__).parents[3] / "examples" / "library"
TREE = "row_sum_tree_f32_row_major"


@pytest.fixture
def shaderloom(capsys):
    def run(*arguments, status=0):
        code = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert code == status, err
        return re.sub(" +", " ", out + err if status else out)

    return run


@pytest.fixture(params=["specs", "package"])
def library(request, example):
    return EXAMPLE if request.param == "specs" else Path(example.__file__).parent


def test_init_writes_a_library_whose_own_test_passes(shaderloom, tmp_path):
    folder = tmp_path / "my kernels" / "é"
    assert "shaderloom check '" in shaderloom("init", folder)
    runpy.run_path(str(folder / "test_kernels.py"))["test_every_variant_matches_its_reference"]()
    named = re.match(r"# yaml-language-server: \$schema=(.*)", (folder / "axpy.yaml").read_text())
    assert (folder / named[1]).is_file()


def test_init_overwrites_nothing(shaderloom, tmp_path):
    (mine := tmp_path / "reference.py").write_text("mine")
    assert "already has reference.py" in shaderloom("init", tmp_path, status=1)
    assert "cannot write here" in shaderloom("init", mine, status=1)
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine"


def test_list_gives_ops_and_then_variants(shaderloom, library):
    assert "row_sum 4 f32, f16 tree\n" in shaderloom("list", "-l", library)
    text = shaderloom("list", "row_*", "-l", library)
    assert text.startswith("row_sum(x: [R, C]) -> y\n")
    assert re.search(r"f16_row_major_256x4 [0-9a-f]{16} needs f16; when C % tile.items == 0", text)


def test_show_finds_a_variant_by_name_pattern_or_key(shaderloom, library, example, device):
    y = example.ops.row_sum(device.tensor(np.ones((2, 2048), np.float32)))
    source = shaderloom("show", y.variant, "-l", library)
    assert "array<f32, 256>" in source and "@compute" in source
    for name in ("row_sum*f32*256x4", f"{y.key:016x}", hex(y.key), y.key):
        assert shaderloom("show", name, "-l", library) == source
    glsl = shaderloom("show", y.variant, "-l", library, "--language", "glsl")
    assert "#version" in glsl and "partial[256]" in glsl


def test_list_keeps_the_meaning_of_several_conditions(shaderloom, write_specs):
    specs = write_specs({
        "op.yaml": "{op: one, inputs: {x: N}, outputs: {y: N}, kernels: "
        "{k: {template: op.wgsl.j2, when: [N > 2, N < 5 or N == 9]}}}",
        "op.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i); }",
    })  # fmt: skip
    assert "when N > 2 and (N < 5 or N == 9)" in shaderloom("list", "one", "-l", specs)


def test_an_op_of_a_library_that_was_not_named(shaderloom):
    assert "pass `--library DIR`" in shaderloom("explain", "masked_lse", "4x8", status=1)


def test_a_package_outside_a_list_is_refused(example):
    with pytest.raises(sl.Error, match="takes a list"):
        sl.Device(libraries=example)


@pytest.mark.filterwarnings("always")
def test_a_warning_is_one_plain_line(monkeypatch, capsys):
    monkeypatch.setattr(generate, "run", lambda _: warnings.warn("slow", stacklevel=1) or 0)
    assert main(["generate", "specs", "-o", "out"]) == 0
    assert capsys.readouterr().err == "warning: slow\n"


def test_the_built_in_library_is_the_default(shaderloom):
    assert re.search(r"^matmul \d+ f32, f16", shaderloom("list"), re.MULTILINE)
    assert "@compute" in shaderloom("show", "relu_*_f32_row_major")


@pytest.mark.parametrize(
    ("shape", "verdicts"),
    [
        (
            "4x2048",
            [f"won {TREE}_256x4 its score, 256,", f"lost {TREE}_32x1 its score, 32, is under"],
        ),
        ("4x2049", [f"won {TREE}_32x1 it is the only", f"out {TREE}_256x4 `C % tile.items == 0`"]),
    ],
)
def test_explain_gives_each_variants_verdict(shaderloom, library, device, shape, verdicts):
    text = shaderloom("explain", "row_sum", shape, "-l", library, "--backend", device.info.backend)
    assert all(verdict in text for verdict in verdicts), text
    assert f"{device.info.backend}: " in text and "grid 4x1x1" in text


def test_explain_agrees_with_the_dispatcher(shaderloom, device):
    x, weight = (device.tensor(np.ones(s, np.float32)) for s in ((1, 8, 9, 9), (4, 8, 3, 3)))
    y = sl.ops.conv2d(x, weight, stride=2)
    words = ("conv2d", "1x8x9x9", "--backend", device.info.backend, "weight=4x8x3x3", "stride=2")
    text = shaderloom("explain", *words)
    assert f"won {y.variant} " in text and f"key {y.key:016x}" in text and "f32[1, 4, 4, 4]" in text


def test_explain_puts_an_extension_first(shaderloom, write_specs):
    specs = write_specs({
        "a.yaml": "extends: matmul\nkernels: {zero: {template: a.wgsl.j2, when: K == 0}}",
        "a.wgsl.j2": "fn element(i: u32) -> f32 { return 0.0; }",
    })  # fmt: skip
    text = shaderloom("explain", "matmul", "2x0", "0x2", "-l", specs)
    assert "won matmul_zero it applies" in text and "an extension comes first" in text
    text = shaderloom("explain", "matmul", "2x0", "0x2", "bias=2", "-l", specs)
    assert "ruled out matmul_zero it does not read `bias`" in text


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("list matmull", "did you mean `matmul`"),
        ("list -l no/such/folder", "not a folder"),
        ("show relu", "variants; name one"),
        ("show relu_stream_f23_row_major", "the nearest are relu_stream_"),
        ("explain matmull 2x2", "did you mean `matmul`"),
        ("explain matmul 2x3 4x5", "inner dimensions"),
        ("explain matmul 2x3", "`b` is required"),
        ("explain matmul 2by3 3x2", "not a shape"),
        ("explain matmul 2x3 3x2 activaton=relu", "did you mean `activation`"),
        ("explain softmax 2x3 bool", "no variant applies"),
    ],
)
def test_bad_arguments_are_refused(shaderloom, command, said):
    assert said in shaderloom(*command.split(), status=1)


def test_watch_rebuilds_on_save_and_outlives_a_mistake(shaderloom, tmp_path, monkeypatch):
    specs = shutil.copytree(EXAMPLE, tmp_path / "specs", ignore=shutil.ignore_patterns("row_sum*"))
    template = specs / "scale_shift.wgsl.j2"
    shader = tmp_path / "out/shaders/scale_shift/scale_shift_plain_f32_row_major.wgsl"

    def author():
        """Acts between the watcher's looks. A save is built once two looks agree."""
        good = template.read_text()
        assert "+ params.shift" in shader.read_text()
        template.write_text(good.replace("load_x", "load_nothing"))
        yield from range(2)
        assert "+ params.shift" in shader.read_text()
        template.write_text(good.replace("+ params", "-  params"))
        yield from range(4)
        assert "-  params.shift" in shader.read_text()
        raise KeyboardInterrupt

    steps = author()
    monkeypatch.setattr(generate, "sleep", lambda seconds: next(steps))
    text = shaderloom("generate", specs, "-o", tmp_path / "out", "--watch", status=130)
    assert text.count("files written") == 2 and text.count("scale_shift.wgsl.j2:2: ") == 1


def test_version(capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["--version"])
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text("utf-8"))
    assert stopped.value.code == 0
    assert capsys.readouterr().out == f"shaderloom {project['project']['version']}\n"
