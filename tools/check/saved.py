"""A failure as a file: a NumPy archive with a manifest. docs/debugging.md gives the format."""

import json
import os
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from shaderloom.codegen.sanitizer import SUBGROUP_SIZES
from shaderloom.runtime.cache_dir import cache_dir
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, LAYOUTS, Array, Form
from shaderloom.tools.generate import BUILTIN
from shaderloom.tools.library import Source

from . import pictures
from .failures import Failure, clearest, describe
from .hard import KINDS
from .oracle import Data, Hardship
from .report import Outcome
from .uses import Use

FORMAT = 1

_MOST_SAVED = 24  # in one run of the check
_MOST_BYTES = 1 << 31


class _Tensor(BaseModel):
    array: str  # its name in the archive
    dtype: str
    layout: str


class _Case(BaseModel):
    inputs: dict[str, _Tensor | list[_Tensor]]
    attrs: dict[str, Any]
    seed: NonNegativeInt
    hard: tuple[str, tuple[str, ...]] | None
    kind: str  # the `device.kind` that its constants were worked out for
    lanes: NonNegativeInt = 0  # of a subgroup, where the sanitizer found it
    use: tuple[NonNegativeInt, tuple[str, ...], str] | None = None  # the fields of a `Use`
    message: str


class _Manifest(BaseModel):
    format: int
    op: str
    variant: str
    backend: str
    device: str
    specs: list[str]  # where the folder is from this file's, and then in full; none if built in
    cases: list[_Case]


@dataclass(frozen=True)
class SavedCase:
    forms: dict[str, Form | list[Form]]
    inputs: dict[str, Data]
    attrs: dict[str, Any]
    seed: int
    hardship: Hardship | None
    kind: str
    lanes: int
    use: Use | None


@dataclass(frozen=True)
class Saved:
    op: str
    variant: str
    backend: str
    specs: tuple[Path, ...]  # the places to look, or none for the built-in library
    cases: tuple[SavedCase, ...]  # the smallest first


def save_all(
    outcomes: list[Outcome], source: Source, folder: str | os.PathLike[str] | None
) -> tuple[list[Outcome], list[str]]:
    """Save the first few failures, by default in the cache. Also gives notes on what went wrong."""
    place = cache_dir() / "failures" if folder is None else Path(folder)
    done, count = [], 0
    for outcome in outcomes:
        if outcome.failures and (count := count + 1) <= _MOST_SAVED:
            path = place / f"{outcome.variant}.{outcome.backend}.npz"
            try:
                save(outcome.failures, source, path)
            except OSError as error:
                return outcomes, [f"the failures were not saved in {place}: {error.strerror}"]
            outcome = replace(outcome, saved=path)
        done.append(outcome)
    return done, []


def save(failures: tuple[Failure, ...], source: Source, path: Path) -> None:
    """Write one variant's failures and, beside them, a picture."""
    arrays: dict[str, Any] = {}
    cases = [_case(failure, f"{number}.", arrays) for number, failure in enumerate(failures)]
    call, specs = failures[0].choice.call, []
    if source.specs and source.specs != BUILTIN:
        with suppress(ValueError):  # on another drive
            specs.append(Path(os.path.relpath(source.specs, path.resolve().parent)).as_posix())
        specs.append(source.specs.as_posix())
    manifest = _Manifest(
        format=FORMAT,
        op=call.op.name,
        variant=failures[0].choice.variant.name,
        backend=call.env.device.backend,
        device=call.env.device.name,
        specs=specs,
        cases=cases,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    # Python's JSON keeps an infinite attr, which pydantic's would write as null.
    np.savez_compressed(path, manifest=json.dumps(manifest.model_dump(), indent=1), **arrays)
    draw(clearest(failures), path)


def draw(failure: Failure, path: Path) -> Path | None:
    """Write the picture that goes with a saved file, or remove one that is out of date."""
    picture = path.with_suffix(".svg")
    if elements := failure.pattern:
        picture.write_text(pictures.as_svg(elements, describe(failure.choice.call)), "utf-8")
        return picture
    picture.unlink(missing_ok=True)
    return None


def _case(failure: Failure, prefix: str, arrays: dict[str, Any]) -> _Case:
    call, oracle = failure.choice.call, failure.oracle

    def stored(name: str, array: Array, form: Form) -> _Tensor:
        arrays[prefix + name] = _plain(array)
        return _Tensor(array=prefix + name, dtype=form.dtype, layout=form.layout)

    inputs: dict[str, Any] = {}
    for operand, given, data in zip(call.op.inputs, call.inputs, oracle.inputs, strict=True):
        pairs = list(zip(flat([data]), flat([given]), strict=True))
        if isinstance(given, list):
            inputs[operand.name] = [stored(f"{operand.name}.{n}", *p) for n, p in enumerate(pairs)]
        elif pairs:
            inputs[operand.name] = stored(operand.name, *pairs[0])
    if elements := failure.finding.elements:
        for part in ("got", "expected", "wrong"):
            arrays[f"{prefix}{elements.name}.{part}"] = _plain(getattr(elements, part))
    return _Case(
        inputs=inputs,
        attrs={attr.name: getattr(call.env, attr.name) for attr in call.op.attrs},
        seed=oracle.seed,
        hard=oracle.hardship,
        kind=call.env.device.kind,
        lanes=failure.lanes,
        use=failure.use,
        message=str(failure),
    )


def _plain(array: Array) -> Array:
    """NumPy's files cannot hold bf16, and f32 holds it exactly."""
    return array if array.dtype.kind in "biuf" else array.astype(np.float32)


def load(path: Path) -> Saved:
    """Raises `Error` for anything but a saved failure."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(item.file_size for item in archive.infolist()) > _MOST_BYTES:
                raise Error(f"{path}: it unpacks to more than the limit of {_MOST_BYTES} bytes")
        with np.load(path) as arrays:
            data = json.loads(str(arrays["manifest"]))
            if (found := data["format"]) != FORMAT:
                cause = f"`format` is {found!r:.20}, and this version reads format {FORMAT}"
                raise Error(f"{path}: {cause}\n  fix: upgrade shaderloom")
            manifest = _Manifest.model_validate(data)
            cases = tuple(_loaded(case, arrays) for case in manifest.cases)
            if not cases:
                raise ValueError
    except OSError as error:
        raise Error(f"{path}: it cannot be read: {error.strerror or error}") from None
    except Error:
        raise
    except Exception:  # a damaged archive raises many kinds, from zipfile, zlib, NumPy and json
        fix = "name a .npz file that `shaderloom check` saved"
        raise Error(
            f"{path}: this is not a saved failure, or it is damaged\n  fix: {fix}"
        ) from None
    specs = tuple(path.parent / folder for folder in manifest.specs)
    return Saved(manifest.op, manifest.variant, manifest.backend, specs, cases)


def _loaded(case: _Case, arrays: Any) -> SavedCase:
    def array_of(tensor: _Tensor) -> Array:
        return np.asarray(arrays[tensor.array].astype(DTYPES[tensor.dtype].numpy))

    def form_of(tensor: _Tensor) -> Form:
        return Form(arrays[tensor.array].shape, tensor.dtype, LAYOUTS[tensor.layout].name)

    hardship = Hardship(*case.hard) if case.hard else None
    if case.lanes not in (0, *SUBGROUP_SIZES):
        raise ValueError
    if hardship and not (hardship.kind in KINDS and {*hardship.inputs} <= {*case.inputs}):
        raise ValueError
    forms: dict[str, Any] = {name: mapped(form_of, given) for name, given in case.inputs.items()}
    inputs: dict[str, Data] = {name: mapped(array_of, given) for name, given in case.inputs.items()}
    attrs = {name: tuple(v) if isinstance(v, list) else v for name, v in case.attrs.items()}
    use = Use(*case.use) if case.use else None
    return SavedCase(forms, inputs, attrs, case.seed, hardship, case.kind, case.lanes, use)
