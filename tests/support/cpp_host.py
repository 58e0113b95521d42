"""Driving cpp_program/host.cpp, which runs compiled models under the validation layers."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from needs import have, lacking

from shaderloom.runtime.formats import DTYPES

PROGRAM = Path(__file__).with_name("cpp_program")
FAILURES = "none input refused weights unsupported out_of_memory fault device_lost driver".split()  # noqa: SIM905
LAYERS = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
    "VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "true",
}


def need_vulkan_headers():
    if not Path(os.environ.get("VULKAN_SDK", "/usr"), "include/vulkan/vulkan_core.h").is_file():
        lacking("the Vulkan SDK, or libvulkan-dev")


def skip_if_refused(message):
    if "ends long loops early" in message:
        pytest.skip("the executor refuses this release of lavapipe")


class Failed(Exception):
    """Its text is the kind of failure, a colon and the message."""


class InBuffer(NamedTuple):
    """An input that the engine holds."""

    array: np.ndarray


class Shaped(NamedTuple):
    shape: tuple
    data: np.ndarray | None = None  # to give with it, whatever their number


def _sizes(shape):
    return ",".join(map(str, shape))


def _fields(name, given):
    if isinstance(given, InBuffer):
        return name, "buffer", _sizes(given.array.shape), given.array.tobytes().hex()
    if isinstance(given, int | float):
        return name, "scalar", "", np.float64(given).tobytes().hex()
    shape, data = given if isinstance(given, Shaped) else (given.shape, given)
    if data is None:
        return name, "shape", _sizes(shape), ""
    return name, data.dtype.name, _sizes(shape), data.tobytes().hex()


def _arrays(fields):
    arrays = {}
    for name, dtype, shape, data, doubles in zip(*[iter(fields)] * 5, strict=True):
        array = np.frombuffer(bytes.fromhex(data), DTYPES[dtype].numpy)
        np.testing.assert_array_equal(np.frombuffer(bytes.fromhex(doubles)), array.astype(float))
        arrays[name] = array.reshape(json.loads(shape))
    return arrays


class Host:
    """Any line that is not a reply is from the layers or the sanitizers, and fails the test."""

    def __init__(self, program):
        # Drivers leak, and are unloaded before leaks are listed. The layers list Vulkan's objects.
        settings = {"ASAN_OPTIONS": "detect_leaks=0"} | (LAYERS if have("layers") else {})
        self._process = subprocess.Popen(
            [program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | settings,
        )

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        with self._process as process:
            if kind:
                process.kill()
                return
            self.close()
            assert process.communicate()[0] == "" and process.returncode == 0

    def ask(self, *fields):
        print(*fields, sep="\t", file=self._process.stdin, flush=True)
        noise = ""
        while (line := self._process.stdout.readline()) and not line.startswith("@"):
            noise += line
        assert line and not noise.strip(), noise
        failure, message, *rest = line[1:-1].split("\t")
        if int(failure):
            raise Failed(f"{FAILURES[int(failure)]}: {bytes.fromhex(message).decode()}")
        return rest

    def open(self, how=0, cache=b""):
        """`how` is an adapter, or the features that an engine enables. Gives the features."""
        try:
            return set(self.ask("open", how, cache.hex()))
        except Failed as error:
            skip_if_refused(str(error))
            raise

    def close(self):
        self.ask("drop")
        self.ask("close")
        assert self.counts()["bytes"] == 0

    def load(self, name, weights):
        self.ask("load", name, *(("", weights.hex()) if type(weights) is bytes else (weights, "")))

    def counts(self):
        fields = self.ask("counts")
        return Counter(dict(zip(fields[::2], map(int, fields[1::2]), strict=True)))

    def buffers(self):
        """The size of each buffer that exists."""
        names = self.counts().items()
        return [int(n.split()[-1]) for n, count in names if "buffers" in n for _ in range(count)]

    def send(self, verb, method, feeds, targets=()):
        """`targets` has the bytes of a buffer for some of the outputs."""
        fields = [field for item in feeds.items() for field in _fields(*item)]
        fields += [field for name in targets for field in (name, "target", targets[name], "")]
        return self.ask(verb, method, *fields)

    def run(self, method, feeds, targets=()):
        return _arrays(self.send("run", method, feeds, targets))

    def prepare(self, method, feeds):
        fields = self.send("prepare", method, feeds)
        return {n: tuple(json.loads(s)) for n, s in zip(fields[::5], fields[2::5], strict=True)}

    def results(self, recording):
        return _arrays(self.ask("results", recording))

    def read(self, name):
        return _arrays(self.ask("read", name))[name]

    def write(self, name, array):
        self.send("write", "", {name: array})

    def call(self, op, *inputs):
        """Runs one op of the per-op export."""
        names = {"float32": "f32", "int32": "i32"}
        fields = []
        for given in inputs:
            _, kind, shape, data = _fields("", given)
            fields += [names.get(kind, "f32"), shape, data]
        return _arrays(self.ask("call", op, *fields))
