"""Each C type that the wgpu backend names and has not listed would slow its start."""

import re
from pathlib import Path

from shaderloom.runtime.backends.webgpu import native


def test_every_type_that_the_backend_names_is_parsed_ahead():
    source = "".join(path.read_text("utf-8") for path in Path(native.__file__).parent.glob("*.py"))
    named = set(re.findall(r'ffi\.(?:new|cast|callback)\(\s*"([^"]+)"', source))
    named |= {f"WGPU{kind}Descriptor *" for kind in re.findall(r'\.create\(\s*"(\w+)"', source)}
    assert named == set(native.ffi.types)
