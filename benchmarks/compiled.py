"""A Llama with random weights, compiled to C++, beside the same graphs in Python.

The two take turns on one device, which Python keeps open, so both see the same clocks.
"""

import os
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

import shaderloom as sl
from examples import llama
from shaderloom.runtime.backends import choose_adapter

from .decode import SMOLLM2_135M, TINY

ROUNDS = 9

#: The seconds of a prefill and of the decodes after it, and the last token.
Round = tuple[float, float, int]


def main(device: sl.Device, small: bool, folder: Path) -> bool:
    """Whether the C++ program gave the same token in every round."""
    if (compiler := shutil.which(os.environ.get("CXX", "c++"))) is None:
        print("compiled: left out. It needs GCC or Clang, as `c++` or in CXX.")
        return True
    config, prompt, steps = (TINY, 8, 4) if small else (SMOLLM2_135M, 512, 128)
    precision = "f16" if "f16" in device.info.features else "f32"
    model = llama.Llama(device, config, llama.random_weights(config), precision=precision)
    methods = {"prefill": model.prefill, "decode": model.decode}
    sl.export(methods, folder, to="cpp", shapes={"prefill": {"tokens": (1, prompt)}})
    program = _build(compiler, folder)
    _in_python(model, prompt, steps)
    device.wait(pipelines=True)

    command = [program, folder / "model.safetensors", str(choose_adapter("vulkan", None)[0])]
    rounds: dict[str, list[Round]] = {"C++": [], "Python": []}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cpp:
        for _ in range(ROUNDS):
            rounds["C++"].append(_in_cpp(cpp, prompt, steps))
            rounds["Python"].append(_in_python(model, prompt, steps))

    print(f"\nTokens a second on {device.info.name}, in {precision}, with a prompt of {prompt}:\n")
    print("| | C++ | Python | ratio |\n|---|---|---|---|")
    for place, (name, count) in enumerate([("prefill", prompt), ("decode", steps)]):
        ours, python = (count / median(r[place] for r in own[2:]) for own in rounds.values())
        print(f"| {name} | {ours:,.0f} | {python:,.0f} | {ours / python:.2f} |")
    last = {name: {each[2] for each in own} for name, own in rounds.items()}
    if last["C++"] != last["Python"]:
        print(f"The last tokens differ, as a near tie may make them: {last}")
    return len(last["C++"]) == 1


def _build(compiler: str, folder: Path) -> Path:
    sources = [Path(__file__).with_suffix(".cpp"), *folder.glob("*.cpp")]
    headers = [f"-I{folder}"]
    if sdk := os.environ.get("VULKAN_SDK"):
        headers.append(f"-I{sdk}/include")
    program = folder / "compiled"
    options = ["-std=c++17", "-O2", "-pthread", *headers, "-o", str(program)]
    if subprocess.run([compiler, *options, *map(str, sources), "-ldl"]).returncode:
        raise sl.Error("the C++ program did not build: it needs Vulkan's headers")
    return program


def _in_cpp(cpp: "subprocess.Popen[str]", prompt: int, steps: int) -> Round:
    assert cpp.stdin and cpp.stdout
    print(prompt, steps, file=cpp.stdin, flush=True)
    if not (words := cpp.stdout.readline().split()):
        raise sl.Error("the C++ program failed, as it says above")
    return float(words[0]), float(words[1]), int(words[2])


def _in_python(model: llama.Llama, prompt: int, steps: int) -> Round:
    model.length, tokens, start = 0, list(range(prompt)), time.perf_counter()
    token = model.step(tokens)
    read = time.perf_counter()
    for _ in range(steps):
        token = model.step([token])
    return read - start, time.perf_counter() - read, token
