"""The cases for compiled models, and a few more for C++. As a script, it exports them."""

import sys

import compiled_cases
import numpy as np

import shaderloom as sl
from shaderloom import ops


def build(device):
    cases, rng = compiled_cases.build(device), np.random.default_rng(1)

    half = cases.methods["half"] = sl.Graph(device)
    x = half.input("x", ("N", 32), "f16")
    weight = (rng.standard_normal((32, 32)) / 6).astype(np.float16)
    half.output("y", ops.matmul(x, half.weight(weight)))
    half.output("same", x)
    feeds = [{"x": rng.standard_normal((n, 32)).astype(np.float16)} for n in (64, 1)]
    cases.runs.extend(("half", each) for each in feeds)

    picture = rng.standard_normal((2, 5, 3, 2)).astype(np.float32)
    cases.state["picture"] = device.tensor(picture, layout="texture_channels")
    shifted = cases.methods["shifted"] = sl.Graph(device)
    held = shifted.state(cases.state["picture"], ("N", 5, 3, 2))
    shifted.output("y??/", held + shifted.input("by", (1,)))
    return cases


if __name__ == "__main__":
    out, name, *options = sys.argv[1:]
    assert options == ["--state", "all of it"]
    with sl.Device("vulkan", adapter=0) as own:
        built = build(own)
        sl.export(built.methods, out, to="cpp", name=name, state=built.state)
