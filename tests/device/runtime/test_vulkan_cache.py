"""The pipeline cache on disk."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from shaderloom.codegen.compilers import shaderc
from shaderloom.runtime.backends import vulkan
from shaderloom.runtime.backends.protocol import PipelineSource, Slot
from shaderloom.runtime.backends.vulkan import cache_file
from shaderloom.runtime.backends.vulkan.device import Device

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.needs("shaderc")]

SHADER = """#version 450
layout(local_size_x = 1) in;
layout(binding = 0) buffer Y { uint y; };
void main() { y = 1u; }"""


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path))
    return tmp_path / "vulkan"


@pytest.fixture
def handed(monkeypatch):
    """How many bytes of cache the driver got, at each opening."""
    sizes, create = [], Device.create

    def spy(self, kind, **fields):
        if kind == "PipelineCache":
            sizes.append(fields["initialDataSize"])
        return create(self, kind, **fields)

    monkeypatch.setattr(Device, "create", spy)
    return sizes


def source():
    code, slots = shaderc.compile_glsl(SHADER), (Slot(0, False, True, "i32"),)
    return PipelineSource("one", 1, code, slots, None, 0, (), (1, 1, 1), frozenset())


def build():
    with closing(vulkan.open_adapter(0, validate=False)) as device:
        device.create_pipeline(source())


def test_cache_is_reused_and_written_only_when_changed(folder, handed):
    vulkan.open_adapter(0, validate=False).close()
    assert not folder.exists()
    build()
    (path,) = folder.iterdir()
    os.utime(path, (0, 0))
    build()
    assert handed[1] == 0 < handed[2]
    assert path.stat().st_mtime == 0


def foreign(whole):
    other = cache_file.CacheFile(b"another card")
    other.save(whole[-32:])
    data = other.path.read_bytes()
    other.remove()
    return data


DAMAGE = {
    "empty": lambda whole: b"",
    "cut short": lambda whole: whole[:-1],
    "longer": lambda whole: whole + b"\0",
    "a bit flipped": lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]),
    "another version": lambda whole: whole[:8] + b"\2" + whole[9:],
    "another device": foreign,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_bad_file_is_rebuilt_and_never_handed_to_the_driver(folder, handed, damage):
    build()
    (path,) = folder.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.warns(UserWarning, match="being rebuilt"):
        build()
    build()
    assert handed[1] == 0 < handed[2]


def test_unwritable_cache_is_bypassed(folder):
    folder.write_text("in the way")  # unlike permissions, this stops root too
    with pytest.warns(UserWarning, match="cannot be written"):
        build()
    assert folder.read_text() == "in the way"


def test_size_and_number_of_files_are_bounded(folder, monkeypatch):
    for driver in range(cache_file.MAX_FILES + 3):
        cache_file.CacheFile(bytes([driver])).save(b"data")
    assert len(list(folder.iterdir())) == cache_file.MAX_FILES
    before = set(folder.iterdir())
    monkeypatch.setattr(cache_file, "MAX_BYTES", 16)
    build()
    assert set(folder.iterdir()) == before


def test_cache_is_saved_at_exit_without_close(folder):
    code = f"""if True:
        from shaderloom.runtime.backends.protocol import PipelineSource, Slot
        from shaderloom.runtime.backends.vulkan import open_adapter
        open_adapter(0, validate=False).create_pipeline({source()!r})"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert [path.suffix for path in folder.iterdir()] == [".pipelines"]
