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
    cut, spirv = bundles.cut_sources(sources), bundles.pack_spirv(modules)
    half = bundles.cut_sources(dict(list(sources.items())[::2]))
    packed = bundles.pack_sources({"op": cut, **dict.fromkeys("abc", half)})
    for name, bundle in packed.items():
        (tmp_path / f"{name}.sources").write_bytes(bundle.replace(b"\n", b"\r\n"))  # as git may
    (tmp_path / "op.spirv").write_bytes(spirv)
    shared = bundles.read_sources(packed[bundles.SHARED])
    assert shared.pieces == half.pieces and not bundles.read_sources(packed["a"]).pieces
    expected = modules | {name: text.encode() for name, text in sources.items()}
    assert bundles.unpack(bundles.read_sources(packed["op"], shared), spirv) == expected
    assert {name: BundledFile(tmp_path, "op", name).read_bytes() for name in expected} == expected
    backward = bundles.cut_sources(dict(reversed(sources.items())))
    assert bundles.pack_sources({**dict.fromkeys("cba", half), "op": backward}) == packed
    assert bundles.pack_spirv(dict(reversed(modules.items()))) == spirv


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
    "damage", [lambda b: b[:-2], lambda b: b"", lambda b: b.replace(b'"format": 3', b'"format": 4')]
)
def test_a_damaged_or_newer_bundle_is_refused(tmp_path, damage):
    packed = bundles.pack_sources({"op": bundles.cut_sources({"a.wgsl": "fn"})})
    (tmp_path / "_shared.sources").write_bytes(packed[bundles.SHARED])
    (tmp_path / "op.sources").write_bytes(damage(packed["op"]))
    (tmp_path / "op.spirv").write_bytes(damage(bundles.pack_spirv({"a.spv": bytes(16)})))
    for name in ("a.wgsl", "a.spv"):
        with pytest.raises(OSError, match="damaged, or is of another version"):
            BundledFile(tmp_path, "op", name).read_bytes()

    (tmp_path / "other.sources").write_bytes(packed["op"])
    (tmp_path / "_shared.sources").write_bytes(damage(packed[bundles.SHARED]))
    with pytest.raises(OSError, match=r"_shared\.sources beside it is missing, is damaged"):
        BundledFile(tmp_path, "other", "a.wgsl").read_bytes()


def test_a_bundled_package_gives_back_its_shaders_and_is_checked_with_no_compiler(
    write_specs, tmp_path, monkeypatch
):
    specs = write_specs({"ops.yaml": SPEC, "f.wgsl.j2": TEMPLATE}).resolve()
    out, cache = tmp_path / "bundled", tmp_path / "cache"
    generate(specs, out, builtin=specs, cache=cache)
    names = sorted(path.name for path in (out / "shaders").iterdir())
    assert names == ["_shared.sources", "a.sources", "a.spirv", "b.sources", "b.spirv"]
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


def test_editing_one_op_leaves_the_others_their_shared_pieces(write_specs, tmp_path):
    files = {f"{op}.wgsl.j2": TEMPLATE for op in "abcd"}
    for op in "abcd":
        kernels = f"kernels: {{plain: {{template: {op}.wgsl.j2}}}}"
        files[f"{op}.yaml"] = f"op: {op}\ninputs: {{x: N}}\noutputs: {{y: N}}\n{kernels}\n"
    specs = write_specs(files).resolve()
    build = partial(generate, specs, tmp_path / "bundled", builtin=specs, cache=tmp_path / "cache")
    build()
    (specs / "a.wgsl.j2").write_text("fn element(i: u32) -> f32 { return 1.0; }")
    written = build().written
    # What `a` no longer has is now too rare to be shared.
    assert "shaders/b.sources" in written and "shaders/b.spirv" not in written
    assert not build(check=True).written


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
