"""Built variants to the registry: one Python module for each op, with its rules compiled."""

import ast
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from shaderloom.codegen import expressions as x
from shaderloom.codegen.compilers.binaries import Binary
from shaderloom.codegen.expressions import Expr
from shaderloom.codegen.files import MARK, shown
from shaderloom.codegen.shader.source import Shader
from shaderloom.codegen.spec import schema
from shaderloom.codegen.spec.scopes import Scope, Symbol
from shaderloom.codegen.spec.signatures import Signature, has_lead
from shaderloom.codegen.spec.variants import Variant

from . import streamlining
from .streamlining import Rule, Standing

IMPORT = "from shaderloom.runtime import registry_v1 as r"

_BUILTINS = ("abs", "all", "any", "float", "int", "len", "max", "min", "sum")
_RENAMED = {"range": "span", "sorted": "ordered"}
_FUSED = '"""The `when` and `score` functions of rival variants, fused for speed."""'


@dataclass(frozen=True)
class Built:
    variant: Variant
    shaders: tuple[Shader, ...]
    binaries: tuple[Binary, ...]
    sibling: int = 0  # for a candidate of tuning, the basis of a variant that is shipped

    @cached_property
    def key(self) -> int:
        return key_of(self.variant.name, self.binaries)

    @property
    def requires(self) -> tuple[str, ...]:
        return tuple(sorted({name for shader in self.shaders for name in shader.requires}))

    @property
    def basis(self) -> int:
        """A digest of the source and rules that this variant shares with those not shipped."""
        model, op = self.variant.model, self.variant.signature.spec.op
        if self.sibling or not model.tune.keys() - {"workgroup"}:
            return self.sibling
        kernel = model.model_dump_json(
            exclude={"axes", "check", "doc", "score", "tune"}, exclude_defaults=True
        )
        names = {"inputs", "outputs", "attrs", "values", "assertions"}
        text = f"{self.key}{kernel}{op.model_dump_json(include=names, exclude_defaults=True)}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def key_of(name: str, binaries: Iterable[Binary]) -> int:
    """64 bits of a digest of a name and the final source in every language."""
    texts = [name, *(text for binary in binaries for text in (binary.wgsl or "", binary.glsl))]
    return int.from_bytes(hashlib.blake2b("\0".join(texts).encode(), digest_size=8).digest())


def banner(what: str) -> str:
    return f"# {MARK}{f' from {what}' if what else ''}. Do not edit.\n"


def index_module(ops: Sequence[str], extends: Sequence[str], bundled: bool) -> str:
    fields = ["package=__name__.rpartition('.')[0]", "folder=__path__[0]", _listing("ops", ops)]
    fields += [_listing("extends", extends)] * bool(extends)
    fields += ["bundled=True"] if bundled else []
    library = _block("LIBRARY = r.Library(", fields, ")")
    return f'{banner("")}"""The ops that have a module here."""\n\n{IMPORT}\n\n{library}\n'


def op_module(signature: Signature, built: Sequence[Built], sources: Sequence[str]) -> str:
    """An op's module. That of an extension, or of a candidate of tuning, has only `VARIANTS`."""
    module = _Module()
    parts = (
        [] if signature.spec.extends or any(b.sibling for b in built) else [module.op(signature)]
    )
    module.rank(signature, built)
    variants = _block("VARIANTS: tuple[r.Variant, ...] = (", map(module.variant, built), ")")
    functions = [f"def {name}{text}" for text, name in module.functions.items()]
    origin = ", ".join(map(shown, sources))
    head = f'{banner(origin)}"""The registry of `{signature.spec.name}`."""\n\n{IMPORT}'
    return "\n\n\n".join([head, *functions, "\n\n".join([*parts, variants])]) + "\n"


def _block(opening: str, items: Iterable[str], closing: str) -> str:
    lines = [f"    {line}" for item in items for line in f"{item},".split("\n")]
    return "\n".join([opening, *lines, closing]) if lines else opening + closing


def _listing(name: str, words: Sequence[str]) -> str:
    return _block(f"{name}=(", map(repr, words), ")")


def _tuple(items: Iterable[str]) -> str:
    items = list(items)
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _keywords(**fields: Any) -> str:
    """The fields that are not at their defaults."""
    skipped = (None, False, ())
    return "".join(
        f", {name}={literal(value)}"
        for name, value in fields.items()
        if not any(value is default for default in skipped)
    )


class _Python(ast.NodeVisitor):
    """Spells an expression as Python. The op's names live on `e`, a kernel's are local."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def __call__(self, expr: Expr) -> str:
        return ast.unparse(self.visit(expr.node))

    def name(self, name: str) -> str:
        if name == "workgroup" or (name not in self.scope and name != "_lead"):
            return name
        if name == "_lead" or not self.scope.symbol(name).local:
            return f"e.{name}"
        return f"{name}_" if name in ("e", "r", "l", "I", "O", "tuple", *_BUILTINS) else name

    def generic_visit(self, node: ast.AST) -> Any:
        fields = {}
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                fields[name] = [self.visit(item) for item in value]
            else:
                fields[name] = self.visit(value) if isinstance(value, ast.AST) else value
        return type(node)(**fields)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self.name(node.id))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function = node.func
        if isinstance(function, ast.Name) and function.id not in _BUILTINS:
            function = ast.Name(f"r.{_RENAMED.get(function.id, function.id)}")
        return ast.Call(function, [self.visit(arg) for arg in node.args], [])

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        return ast.Call(ast.Name("tuple"), [self.generic_visit(node)], [])


class _Module:
    def __init__(self) -> None:
        self.functions: dict[str, str] = {}  # variants whose rules read alike share them
        self.counts: dict[str, int] = {}
        self.rivals: dict[str, tuple[str, int]] = {}  # by a variant's name

    def function(self, stem: str, head: str, lines: Iterable[str]) -> str:
        text = f"{head}:\n" + "\n".join(f"    {line}" for line in lines)
        if text not in self.functions:
            self.counts[stem] = self.counts.get(stem, 0) + 1
            self.functions[text] = f"_{stem}_{self.counts[stem]}"
        return self.functions[text]

    def rule(self, stem: str, head: str, scope: Scope, reads: Iterable[Expr], result: str) -> str:
        """A function that reads as the spec does."""
        lines = [f"{name} = {text}" for name, text in _rule(scope, reads, result).values]
        return self.function(stem, head, [*lines, f"return {result}"])

    def quick(self, stem: str, head: str, scope: Scope, reads: Iterable[Expr], result: str) -> str:
        """A function that runs for each new shape."""
        return self.function(stem, head, _streamlined(_rule(scope, reads, result)))

    def rank(self, signature: Signature, built: Sequence[Built]) -> None:
        """Give the variants that compete for the same calls one function for all their scores."""
        op, groups = signature.spec.op, dict[tuple[Any, ...], list[Built]]()
        words = (name for name, attr in op.attrs.items() if set(attr.values) & set(schema.DTYPES))
        names = ["layout", *(model.dtype for model in op.inputs.values()), *words]
        for each in built:
            key = tuple(repr(each.variant.axes.get(name)) for name in names)
            groups.setdefault(key, []).append(each)
        for group in groups.values():
            usual = set.intersection(*(set(each.requires) for each in group))
            lines = len(group) > 1 and streamlining.scores([_standing(b, usual) for b in group])
            if lines:
                function = self.function("scores", "(e: r.Env) -> list[float]", [_FUSED, *lines])
                self.rivals |= {b.variant.name: (function, i) for i, b in enumerate(group)}

    def op(self, signature: Signature) -> str:
        op = signature.spec.op
        inputs = [
            f"r.Input({name!r}, {', '.join(model.shape)!r}, {signature.dims[name]!r}"
            + _keywords(lead=has_lead(model), dtype=None if model.dtype == "dtype" else model.dtype)
            + _keywords(optional=model.optional, variadic=model.variadic)
            + _keywords(broadcast=model.broadcast, update=model.update)
            + _keywords(independent=model.independent)
            + ")"
            for name, model in op.inputs.items()
        ]
        attrs = [
            f"r.Attr({name!r}, {attr.type!r}"
            + ("" if attr.default is None else f", {literal(default_of(attr))}")
            + _keywords(values=tuple(attr.values) or None, length=attr.length)
            + _keywords(max_length=attr.max_length, min=attr.min, max=attr.max)
            + ")"
            for name, attr in op.attrs.items()
        ]
        outputs = tuple((name, model.dtype) for name, model in op.outputs.items())
        fields = [f"name={op.op!r}", _block("inputs=(", inputs, ")"), f"outputs={outputs!r}"]
        fields += [_block("attrs=(", attrs, ")"), f"derive={self._derive(signature)}"]
        fields += [f"{k}={v!r}" for k, v in (("prefer", op.prefer), ("view", op.view)) if v]
        rules = [
            f"r.Fuse({rule.op!r}"
            + _keywords(input=rule.input, operands=tuple(rule.operands), along=rule.along)
            + _keywords(fixed=tuple(rule.fixed.items()), take=tuple(rule.take))
            + ")"
            for rule in op.fuse
        ]
        fields += [_block("fuse=(", rules, ")")] * bool(rules)
        return _block("OP = r.Op(", fields, ")")

    def _derive(self, signature: Signature) -> str:
        """Assertions run in order, each as soon as its values exist, so one can guard the next."""
        scope, op = signature.scope, signature.spec.op
        python, lines, done = _Python(scope), [], set()

        def assign(symbols: Iterable[Symbol]) -> None:
            for symbol in symbols:
                if symbol.definition and symbol.name not in done:
                    done.add(symbol.name)
                    lines.append(f"e.{symbol.name} = {python(symbol.definition)}")

        for test, message in signature.assertions:
            assign(scope.needs([test]))
            told = [n for n in test.names() if n in scope and not n.startswith(("has_", "device"))]
            values = "".join(f", {name}=e.{name}" for name in told)
            lines.append(f"if not ({python(test)}):")
            lines.append(f"    raise r.refusal({message!r}{values})")
        assign(scope.needs(scope.symbol(name).use for name in (*op.values, *op.outputs)))
        return self.function("derive", "(e: r.Env) -> None", lines or ["pass"])

    def variant(self, built: Built) -> str:
        variant = built.variant
        scope, kernel = variant.scope, variant.kernel
        python = _Python(scope)

        def simple(stem: str, returns: str, expr: Expr, cast: str) -> str:
            head = f"(e: r.Env) -> {returns}"
            return self.rule(f"{kernel}_{stem}", head, scope, [expr], f"{cast}({python(expr)})")

        layouts = {name: operand.layout for name, operand in variant.operands.items()}
        fields = [f"name={variant.name!r}", f"key=0x{built.key:016X}", f"kernel={kernel!r}"]
        fields += [f"axes={variant.axes!r}", f"layouts={layouts!r}"]
        if variant.by_width:
            fields.append(f"by_width={variant.by_width!r}")
        if built.requires:
            fields.append(f"requires={built.requires!r}")
        if variant.when:
            tests = [f"({t!r}, {simple('when', 'bool', e, 'bool')})" for t, e in variant.when]
            fields.append(_block("when=(", tests, ")"))
        if variant.score.value != 0:
            fields.append(f"score={simple('score', 'float', variant.score, 'float')}")
        if variant.name in self.rivals:
            fields.append("scores={}, place={}".format(*self.rivals[variant.name]))
        if variant.prepack:
            packs = [self._prepack(variant, name) for name in variant.prepack]
            fields.append(f"prepack={_tuple(packs)}")
        scratch = [
            f"({name!r}, {variant.operands[name].dtype!r}, {self._scratch(variant, name)})"
            for name in variant.model.scratch
        ]
        fields += [f"scratch={_tuple(scratch)}"] * bool(scratch)
        if variant.model.faults:
            fields.append(f"faults={tuple(variant.model.faults.values())!r}")
        if variant.signature.spec.extends:
            fields.append(f"heeds={heeds(built)!r}")
        if basis := built.basis:
            fields.append(f"basis=0x{basis:016X}")
        pairs = zip(built.shaders, built.binaries, strict=True)
        fields.append(_block("steps=(", (self._step(kernel, *pair) for pair in pairs), ")"))
        return _block("r.Variant(", fields, ")")

    def _scratch(self, variant: Variant, name: str) -> str:
        shape, head = variant.scope.symbol(name).use, "(e: r.Env) -> r.Shape"
        result = f"tuple({_Python(variant.scope)(shape)})"
        return self.quick(f"{variant.kernel}_{name}", head, variant.scope, [shape], result)

    def _prepack(self, variant: Variant, operand: str) -> str:
        op, attrs = variant.prepack[operand]
        if not attrs:
            return f"r.Prepack({operand!r}, {op!r})"
        python = _Python(variant.scope)
        result = ", ".join(f"{name!r}: {python(value)}" for name, value in attrs.items())
        head = "(e: r.Env) -> dict[str, object]"
        rule = self.rule(op, head, variant.scope, attrs.values(), f"{{{result}}}")
        return f"r.Prepack({operand!r}, {op!r}, {rule})"

    def _step(self, kernel: str, shader: Shader, binary: Binary) -> str:
        scope, name = shader.scope, shader.source.name
        python = _Python(scope)
        bindings = [
            f"r.Binding({b.index}, {b.operand.source!r}, {b.operand.dtype!r}"
            f"{_keywords(texture=b.operand.texture, writable=b.writable)})"
            for b in shader.bindings
        ]
        sizes = _tuple(map(python, shader.workgroup))
        head = "(e: r.Env) -> r.Extent"
        workgroup = self.quick("workgroup", head, scope, shader.workgroup, sizes)

        values = []
        for param in shader.params:
            value = python(param.value)
            if param.length:
                value = f"*{value}" if param.exact else f"*r.padded({value}, {param.length})"
            values.append(value)
        parts = [_tuple(map(python, shader.grid)), _tuple(values)]
        parts += [_tuple(python(c.value) for c in shader.constants)] * bool(shader.constants)
        result = f"r.Launch({', '.join(parts)})"
        reads = [*shader.grid, *(param.value for param in shader.params + shader.constants)]
        head = "(e: r.Env, index: int, workgroup: r.Extent) -> r.Launch"
        launch = self.quick(f"{kernel}_launch", head, scope, reads, result)

        constants = zip(shader.constant_ids, (p.type for p in shader.constants), strict=True)
        options = _keywords(
            flexible=shader.flexible,
            constants=tuple(constants) or None,
            each=shader.step.each,
            workgroup_bytes=binary.workgroup_bytes or None,
            any_size=shader.any_size,
            raw=shader.raw,
            params_binding=shader.params_binding or None,
            sizes=shader.step.sizes or None,
            free_sides=shader.free_sides or None,
        )
        fields = [f"name={name!r}", f"key=0x{key_of(name, [binary]):016X}"]
        fields += [_block("bindings=(", bindings, ")"), f"params={shader.packing!r}"]
        fields += [f"workgroup={workgroup}, launch={launch}{options}"]
        fields += ["wgsl=False"] * (binary.wgsl is None)
        return _block("r.Step(", fields, ")")


def _rule(scope: Scope, reads: Iterable[Expr], result: str) -> Rule:
    python = _Python(scope)
    values = [
        (python.name(symbol.name), python(symbol.definition))
        for symbol in scope.needs(reads)
        if symbol.local and symbol.definition
    ]
    return Rule(tuple(values), result)


@lru_cache(1024)  # many variants, and the ops of a family, have the same rules
def _streamlined(rule: Rule) -> list[str]:
    lines, result = streamlining.body(rule)
    match result:
        case ast.Call(ast.Attribute(_, "Launch"), parts):
            return [*lines, *_block("return r.Launch(", map(ast.unparse, parts), ")").split("\n")]
    return [*lines, f"return {ast.unparse(result)}"]


def _standing(built: Built, usual: set[str]) -> Standing:
    """A variant's conditions, led by the features that not all its rivals need, and its score."""
    scope, score = built.variant.scope, built.variant.score
    python = _Python(scope)
    features = (name for name in built.requires if name not in usual)
    conditions = [Rule((), f"{name!r} in e.device.features") for name in features]
    conditions += [_rule(scope, [test], python(test)) for _, test in built.variant.when]
    text = repr(float(score.value)) if score.static else python(score)
    if not score.static and score.type != x.FLOAT:
        text = f"float({text})"
    return Standing(built.variant.kernel, conditions, _rule(scope, [score], text))


def literal(value: Any) -> str:
    """A value as Python. `repr` will not do for an infinity or a NaN."""
    return (
        ast.unparse(ast.Constant(value))
        if not isinstance(value, tuple)
        else _tuple(map(literal, value))
    )


def default_of(attr: schema.Attr) -> Any:
    """An attr's default as the runtime holds it."""
    items = attr.default if isinstance(attr.default, list) else [attr.default]
    items = [float(item) if attr.type == "f32" else item for item in items]
    if not attr.capacity:
        return items[0]
    return tuple(items * (attr.length // len(items) if attr.length else 1))


def heeds(built: Built) -> tuple[str, ...]:
    """The optional inputs that an extension binds, and the attrs that it reads."""
    variant = built.variant
    op = variant.signature.spec.op
    heeded = {b.operand.source for shader in built.shaders for b in shader.bindings}
    reads: list[tuple[Scope, x.Expr]] = [(variant.scope, test) for _, test in variant.when]
    for shader in built.shaders:
        reads += [(shader.scope, param.value) for param in shader.params + shader.constants]
    seen: set[int] = set()
    heeded |= {n for scope, expr in reads for n in _attrs_read(scope, expr, op, seen)}
    return tuple(name for name in (*op.inputs, *op.attrs) if name in heeded)


def _attrs_read(scope: Scope, expr: Expr, op: schema.Op, seen: set[int]) -> Iterable[str]:
    """Reading a size that an attr bears on, as `transpose_b` does on N, is not heeding it."""
    for name in expr.names():
        if name in op.attrs:
            yield name
        elif name in scope and (symbol := scope.symbol(name)).definition and id(symbol) not in seen:
            seen.add(id(symbol))
            sources = (s.name for s in scope.needs([symbol.definition]) if not s.definition)
            if symbol.local or all(source in op.attrs for source in sources):
                yield from _attrs_read(scope, symbol.definition, op, seen)
