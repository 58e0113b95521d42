"""The C++ executor treats a device as the Vulkan backend does."""

import re
import struct
import sys

import pytest
from cpp_host import PROGRAM, need_vulkan_headers
from export_harness import WARNINGS, run

from shaderloom.codegen.emit import formats
from shaderloom.codegen.emit.spelling import support
from shaderloom.runtime.formats import DTYPES
from shaderloom.runtime.loop_limit import guard, spirv


@pytest.mark.slow
@pytest.mark.needs("c++")
@pytest.mark.skipif(sys.platform != "linux", reason="it names its library as Linux does")
def test_it_describes_opens_and_pins_subgroups_as_python_does(tmp_path):
    need_vulkan_headers()
    for name, text in (support("cpp") | {"shaderloom_formats.hpp": formats.cpp_header()}).items():
        (tmp_path / name).write_text(text)
    library = tmp_path / "adapters.so"
    options = ["-std=c++17", "-shared", "-fPIC", *WARNINGS, "-I", tmp_path, "-o", library]
    run("c++", *options, "-Wl,-soname,libcuda.so.1", PROGRAM / "adapters.cpp")
    seen = set(run(sys.executable, PROGRAM.with_name("fake_adapters.py"), library).split())
    assert seen >= {"cooperative_matrix2", "int8_matrices", "subgroup_size_64", "clocks"}


def test_its_trial_of_long_loops_is_pythons():
    listed = support("cpp")["shaderloom_vk_loops.hpp"].partition("kLongLoop[] = {")[2]
    words = list(map(int, listed.partition("}")[0].split(",")))
    assert struct.pack(f"={len(words)}I", *words) == spirv.add_probe(
        spirv.EMPTY, 1, guard._TRIAL_TURNS
    )


def test_it_knows_the_format_of_every_texel():
    known = re.findall(
        r"SHADERLOOM_FORMAT\((R\w+)\)", support("cpp")["shaderloom_vk_resources.hpp"]
    )
    assert {dtype.texel.vulkan for dtype in DTYPES.values()} <= {f"VK_FORMAT_{n}" for n in known}
