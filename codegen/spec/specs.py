"""A folder of YAML files to validated specs, with parts included and families expanded."""

import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from shaderloom.codegen.errors import BuildError, Place, Problem, fail, suggest
from shaderloom.codegen.files import spec_files
from shaderloom.codegen.model import Pattern

from . import costs, images, patterns, schema
from .costs import CostTables
from .documents import BUILTIN_PREFIX, Document, Keys
from .formats import GROUPS
from .includes import Parts

MAX_FAMILY = 200
#: The op that does nothing but run a program. A library with formulas of its own has its own.
CHAIN = "chain"
_FORMULA = "formula"  # the kernel that every op with a formula has
_ELEMENTWISE = "elementwise"  # the built-in folder whose formulas every library can run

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


@dataclass(frozen=True, eq=False)
class Formulas:
    """The ops whose formulas some kernels may apply."""

    builtin: Mapping[str, "Spec"]
    known: tuple[tuple["Spec", bool], ...]  # to a program; and whether each is the library's own
    cheap: int  # so many of those, the first, can be any step
    alone: bool  # the program is all that the kernels do
    files: frozenset[Path]  # an edit to any of these may change them


@dataclass(frozen=True)
class Spec:
    """Kernels and the op that they serve. In an extension, the op is the built-in library's."""

    op: schema.OpSpec
    op_document: Document
    kernels: dict[str, schema.KernelSpec]
    vars: dict[str, Any]
    document: Document
    root: Path
    costs: CostTables = CostTables()  # noqa: RUF009, as it is frozen
    packers: Mapping[str, "Spec"] = field(default_factory=dict)  # the ops that it prepacks with
    patterns: tuple[Pattern, ...] = ()  # the calls that it replaces in a graph
    formulas: Formulas | None = None

    @property
    def name(self) -> str:
        return self.op.op

    @property
    def extends(self) -> bool:
        return self.document is not self.op_document

    @property
    def public(self) -> bool:
        """Whether users can call its op."""
        return not (self.op.program and self.op.program.alone)

    @property
    def files(self) -> set[Path]:
        """Its own, its op's, and those of the parts, costs, packers and formulas that it uses."""
        tables = (device.path for device in self.costs.devices)
        packers = (path for spec in self.packers.values() for path in spec.document.files)
        formulas = self.formulas.files if self.formulas else ()
        return {*self.document.files, *self.op_document.files, *tables, *packers, *formulas}


def load(root: Path, builtin: Path | None, problems: list[Problem]) -> list[Spec]:
    """Every spec under `root` that is sound. What is wrong with the others joins `problems`."""
    files = spec_files(root)
    if not files:
        raise fail(Place(root), "there is no .yaml spec here", "name the folder that has the specs")
    specs: dict[str, Spec] = {}
    extensions: list[tuple[schema.Extension, Document]] = []
    parts = Parts(root, builtin, problems)
    for path in files:
        try:
            found = [op for whole in parts.specs_in(path) for op in _members(whole)]
        except BuildError as error:
            problems += error.problems
            continue
        for document in found:
            if "extends" in document.data:
                if extension := _validate(schema.Extension, document, problems):
                    extensions.append((extension, document))
            elif op := _validate(schema.OpSpec, document, problems):
                op, document = _with_enum_fusions(op, document)
                if op.formula and builtin and builtin != root:
                    op = _with_formula_kernel(op)
                spec = Spec(op, document, op.kernels, op.vars, document, root)
                if (twin := specs.setdefault(op.op.lower(), spec)) is not spec:
                    cause = (
                        f"op `{op.op}` clashes with `{twin.name}` at {twin.document.place('op')}"
                    )
                    fix = "rename one (case alone is not enough), or use `extends:`"
                    problems.append(Problem(document.place("op"), cause, fix))
    if builtin and builtin != root:
        _add_chain(specs, parts, problems)
    loaded = [*specs.values(), *_extend(extensions, specs, root, builtin, problems)]
    if not loaded and not problems:
        raise fail(Place(root), "no file here has `op`, `family` or `extends`", "write a spec")
    problems += images.problems({spec.name: (spec.op, spec.document) for spec in specs.values()})
    loaded = _with_packers(loaded, root, builtin, problems)
    loaded = _with_patterns(loaded, root, builtin, problems)
    loaded = _with_formulas(loaded, root, builtin, problems)
    return _with_costs(loaded, root, builtin, problems)


def _with_formula_kernel(op: schema.OpSpec) -> schema.OpSpec:
    """Give a formula a kernel, so that it needs no other, and so that `check` tests it."""
    if _FORMULA in op.kernels:
        return op
    stated = (operand.dtype for operand in (*op.inputs.values(), *op.outputs.values()))
    axes = {
        name: [*dict.fromkeys(d for k in op.kernels.values() for d in k.axes.get(name, ["f32"]))]
        or [*(op.attrs[name].values if name in op.attrs else GROUPS["all_floats"])]
        for name in stated
        if name not in schema.DTYPES
    }
    template = f"{BUILTIN_PREFIX}{_ELEMENTWISE}/formula.wgsl.j2"
    kernel = schema.KernelSpec.model_validate({"template": template, "axes": axes, "score": -1e30})
    return op.model_copy(update={"kernels": op.kernels | {_FORMULA: kernel}})


def _add_chain(specs: dict[str, Spec], parts: Parts, problems: list[Problem]) -> None:
    """Give a library that has formulas an op that knows both those and the built-in ones."""
    if not (first := next((spec for spec in specs.values() if spec.op.formula), None)):
        return
    if twin := specs.get(CHAIN):
        cause = f"a library with a `formula` has an op called `{CHAIN}` already"
        problems.append(Problem(twin.document.place("op"), cause, "rename this one"))
        return
    data = {"op": CHAIN, "include": f"{BUILTIN_PREFIX}{_ELEMENTWISE}/chain.yaml:with_own_formulas"}
    document = parts.merged(Document(first.document.path, data, {}))
    if op := _validate(schema.OpSpec, document, problems):
        specs[CHAIN] = Spec(op, document, op.kernels, op.vars, document, first.root)


def _with_formulas(
    specs: list[Spec], root: Path, builtin: Path | None, problems: list[Problem]
) -> list[Spec]:
    """Give the formulas to each op that runs programs, or has the epilogue's `activation`."""
    wanting = [bool(spec.op.program) or "activation" in spec.op.attrs for spec in specs]
    if not any(wanting):
        return specs
    own = [spec for spec in specs if spec.op.formula and not spec.extends]
    shipped, watched = own, set[Path]()
    if builtin and builtin != root:
        shipped = list(_formulas_in(builtin / _ELEMENTWISE, builtin))
        watched = {path for spec in specs for path in spec.document.files}
    else:
        own = []
    by_name, made = {spec.name: spec for spec in shipped}, dict[Any, Formulas]()
    result = []
    for spec, wanted in zip(specs, wanting, strict=True):
        program = spec.op.program or schema.ProgramSpec(ops=[])
        listed = by_name if program.ops is None else program.ops
        names = tuple(dict.fromkeys([*program.cheap, *listed]))
        key = (names, len(program.cheap), program.alone)
        if unknown := [name for name in names if name not in by_name]:
            cause = f"there is no built-in op `{unknown[0]}` with a formula"
            place = spec.op_document.place("program", "ops")
            problems.append(Problem(place, cause, suggest(unknown[0], by_name)))
        elif wanted and key not in made:
            known = (*((by_name[name], False) for name in names), *((each, True) for each in own))
            # An op that gains a formula joins those of a `chain`, whichever file it is in.
            sources = [*shipped, *(specs if program.ops is None else ())]
            files = frozenset(watched).union(*(each.document.files for each in sources))
            made[key] = Formulas(
                by_name, known, len(program.cheap), program.alone, frozenset(files)
            )
        result.append(replace(spec, formulas=made.get(key)) if wanted else spec)
    return result


def _formulas_in(folder: Path, builtin: Path) -> Iterator[Spec]:
    parts = Parts(builtin, None, [])
    for path in spec_files(folder):
        for document in (op for whole in parts.specs_in(path) for op in _members(whole)):
            if "formula" in document.data and (op := _validate(schema.OpSpec, document, [])):
                yield Spec(op, document, op.kernels, op.vars, document, builtin)


def _with_packers(
    specs: list[Spec], root: Path, builtin: Path | None, problems: list[Problem]
) -> list[Spec]:
    """Give each spec those of the ops that its kernels prepack with."""
    known = {spec.name: spec for spec in specs if not spec.extends}
    wanted = {how.op for spec in specs for k in spec.kernels.values() for how in k.prepack.values()}
    if builtin and builtin != root and not wanted <= known.keys():
        known = {spec.name: spec for spec in load(builtin, None, []) if not spec.extends} | known
    result = []
    for spec in specs:
        packers = {}
        for name, kernel in spec.kernels.items():
            for operand, how in kernel.prepack.items():
                if how.op in known:
                    packers[how.op] = known[how.op]
                else:
                    place = spec.document.place("kernels", name, "prepack", operand)
                    cause = f"there is no op `{how.op}` to prepack with"
                    problems.append(Problem(place, cause, suggest(how.op, known)))
        result.append(replace(spec, packers=packers))
    return result


def _with_patterns(
    specs: list[Spec], root: Path, builtin: Path | None, problems: list[Problem]
) -> list[Spec]:
    """Read each op's `replaces`, which may call the ops of this library and the built-in ones."""
    known = {spec.name: spec.op for spec in specs if not spec.extends}
    has_builtin = root == builtin
    result = []
    for spec in specs:
        found: tuple[Pattern, ...] = ()
        try:
            if spec.op.replaces and not spec.extends:
                called = patterns.ops_called(spec.op, spec.document)
                if builtin and not has_builtin and not called <= known.keys():
                    known = {each.name: each.op for each in load(builtin, None, [])} | known
                    has_builtin = True
                found = patterns.patterns(spec.op, spec.document, known)
        except BuildError as error:
            problems += error.problems
        result.append(replace(spec, patterns=found))
    return result


def _with_costs(
    specs: list[Spec], root: Path, builtin: Path | None, problems: list[Problem]
) -> list[Spec]:
    """Give the library's cost files to the specs that declare costs."""
    costed = [any(k.costs != schema.Costs() for k in spec.kernels.values()) for spec in specs]
    try:
        tables = costs.load(root) if any(costed) else CostTables()
        borrows = any(k.costs.like for spec in specs for k in spec.kernels.values())
        if borrows and builtin and builtin != root:
            tables = costs.borrowing(tables, costs.load(builtin))
    except BuildError as error:
        problems += error.problems
        return specs
    pairs = zip(specs, costed, strict=True)
    return [replace(spec, costs=tables) if wanted else spec for spec, wanted in pairs]


def _with_enum_fusions(op: schema.OpSpec, document: Document) -> tuple[schema.OpSpec, Document]:
    """Add a rule to `fuse` for each word of an enum that names an op to fuse."""
    rules, places = list(op.fuse), dict(document.places)
    for name, attr in op.attrs.items():
        for word, meaning in attr.values.items():
            if meaning.fuse:
                places["fuse", len(rules)] = document.place("attrs", name, "values", word)
                rule = {"op": meaning.fuse, "set": {name: word}, "take": meaning.take}
                rules.append(schema.FuseSpec.model_validate(rule))
    return op.model_copy(update={"fuse": rules}), replace(document, places=places)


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
        yield _member(document, name, member)


def _member(document: Document, name: str, member: dict[str, Any]) -> Document:
    """One op of a family: the shared fields, with its own merged over them."""
    data = {key: value for key, value in document.data.items() if key != "family"} | {"op": name}
    places = document.places | {("op",): document.place("family", name)}
    for keys, place in document.places.items():
        if keys[:2] == ("family", name) and len(keys) > 2:
            places[keys[2:]] = place
    for key, value in member.items():
        shared = data.get(key)
        both = isinstance(shared, dict) and isinstance(value, dict)
        data[key] = shared | value if both else value
    axes, kernels = data.pop("axes", None), data.get("kernels")
    if isinstance(axes, dict) and isinstance(kernels, dict):
        data["kernels"] = {key: _with_axes(kernel, axes) for key, kernel in kernels.items()}
    elif axes is not None:
        raise fail(document.place("family", name, "axes"), "`axes` maps names to lists")
    return replace(document, data=data, places=places)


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
        return Problem(place, f"`{field}` has {count} {'values' if count > 1 else 'value'}", fix)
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
        if typing.get_origin(model) in (dict, list):
            keys = keys[1:]
        return _fields(inner[-1], keys) if inner else []
    fields = {info.alias or name: info.annotation for name, info in model.model_fields.items()}
    if keys:
        return _fields(fields.get(str(keys[0])), keys[1:])
    # These are resolved before validation, so the models lack them.
    if model in (schema.OpSpec, schema.Extension):
        return [*fields, "family", "extends", "include", "parts", "each_kernel"]
    return [*fields, "include"] if issubclass(model, schema.StepSpec) else list(fields)
