"""WGSL validation and SPIR-V to WGSL through naga-cli. Without it, wgpu validates."""

import functools
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from shaderloom.codegen.wgsl import Editor, extensions

from . import processes
from .errors import CompileError, NoDriver, ToolMissing
from .processes import Limits, interruptibly

_OLDEST = 25  # the first with f16
INSTALL = f"install naga {_OLDEST} or newer with `cargo install naga-cli --locked`"

_BATCH = 2000  # file names that fit a Windows command line
_WGPU = threading.Lock()  # two threads that list its adapters at once abort the process, in EGL

_LIMITS = Limits(seconds=60, megabytes=1024)
_FEATURES = {"shader-f16": "f16", "subgroups": "subgroups"}  # WebGPU's names, and WGSL's

_SOURCE_LINE = re.compile(r"\s*(\d+) │")
_LABEL = re.compile(r"\s*│[ │╭╰─^]*\^ ?(.*)")
_HEADLINE = re.compile(r"error: (.*)")
_HANDLE = re.compile(r" (Some\()?\[\d+\]\)?")


def validate(sources: Mapping[str, str]) -> dict[str, CompileError]:
    """The first error in each shader that has one, by name."""
    items = [(name, _strip_subgroups(source)) for name, source in sources.items()]
    if not items:
        return {}
    naga = _find()
    if naga is None:

        def with_wgpu() -> dict[str, CompileError]:
            with _WGPU:
                return _validate_with_wgpu(items)

        return interruptibly(with_wgpu)
    errors: dict[str, CompileError] = {}
    for start in range(0, len(items), _BATCH):
        errors |= _validate_with_naga(naga, items[start : start + _BATCH])
    return errors


def is_own_gap(error: CompileError) -> bool:
    """Whether an error may be about valid WGSL that naga lacks, and that respelling would mend."""
    return any(word in error.message for word in ("subgroupElect", "bitcast"))


def spirv_to_wgsl(spirv: bytes) -> str:
    naga = _find()
    if naga is None:
        raise ToolMissing("naga", INSTALL)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "shader.spv").write_bytes(spirv)
        status, log = _run(naga, ["shader.spv", "shader.wgsl"], folder)
        output = Path(folder, "shader.wgsl")
        if status or not output.exists():
            raise CompileError(0, f"naga cannot translate this to WGSL: {_parse(log).message}")
        source = output.read_text("utf-8")
    # Browsers require the directive that naga refuses.
    source = _strip_subgroups(source)
    return f"enable subgroups;\n{source}" if "subgroups" in extensions.needed(source) else source


def describe() -> str | None:
    """Which naga-cli is used, or None if there is none that is new enough."""
    naga = _find()
    return f"naga {_version(naga)} ({naga})" if naga else None


def _find() -> str | None:
    naga = shutil.which("naga")
    return os.path.abspath(naga) if naga and int(_version(naga).split(".")[0]) >= _OLDEST else None


@functools.cache
def _version(naga: str) -> str:
    try:
        found = re.search(r"\d+\.\d+\.\d+", _run(naga, ["--version"], None)[1])
    except OSError:
        return "0"
    return found[0] if found else "0"


def _run(naga: str, arguments: list[str], folder: str | None) -> tuple[int, str]:
    quiet = os.environ | {"NO_COLOR": "1", "RUST_LOG": "off", "RUST_BACKTRACE": "0"}
    done = processes.run([naga, *arguments], _LIMITS, folder=folder, environment=quiet)
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


def _strip_subgroups(source: str) -> str:
    """Drop `subgroups` from the `enable` directives, leaving every line where it is."""
    if "subgroups" not in source:
        return source
    editor = Editor(source)
    for start, end, names in extensions.directives(editor):
        kept = [name for name in names if name != "subgroups"]
        editor.replace(start, end, f"enable {', '.join(kept)};" if kept else "")
    return editor.result()


def _validate_with_naga(naga: str, items: list[tuple[str, str]]) -> dict[str, CompileError]:
    files = [f"{index}.wgsl" for index in range(len(items))]
    with tempfile.TemporaryDirectory() as folder:
        for file, (_, source) in zip(files, items, strict=True):
            Path(folder, file).write_bytes(source.encode())
        status, log = _run(naga, ["--bulk-validate", *files], folder)
    if status == 0:
        return {}
    log, finished, _ = log.rpartition("Validation failed for the following inputs:")
    parts = re.split(r"^Error validating (\d+)\.wgsl:$", log, flags=re.MULTILINE)[1:]
    if finished and parts:
        reports = zip(parts[::2], parts[1::2], strict=True)
        return {items[int(index)][0]: _parse(report) for index, report in reports}
    # naga crashed, so the shaders after the culprit went unchecked.
    if len(items) == 1:
        return {items[0][0]: CompileError(0, f"naga crashed on this shader (status {status})")}
    half = len(items) // 2
    return _validate_with_naga(naga, items[:half]) | _validate_with_naga(naga, items[half:])


def _validate_with_wgpu(items: list[tuple[str, str]]) -> dict[str, CompileError]:
    """wgpu validates only on a device, and only for the features that the device has.

    A shader that needs others cannot run here, and is left to the translator's own checks.
    """
    import wgpu

    def features(adapter: wgpu.GPUAdapter) -> set[str]:
        return {"subgroups" if name == "subgroup" else name for name in adapter.features}

    adapters = wgpu.gpu.enumerate_adapters_sync()
    if not adapters:
        raise NoDriver
    adapter = max(adapters, key=lambda adapter: len(features(adapter) & _FEATURES.keys()))
    lacking = {_FEATURES[feature] for feature in _FEATURES.keys() - features(adapter)}
    items = [(name, source) for name, source in items if not lacking & extensions.needed(source)]
    if not items:
        return {}

    wanted = sorted({*_FEATURES, "subgroup"} & adapter.features)
    device = adapter.request_device_sync(required_features=wanted)
    errors = {}
    try:
        for name, source in items:
            try:
                # The comment is how wgpu-py tells WGSL from GLSL when there is no entry point.
                device.create_shader_module(code=source + "\n// @compute\n")
            except wgpu.GPUError as error:
                errors[name] = _parse(str(error))
    finally:
        device.destroy()
    return errors


def _parse(report: str) -> CompileError:
    """Boil naga's annotated listing down to a line and a message."""
    headline, line = "", 0
    labels: list[tuple[int, str]] = []
    notes: list[str] = []
    for text in report.splitlines():
        if numbered := _SOURCE_LINE.match(text):
            line = int(numbered[1])
        elif label := _LABEL.match(text):
            labels.append((line, label[1].strip()))
        elif text.lstrip().startswith("= "):
            notes.append(text.lstrip().removeprefix("= ").removeprefix("note: "))
        elif not headline and (found := _HEADLINE.search(text)):
            headline = found[1]
    if not headline:
        lines = [text.strip() for text in report.splitlines() if text.strip()]
        headline = ": ".join(lines[:3]) or "naga failed with no message"

    # A label in words marks the fault. The others name nodes of naga's IR, a function the widest.
    def rank(label: tuple[int, str]) -> int:
        return 2 if "naga::" not in label[1] else 0 if "Function" in label[1] else 1

    line, remark = max(reversed(labels), key=rank, default=(line, ""))
    if notes and headline.endswith("is invalid"):
        headline, notes = notes[-1], []
    details = [text for text in (remark, *notes[:1]) if "naga::" not in text]
    detail = "; ".join(text for text in details if text and text not in headline)
    return CompileError(line, _HANDLE.sub("", f"{headline} ({detail})" if detail else headline))
