"""The built-in library's bundles: what goes in comes out, and they stay small."""

import lzma
import struct
from functools import partial
from pathlib import Path
from random import Random

import pytest

from shaderloom.codegen.compilers import naga, shaderc
from shaderloom.codegen.compilers.binaries import Binary
from shaderloom.codegen.package import bundles
from shaderloom.codegen.package.built import key_of
from shaderloom.codegen.package.generate import generate
from shaderloom.codegen.workgroup_memory import WorkgroupMemory
from shaderloom.generated import LIBRARY
from shaderloom.runtime.bundles import BundledFile
from shaderloom.tools.cli import main
from shaderloom.tools.library import open_library

SPEC = """
family: {a: {}, b: {}}
inputs: {x: N}
outputs: {y: N}
kernels: {plain: {template: f.wgsl.j2, axes: {dtype: [f32, f16], twin: [1, 2]}}}
"""
TEMPLATE = "fn element(i: u32) -> f32 { return load_x(i) * {{ 2 if op == 'a' else 3 }}.0; }"


def test_any_text_and_any_words_come_back(tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "_BLOCK", 4096)
    random = Random(0)
    pieces = ["\n", "\n\n", "\r\n", " ", '"', "\\", "é\u2028", "fn f() {}"]
    sources = {f"s{n}.wgsl": "".join(random.choices(pieces, k=n)) for n in range(40)}
    sources["long.wgsl"] = "\n".join(map(str, range(99)))
    words = [0, 10, 2**32 - 1, *(2**bit - less for bit in range(32) for less in (0, 1))]
    modules = {
        f"s{n}.spv": struct.pack(f"<{n}I", *random.choices(words, k=n)) for n in range(1, 99)
    }
    packed = bundles.pack_sources(sources), bundles.pack_spirv(modules)
    (tmp_path / "op.sources").write_bytes(packed[0].replace(b"\n", b"\r\n"))  # as git may
    (tmp_path / "op.spirv").write_bytes(packed[1])
    expected = modules | {name: text.encode() for name, text in sources.items()}
    assert bundles.unpack(*packed) == expected
    assert {name: BundledFile(tmp_path, "op", name).read_bytes() for name in expected} == expected
    assert bundles.pack_sources(dict(reversed(sources.items()))) == packed[0]
    assert bundles.pack_spirv(dict(reversed(modules.items()))) == packed[1]


def test_identical_modules_are_stored_once():
    module = bytes(range(256)) * 40
    twins = bundles.pack_spirv({"a.spv": module, "b.spv": module})
    assert len(twins) - len(bundles.pack_spirv({"a.spv": module})) < 30


def test_another_compressors_bundle_is_not_stale(monkeypatch):
    modules = {"a.spv": bytes(range(256)) * 40}
    with monkeypatch.context() as patch:
        patch.setattr(lzma, "compress", partial(lzma.compress, check=lzma.CHECK_CRC32))
        theirs = bundles.pack_spirv(modules)
    assert bundles.pack_spirv(modules, theirs) == theirs != bundles.pack_spirv(modules)
    assert bundles.pack_spirv({"a.spv": bytes(8)}, theirs) != theirs


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-2], lambda b: b"", lambda b: b.replace(b'"format": 2', b'"format": 3')]
)
def test_a_damaged_or_newer_bundle_is_refused(tmp_path, damage):
    (tmp_path / "op.sources").write_bytes(damage(bundles.pack_sources({"a.wgsl": "fn"})))
    (tmp_path / "op.spirv").write_bytes(damage(bundles.pack_spirv({"a.spv": bytes(16)})))
    for name in ("a.wgsl", "a.spv"):
        with pytest.raises(OSError, match="damaged, or is of another version"):
            BundledFile(tmp_path, "op", name).read_bytes()


def test_a_bundled_package_gives_back_its_shaders_and_is_checked_with_no_compiler(
    write_specs, tmp_path, monkeypatch
):
    specs = write_specs({"ops.yaml": SPEC, "f.wgsl.j2": TEMPLATE}).resolve()
    out, cache = tmp_path / "bundled", tmp_path / "cache"
    generate(specs, out, builtin=specs, cache=cache)
    names = sorted(path.name for path in (out / "shaders").iterdir())
    assert names == ["a.sources", "a.spirv", "b.sources", "b.spirv"]
    library = open_library(out).library
    steps = [step for variant in library.variants("b") for step in variant.steps]
    assert len(steps) == 4
    for step in steps:
        wgsl, glsl, spirv = (library.shader("b", step, end) for end in ("wgsl", "glsl", "spv"))
        binary = Binary(wgsl.read_text(), glsl.read_text(), spirv.read_bytes(), WorkgroupMemory())
        assert key_of(step.name, [binary]) == step.key
        assert binary.spirv == shaderc.compile_glsl(binary.glsl, "1.1")

    monkeypatch.delattr(shaderc, "compile_glsl")
    monkeypatch.delattr(naga, "validate")
    assert not generate(specs, out, builtin=specs, cache=cache, check=True).written
    damaged = out / "shaders" / "a.spirv"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"\x7f")
    stale = generate(specs, out, builtin=specs, cache=cache, check=True).written
    assert stale == ("shaders/a.spirv", "manifest.json")


def test_the_built_in_package_is_within_its_budget():
    paths = Path(LIBRARY.folder).parent.rglob("*")
    files = [path for path in paths if path.is_file() and path.suffix != ".pyc"]
    assert len(files) < 800 and sum(path.stat().st_size for path in files) < 30_000_000


@pytest.mark.parametrize("language", ["wgsl", "glsl"])
def test_show_prints_a_bundled_variant(capsys, language):
    name = LIBRARY.variants("relu")[-1].name
    assert main(["show", name, "--language", language]) == 0
    text = capsys.readouterr().out
    assert f"\n// {name}\n" in text and ("@compute" in text) == (language == "wgsl")
