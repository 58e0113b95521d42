"""The check in Chromium, whose WGSL compiler is stricter than naga, through the JS export."""

import base64
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shaderloom.codegen.model import Code
from shaderloom.codegen.wgsl import Editor, extensions
from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.formats import Array, Form
from shaderloom.tools.export import export
from shaderloom.tools.library import Source

from .chromium import find_chromium, open_page
from .findings import Finding
from .options import Options, Progress, select
from .oracle import Oracle, Undefined
from .plans import EFFORTS
from .report import Outcome, Report
from .saved import save_all
from .session import Session
from .slack import slack_words
from .subjects import Subject
from .verdicts import GUARD_BYTES, POISONS, judge, overrun, unpacked

if TYPE_CHECKING:
    from playwright.sync_api import Page

LABEL = "chromium"
_QUICK = EFFORTS["quick"]
#: For a large library on a software adapter, where building a pipeline takes most of the time.
SWEEP = replace(
    _QUICK, cap=_QUICK.cap._replace(elements=1 << 14, work=1 << 20), pipelines=1, cases=2, hard=0
)

_FEW_VARIANTS = 100


def run(source: Source, options: Options, progress: Progress) -> Report:
    chosen = select(source, options)
    find_chromium()
    outcomes: list[Outcome] = []
    with tempfile.TemporaryDirectory() as folder:
        portable = [g[0].op.name for g in chosen if any(_has_wgsl(s) for s in g)]
        if not portable:
            return Report((), (), ("no variant has WGSL, so there is nothing for a browser",))
        package = Path(source.library.folder).parent
        exported = export(source.specs, "js", Path(folder, "kernels"), ops=portable, built=package)
        shutil.copy(Path(__file__).with_suffix(".js"), folder)
        with open_page(Path(folder)) as page:
            browser = _Browser(page)
            many = browser.info.kind == "cpu" and sum(map(len, chosen)) > _FEW_VARIANTS
            level = EFFORTS[options.effort] if options.effort else SWEEP if many else _QUICK
            session = Session(browser, source, level, options.seed)
            for group in session.sample(chosen) if options.sample else chosen:
                found = _check(group, browser, session, exported.library.code)
                found_here = [replace(outcome, backend=LABEL) for outcome in found]
                outcomes += found_here
                progress(browser.info, found_here)
    outcomes, unsaved = save_all(outcomes, source, options.save)
    uncovered = (f"{call} on {LABEL}" for call in session.uncovered())
    return Report(tuple(outcomes), tuple(uncovered), tuple(unsaved))


def _has_wgsl(subject: Subject) -> bool:
    return all(step.wgsl for step in subject.variant.steps)


def _check(
    group: list[Subject], browser: "_Browser", session: Session, code: Mapping[str, Code]
) -> Iterator[Outcome]:
    """Compile every variant of an op, and run those that compile and that the adapter supports."""
    widen = "f16" not in browser.info.features
    sources: dict[str, str] = {}
    for subject in group:
        if set(subject.variant.requires) <= browser.info.features | {"f16"}:
            names = (step.name for step in subject.variant.steps if step.name in code)
            sources |= {name: code[name].wgsl or "" for name in names}
    texts = [_without_f16(text) if widen else text for text in sources.values()]
    errors = dict(zip(sources, browser.call("compile", texts), strict=True))

    sound, notes = [], {}
    for subject in group:
        variant = subject.variant
        name = next((step.name for step in variant.steps if errors.get(step.name)), None)
        widened = widen and "f16" in variant.requires
        # A bitcast depends on the width, so its error says nothing of the real shader.
        if name and not (widened and "bitcast" in errors[name]["message"]):
            detail = _located(name, sources[name], **errors[name])
            yield Outcome(subject.op.name, variant.name, LABEL, "failed", 0, detail)
            continue
        sound.append(subject)
        compiled = not name and all(step.name in sources for step in variant.steps)
        how = "it compiles with f32 in place of f16" if widened else "it compiles"
        notes[variant.name] = how if compiled else "it was not compiled"
    for outcome in session.check(sound) if sound else ():
        if outcome.status == "unsupported":
            outcome = replace(outcome, detail=f"{outcome.detail}; {notes[outcome.variant]}")
        yield outcome


def _without_f16(wgsl: str) -> str:
    """A stand-in for an adapter that refuses `enable f16`. Uniformity and syntax still show."""
    if "enable f16;" not in wgsl:
        return wgsl
    editor = Editor(wgsl.replace("enable f16;", ""))
    for word in filter(extensions.is_half, editor.words):
        for at in editor.find(word):
            editor.tokens[at] = "f32" if word == "f16" else f"{word[:-1]}f"
    return editor.result()


def _located(name: str, wgsl: str, line: int, message: str) -> str:
    lines = wgsl.split("\n")
    excerpt = f"\n    {line} | {lines[line - 1].strip()}" if 0 < line <= len(lines) else ""
    return f"Chromium refuses {name}.wgsl: {message.strip()}{excerpt}"


class _Browser:
    """Runs cases in the page, as `Bench` does on a device."""

    def __init__(self, page: "Page") -> None:
        self._module = page.evaluate_handle("import('./browser.js')")
        found = {k: tuple(v) if isinstance(v, list) else v for k, v in self.call("open").items()}
        facts: dict[str, Any] = found | {"features": frozenset(found["features"])}
        self.info = DeviceInfo(
            **facts,
            backend="wgpu",
            driver=LABEL,
            matrix_sizes=(),
            max_buffer_bytes=facts["max_binding_bytes"],
        )

    def call(self, function: str, argument: object = None) -> Any:
        return self._module.evaluate("(page, [name, x]) => page[name](x)", [function, argument])

    def holding(self) -> AbstractContextManager[None]:
        return nullcontext()

    def wait(self) -> None:
        """The page reports each error with its case."""

    def fault(self, choice: Choice, oracle: Oracle, repeats: int) -> Finding | None:
        call = choice.call
        given = {i.name: g for i, g in zip(call.op.inputs, call.inputs, strict=True) if g}
        forms: list[Form] = flat(call.inputs)
        arrays: list[Array] = flat(oracle.inputs)
        fills = [POISONS[repeat % len(POISONS)] for repeat in range(repeats)]

        def field(name: str) -> dict[str, Any]:
            return {
                key: [getattr(f, name) for f in g] if isinstance(g, list) else getattr(g, name)
                for key, g in given.items()
            }

        def packed(fill: int) -> list[str]:
            pairs = zip(arrays, forms, strict=True)
            data = (formats.pack(a, form, fill).tobytes() if a.size else b"" for a, form in pairs)
            return [base64.b64encode(item).decode() for item in data]

        job = {
            "op": call.op.name,
            "shapes": field("shape"),
            "dtypes": field("dtype"),
            "attrs": {attr.name: getattr(call.env, attr.name) for attr in call.op.attrs},
            "options": {"layouts": field("layout"), "variant": choice.variant.name},
            "guard": GUARD_BYTES,
            "slack": {step.name: slack_words(choice, step) for step in choice.variant.steps},
            "runs": [{"fill": fill, "inputs": packed(fill)} for fill in fills],
            "wanted": list(oracle.forms),
        }
        answer = self.call("trial", job)
        if "error" in answer:
            if oracle.hardship and choice.variant.faults:
                raise Undefined(answer["error"])  # the op may well refuse such data
            return Finding(str(answer["error"]))
        runs = []
        for fill, texts in zip(fills, answer["runs"], strict=True):
            results = []
            for (name, (shape, dtype)), text in zip(oracle.forms.items(), texts, strict=True):
                form = Form(shape, dtype, choice.variant.layouts[name])
                data = np.frombuffer(base64.b64decode(text), np.uint8)
                if fault := overrun(f"`{name}`", data, form, fill):
                    return fault
                results.append(unpacked(data, form))
                if (self.info.vendor, self.info.kind, dtype) == ("google", "cpu", "f16"):
                    results[-1] = _infinities(results[-1], oracle.expected[len(results) - 1])
            runs.append(results)
        return judge(runs, oracle)


def _infinities(got: Array, expected: Array) -> Array:
    """SwiftShader stores whatever is too large for an f16 texture as a NaN of the same sign."""
    lost = np.isnan(got) & (np.abs(expected) > np.finfo(np.float16).max)
    return np.where(lost, np.copysign(np.float16("inf"), got), got)
