"""What is checked: each generated variant, paired with its spec and its reference."""

import importlib.util
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from shaderloom.codegen.errors import BuildError, Place, Problem, suggest
from shaderloom.codegen.files import spec_files
from shaderloom.codegen.spec import checks, schema, signatures, specs, variants
from shaderloom.runtime import registry_v1 as r
from shaderloom.runtime.errors import Error
from shaderloom.tools.generate import BUILTIN, as_user_error
from shaderloom.tools.library import Source

_imports = itertools.count()


@dataclass(frozen=True, eq=False)
class Subject:
    """A variant as it was generated, and as its spec describes it."""

    op: r.Op
    library: r.Library  # the one that has its shaders
    variant: r.Variant
    model: variants.Variant
    ordinal: int  # among the op's variants

    @cached_property
    def checks(self) -> list[tuple[schema.Check, Callable[..., Place]]]:
        """The `check` fields that apply, from the op's to the kernel's, and their places."""
        return checks.applying(self.model.signature.spec, [self.model.kernel])

    @property
    def reference(self) -> Callable[..., Any] | None:
        spec = self.model.signature.spec
        if spec.op.reference is None:
            return None
        name = spec.op.reference.rpartition(":")[2]
        return self._function(name, spec.op_document.place("reference"))

    def functions(self, field: str) -> dict[str, tuple[Callable[..., Any], Place]]:
        """For each operand under `prepare` or `compare`, its function and where that is named."""
        return self._functions[field]

    @cached_property
    def _functions(self) -> dict[str, dict[str, tuple[Callable[..., Any], Place]]]:
        found: dict[str, dict[str, Any]] = {"prepare": {}, "compare": {}}
        for check, at in self.checks if self.reference else ():
            for field, functions in found.items():
                for operand, name in getattr(check, field).items():
                    place = at(field, operand)
                    functions[operand] = self._function(name, place), place
        return found

    def _function(self, name: str, place: Place) -> Callable[..., Any]:
        """One from the reference's file."""
        spec = self.model.signature.spec
        file = str(spec.op.reference).rpartition(":")[0]
        path = spec.op_document.path.parent / file
        module = _module(path, _version(path))
        if not callable(function := getattr(module, name, None)):
            known = [n for n, item in vars(module).items() if callable(item) and n[0] != "_"]
            cause = f"`{file}` has no function `{name}`"
            raise Error(str(Problem(place, cause, suggest(name, known))))
        return function  # type: ignore[no-any-return]


def subjects(source: Source, op: str) -> list[Subject]:
    """The variants that a library has for an op, whether it defines the op or extends it."""
    if source.specs is None:
        raise Error("a generated package holds no references: name its folder of specs too")
    home, root = source.home(op), source.specs
    problems: list[Problem] = []
    models: dict[str, variants.Variant] = {}
    with as_user_error():
        for spec in _specs(root, tuple(map(_version, spec_files(root)))):
            if spec.name == op:
                signature = signatures.analyse(spec, problems)
                if not problems:
                    models |= {v.name: v for v in variants.expand(signature, problems)}
        if problems:
            raise BuildError(*problems)
    built = source.library.variants(op)
    if odd := models.keys() ^ {variant.name for variant in built}:
        cause = f"the package and its specs differ on the variant {min(odd)}"
        raise Error(f"{Place(root)}: {cause}\n  fix: run `shaderloom generate` again")
    return [
        Subject(home.op(op), source.library, variant, models[variant.name], ordinal)
        for ordinal, variant in enumerate(built)
    ]


def _version(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return path.name, status.st_mtime_ns, status.st_size


@lru_cache(maxsize=4)
def _specs(root: Path, versions: object) -> list[specs.Spec]:
    problems: list[Problem] = []
    loaded = specs.load(root, BUILTIN, problems)
    if problems:
        raise BuildError(*problems)
    return loaded


@lru_cache(maxsize=256)
def _module(path: Path, version: object) -> Any:
    """Run a file of references. It may import the files beside it."""
    name = f"_shaderloom_reference_{next(_imports)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise Error(f"{Place(path)}: a reference is in a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        # From source, as a cached .pyc can miss a quick edit and would litter the spec folder.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except Exception as error:
        raise Error(blame(error, path, "the file of references cannot be imported")) from None
    finally:
        sys.path.remove(str(path.parent))
    return module


def blame(error: Exception, path: Path, what: str, fix: str = "") -> str:
    """An exception from the author's Python, at the last line of their file that it passed."""
    line = error.lineno or 0 if isinstance(error, SyntaxError) else 0
    trace = error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == str(path):
            line = trace.tb_lineno
        trace = trace.tb_next
    return str(Problem(Place(path, line), f"{what}: {type(error).__name__}: {error}", fix))
