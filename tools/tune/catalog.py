"""What the specs offer for an op: references, and candidates that no library ships."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from shaderloom.codegen.compilers import binaries, shaderc
from shaderloom.codegen.emit.python import registry
from shaderloom.codegen.errors import BuildError
from shaderloom.codegen.package.built import Built
from shaderloom.codegen.package.describe import describe
from shaderloom.codegen.shader.jinja import Renderer
from shaderloom.codegen.shader.render import finish_steps, render_variant
from shaderloom.codegen.spec import candidates, variants
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.registry_v1 import Library, Variant
from shaderloom.runtime.tuning import stored
from shaderloom.tools.check.rules import RULE_ERRORS, rule
from shaderloom.tools.check.subjects import Subject, subjects
from shaderloom.tools.generate import BUILTIN
from shaderloom.tools.library import Source


@dataclass(frozen=True, eq=False)
class Prospect:
    """A candidate that is yet to be built."""

    sibling: Subject  # the shipped variant that is most like it
    axes: Mapping[str, Any]

    @cached_property
    def model(self) -> variants.Variant | str | None:
        """Its rules, or what is wrong with them, or None if the spec excludes it."""
        like = self.sibling.model
        try:
            return variants.expand_one(like.signature, like.kernel, dict(self.axes))
        except BuildError as error:
            return error.problems[0].cause

    def may_serve(self, call: Call) -> bool:
        """False if its rules show, before it is built, that it does not."""
        if self.model is None:
            return False
        for _, test in () if isinstance(self.model, str) else self.model.when:
            try:
                if not rule(test.node)(call.env):
                    return False
            except (AttributeError, *RULE_ERRORS):  # it reads a param of the kernel
                continue
        return True


class Catalog:
    """Candidates are taken from `prepared` where it has them, and else built into `work`."""

    def __init__(
        self, sources: Sequence[Source], work: Path, prepared: Path | None, backend: str
    ) -> None:
        self._backend = backend
        self._sources = [source for source in sources if source.specs]
        self._work, self._prepared = work, prepared
        self._subjects: dict[tuple[Library, str], list[Subject]] = {}
        self._prospects: dict[tuple[Library, str], list[Prospect]] = {}
        self._built: dict[Prospect, Subject | str] = {}
        self._renderers: dict[Path, Renderer] = {}

    @cached_property
    def _spirv(self) -> bool:
        """wgpu needs none, so there it is built only if it can be."""
        return self._backend != "wgpu" or not shaderc.is_absent()

    @cached_property
    def can_build(self) -> bool:
        return not self._spirv or shaderc.describe() is not None

    def subjects(self, library: Library, op: str) -> list[Subject]:
        """A library's variants of an op, with their specs. Empty where those are not known."""
        if (library, op) not in self._subjects:
            # A package that the user imported is known by its keys, wherever it was generated.
            own = {variant.key: variant for variant in library.variants(op)}
            self._subjects[library, op] = []
            for source in (source for source in self._sources if op in source.ops):
                if {variant.key for variant in source.library.variants(op)} == own.keys():
                    self._subjects[library, op] = [
                        replace(subject, library=library, variant=own[subject.variant.key])
                        for subject in subjects(source, op)
                    ]
                    break
        return self._subjects[library, op]

    def prospects(self, library: Library, op: str) -> list[Prospect]:
        if (library, op) not in self._prospects:
            self._prospects[library, op] = list(_prospects(self.subjects(library, op)))
        return self._prospects[library, op]

    def obtain(self, prospect: Prospect) -> Subject | str | None:
        """The candidate, or why it does not build, or None if that takes a missing compiler."""
        if prospect not in self._built:
            model = prospect.model
            if not isinstance(model, variants.Variant):
                return model or "it is excluded"
            if self._prepared and (found := _load(self._prepared, prospect, model)):
                self._built[prospect] = found
            elif not self.can_build:
                return None
            else:
                failures = dict(self.build([prospect], self._work))
                found = _load(self._work, prospect, model)
                self._built[prospect] = found or failures.get(model.name, "it cannot be read back")
        return self._built[prospect]

    def build(self, prospects: Sequence[Prospect], out: Path) -> Iterator[tuple[str, str]]:
        """Build candidates into a folder. Gives the name of each that fails, and the cause."""
        rendered = []
        for prospect in prospects:
            if isinstance(model := prospect.model, str):
                yield f"{prospect.sibling.model.kernel} {dict(prospect.axes)}", model
            elif model:
                root = model.signature.spec.root
                if root not in self._renderers:
                    self._renderers[root] = Renderer(root, BUILTIN)
                try:
                    model, shaders = render_variant(model, self._renderers[root])
                except BuildError as error:
                    yield model.name, error.problems[0].cause
                else:
                    rendered.append((prospect, model, shaders))
        sources = [shader.source for _, _, shaders in rendered for shader in shaders]
        jobs = [binaries.Job(s, None, True, self._spirv or not s.is_wgsl) for s in sources]
        results = dict(binaries.build_all(jobs))
        stopped = binaries.Failure("", 0, "the build stopped at an earlier shader")
        for prospect, model, shaders in rendered:
            outcomes = [results.get(shader.source.name, stopped) for shader in shaders]
            done = tuple(item for item in outcomes if isinstance(item, binaries.Binary))
            if causes := [item.cause for item in outcomes if isinstance(item, binaries.Failure)]:
                yield model.name, causes[0]
                continue
            try:
                shaders = finish_steps(model, shaders, [binary.spirv for binary in done])
            except BuildError as error:
                yield model.name, error.problems[0].cause
            else:
                _write(out, Built(model, shaders, done, prospect.sibling.variant.basis))


def apart(a: Mapping[str, Any], b: Mapping[str, Any]) -> int:
    """How many axes, or members of axes, differ."""
    return sum(
        apart(value, b[name]) if isinstance(value, dict) else value != b.get(name)
        for name, value in a.items()
        if name != "name" and name in b
    )


def _prospects(shipped: Sequence[Subject]) -> Iterator[Prospect]:
    signatures = {id(subject.model.signature): subject.model.signature for subject in shipped}
    for signature in signatures.values():
        own = [subject for subject in shipped if subject.model.signature is signature]
        for kernel, axes in candidates.combinations(signature):
            if kin := [subject for subject in own if subject.model.kernel == kernel]:
                tuned = kin[0].model.model.tune
                fixed = {name: value for name, value in axes.items() if name not in tuned}
                yield Prospect(min(kin, key=lambda s: apart(fixed, s.variant.axes)), axes)


def _write(out: Path, built: Built) -> None:
    model = built.variant
    rules = registry.op_module(describe(model.signature, [built]), variants_only=True)
    files = {stored.RULES: rules.encode()}
    for shader, binary in zip(built.shaders, built.binaries, strict=True):
        files[f"{shader.source.name}.glsl"] = binary.glsl.encode()
        if binary.spirv:
            files[f"{shader.source.name}.spv"] = binary.spirv
        if binary.wgsl:
            files[f"{shader.source.name}.wgsl"] = binary.wgsl.encode()
    for older in (out / model.name).glob(f"*/{stored.RULES}"):
        shutil.rmtree(older.parent)
    folder = out / model.name / stored.digest(files)
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)


def _load(out: Path, prospect: Prospect, model: variants.Variant) -> Subject | None:
    sibling = prospect.sibling
    for rules in sorted((out / model.name).glob(f"*/{stored.RULES}")):
        variant: Variant | None = stored.load(rules.parent)
        if variant and variant.basis == sibling.variant.basis:
            return replace(sibling, variant=variant, model=model)
    return None
