"""A folder of YAML files to validated specs, with families stamped out."""

import typing
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from shaderloom.codegen.errors import BuildError, Place, Problem, fail, suggest
from shaderloom.codegen.files import spec_files

from . import documents, schema
from .documents import Document, Keys

MAX_FAMILY = 200

_M = TypeVar("_M", bound=BaseModel)
_EXPECTED = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "list_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
}
_EXAMPLES = {
    "shape": "write a pattern such as `N, C`, or `[]` for rank 0",
    "tolerance": "give one for each dtype, as in {f32: 1e-4}",
}
_REWRITES = {
    "dict_type": "write `NAME: VALUE` on indented lines, with no dashes",
    "model_type": "write `FIELD: VALUE` on indented lines, with no dashes",
    "list_type": "put it in [ ]",
    "string_type": "put it in quotes",
}


@dataclass(frozen=True)
class Spec:
    """Kernels and the op that they serve. In an extension, the op is the built-in library's."""

    op: schema.Op
    op_document: Document
    kernels: dict[str, schema.Kernel]
    vars: dict[str, Any]
    document: Document
    root: Path

    @property
    def name(self) -> str:
        return self.op.op

    @property
    def extends(self) -> bool:
        return self.document is not self.op_document


def load(root: Path, builtin: Path | None, problems: list[Problem]) -> list[Spec]:
    """Every spec under `root` that is sound. What is wrong with the others joins `problems`."""
    files = spec_files(root)
    if not files:
        raise fail(Place(root), "there is no .yaml spec here", "name the folder that has the specs")
    specs: dict[str, Spec] = {}
    extensions: list[tuple[schema.Extension, Document]] = []
    for path in files:
        try:
            found = [op for whole in documents.load(path, problems) for op in _members(whole)]
        except BuildError as error:
            problems += error.problems
            continue
        for document in found:
            if "extends" in document.data:
                if extension := _validate(schema.Extension, document, problems):
                    extensions.append((extension, document))
            elif op := _validate(schema.Op, document, problems):
                spec = Spec(op, document, op.kernels, op.vars, document, root)
                if (twin := specs.setdefault(op.op.lower(), spec)) is not spec:
                    cause = (
                        f"op `{op.op}` clashes with `{twin.name}` at {twin.document.place('op')}"
                    )
                    fix = "rename one (case alone is not enough), or use `extends:`"
                    problems.append(Problem(document.place("op"), cause, fix))
    return [*specs.values(), *_extend(extensions, specs, root, builtin, problems)]


def _extend(
    extensions: list[tuple[schema.Extension, Document]],
    own: dict[str, Spec],
    root: Path,
    builtin: Path | None,
    problems: list[Problem],
) -> Iterator[Spec]:
    bases = {spec.name: spec for spec in own.values()}
    if builtin and any(extension.extends not in bases for extension, _ in extensions):
        bases = {spec.name: spec for spec in load(builtin, None, []) if not spec.extends} | bases
    for extension, document in extensions:
        if base := bases.get(extension.extends):
            if (twin := own.get(base.name.lower(), base)).name != base.name:
                cause = f"op `{twin.name}` clashes with `{base.name}`, which this library extends"
                problems.append(Problem(twin.document.place("op"), cause, "rename it"))
            variables = base.vars | extension.vars
            yield Spec(base.op, base.op_document, extension.kernels, variables, document, root)
        else:
            cause = f"there is no op `{extension.extends}` to extend"
            problems.append(
                Problem(document.place("extends"), cause, suggest(extension.extends, bases))
            )


def _members(document: Document) -> Iterator[Document]:
    """The document itself, or one for each member of its `family`."""
    if not isinstance(document.data, dict):
        raise fail(document.place(), "a spec is a mapping that starts with `op:`")
    if "family" not in document.data:
        yield document
        return
    family = document.data["family"]
    if not isinstance(family, dict) or "op" in document.data:
        raise fail(document.place("family"), "`family` maps op names to fields, in place of `op`")
    if len(family) > MAX_FAMILY:
        raise fail(document.place("family"), f"a family is over the limit of {MAX_FAMILY} ops")
    for name, member in family.items():
        if not isinstance(member := member or {}, dict):
            raise fail(document.place("family", name), "a member is a mapping of its own fields")
        yield _stamp(document, name, member)


def _stamp(document: Document, name: str, member: dict[str, Any]) -> Document:
    data = {key: value for key, value in document.data.items() if key != "family"} | {"op": name}
    lines = document.lines | {("op",): document.lines["family", name]}
    for keys, line in document.lines.items():
        if keys[:2] == ("family", name) and len(keys) > 2:
            lines[keys[2:]] = line
    for key, value in member.items():
        shared = data.get(key)
        both = isinstance(shared, dict) and isinstance(value, dict)
        data[key] = shared | value if both else value
    axes, kernels = data.pop("axes", None), data.get("kernels")
    if isinstance(axes, dict) and isinstance(kernels, dict):
        data["kernels"] = {key: _with_axes(kernel, axes) for key, kernel in kernels.items()}
    elif axes is not None:
        raise fail(document.place("family", name, "axes"), "`axes` maps names to lists")
    return Document(document.path, data, lines)


def _with_axes(kernel: Any, axes: dict[str, Any]) -> Any:
    if not isinstance(kernel, dict) or not isinstance(kernel.get("axes", {}), dict):
        return kernel
    return kernel | {"axes": kernel.get("axes", {}) | axes}


def _validate(model: type[_M], document: Document, problems: list[Problem]) -> _M | None:
    try:
        return model.model_validate(document.data)
    except ValidationError as error:
        found = [(detail, _explain(model, document, detail)) for detail in error.errors()]
    # A misspelt field is also a missing one: say it once.
    fixes = {problem.fix for _, problem in found}
    problems += [
        problem
        for detail, problem in found
        if detail["type"] != "missing" or f"did you mean `{detail['loc'][-1]}`?" not in fixes
    ]
    return None


def _explain(model: type[BaseModel], document: Document, detail: Any) -> Problem:
    keys: Keys = tuple(key for key in detail["loc"] if key != "[key]")
    place, kind, given = document.place(*keys), detail["type"], detail["input"]
    field = next((key for key in reversed(keys) if isinstance(key, str)), "the spec")
    if kind == "extra_forbidden":
        fix = suggest(field, _fields(model, keys[:-1]))
        if given is None and not fix.startswith("did"):
            fix = "inside { }, put quotes around a value that holds commas"
        return Problem(place, f"unknown field `{field}`", fix)
    if kind == "missing":
        return Problem(place, f"`{field}` is missing", f"add `{field}:`")
    if kind == "literal_error":
        known = detail["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        fix = suggest(str(given), known)
        if keys[0] == "attrs" and not isinstance(given, str):
            fix = f"an attr has a type, as in {{type: f32, default: {given}}}"
        return Problem(place, f"`{field}` cannot be {given!r}", fix)
    if kind in ("too_short", "too_long") and (count := detail["ctx"]["actual_length"]):
        bound = detail["ctx"].get("min_length") or detail["ctx"]["max_length"]
        fix = f"give it at {'least' if kind == 'too_short' else 'most'} {bound}"
        return Problem(place, f"`{field}` has {count} value{'s' * (count > 1)}", fix)
    if kind == "too_short":
        return Problem(place, f"`{field}` is empty", "give it at least one value")
    if kind in _EXPECTED:
        cause = f"`{field}` must be {_EXPECTED[kind]}, not {given!r:.60}"
        cause = f"`{field}` has no value" if given is None else cause
        return Problem(place, cause, _EXAMPLES.get(field) or _REWRITES.get(kind, ""))
    return Problem(place, f"`{field}`: {detail['msg'].removeprefix('Value error, ')}")


def _fields(model: Any, keys: Keys) -> list[str]:
    """The fields allowed in the mapping at `keys`."""
    while typing.get_origin(model) is typing.Annotated:
        model = typing.get_args(model)[0]
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        inner = [arg for arg in typing.get_args(model) if arg is not type(None)]
        contains = typing.get_origin(model) in (dict, list)
        return _fields(inner[-1], keys[contains:]) if inner else []
    fields = {info.alias or name: info.annotation for name, info in model.model_fields.items()}
    if keys:
        return _fields(fields.get(str(keys[0])), keys[1:])
    return [*fields, "family", "extends"] if model is schema.Op else list(fields)
