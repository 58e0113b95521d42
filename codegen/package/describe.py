"""An op's signature and built variants to the model."""

import hashlib
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from shaderloom.codegen import model
from shaderloom.codegen.compilers.binaries import Binary
from shaderloom.codegen.expressions import BOOL, FLOAT, INT, INTS, Expr
from shaderloom.codegen.shader import formulas, params
from shaderloom.codegen.shader.source import Shader
from shaderloom.codegen.spec import programs, schema
from shaderloom.codegen.spec.cost_names import KernelCosts
from shaderloom.codegen.spec.scopes import Scope, Symbol
from shaderloom.codegen.spec.signatures import Signature, has_lead
from shaderloom.codegen.spec.specs import Spec
from shaderloom.codegen.spec.variants import Variant

from .built import Built, key_of
from .lowering import Lowering


def describe(signature: Signature, built: Sequence[Built]) -> model.OpInfo:
    """An op with its variants, of which those from another library are extensions."""
    op = signature.spec.op
    specs = [signature.spec, *(item.variant.signature.spec for item in built)]
    files = (spec.document.path.relative_to(spec.root).as_posix() for spec in specs)
    lowering = Lowering(signature.scope)
    symbols = map(signature.scope.symbol, signature.scope.known())
    return model.OpInfo(
        name=op.op,
        doc=op.doc.strip(),
        inputs=tuple(_input(name, signature) for name in op.inputs),
        outputs=tuple(
            model.OutputInfo(name, output.dtype, ", ".join(output.shape), output.doc)
            for name, output in op.outputs.items()
        ),
        attrs=tuple(_attr(name, attr) for name, attr in op.attrs.items()),
        prefer=op.prefer,
        on_images=op.on_images,
        view=op.view,
        fuse=tuple(map(_fusion, op.fuse)),
        spec_files=tuple(dict.fromkeys(files)),
        names={
            symbol.name: lowering.define(symbol)[1]
            for symbol in sorted(symbols, key=lambda symbol: symbol.name)
            if symbol.name != "device" and not symbol.use.static
        },
        derive=(*_no_program(signature.spec), *_stages(signature, lowering)),
        variants=tuple(_variant(item, signature, lowering) for item in built),
        movement=_movement(signature.movement, lowering),
        elementwise=bool(op.formula),
        program=_program(signature.spec),
    )


def _movement(rules: Sequence[Expr], lowering: Lowering) -> model.Movement | None:
    if len(rules) == 2:
        return model.Movement(lowering.tree(rules[0], INT), lowering.tree(rules[1], INTS))
    return model.Movement(axis=lowering.tree(rules[0], INT)) if rules else None


def _strided(built: Built, lowering: Lowering) -> Iterator[model.Strided]:
    bindings = [binding for shader in built.shaders for binding in shader.bindings]
    for needs in built.variant.views:
        width = max((b.width for b in bindings if b.operand.source == needs.operand), default=1)
        yield model.Strided(needs.operand, width, lowering.rule(needs.rule, INTS))


def _program(spec: Spec) -> model.Program | None:
    if not (program := programs.of(spec)) or not spec.formulas:
        return None
    table = formulas.table(spec.formulas)
    return model.Program(
        steps=program.steps,
        full_steps=tuple(programs.full_steps(program)),
        cheap=table.cheap,
        input=program.input,
        scalars=program.scalars,
        operands=tuple(programs.operands(spec)),
        opcodes=table.opcodes,
        alone=program.alone,
    )


def _no_program(spec: Spec) -> Iterator[model.Stage]:
    """The program of a call that has none."""
    if names := programs.absent(spec):
        trees = (("list", INT, *v) if isinstance(v, tuple) else v for v in names.values())
        yield model.Stage(tuple(zip(names, trees, strict=True)))


def _input(name: str, signature: Signature) -> model.InputInfo:
    operand = signature.spec.op.inputs[name]
    return model.InputInfo(
        name=name,
        pattern=", ".join(operand.shape),
        dims=signature.dims[name],
        lead=has_lead(operand),
        dtype=operand.dtype,
        optional=operand.optional,
        variadic=operand.variadic,
        broadcast=operand.broadcast,
        independent=operand.independent,
        update=operand.update,
        doc=operand.doc,
    )


def _attr(name: str, attr: schema.AttrSpec) -> model.AttrInfo:
    return model.AttrInfo(
        name=name,
        type=attr.type,
        default=None if attr.default is None else _default(attr),
        values=tuple(attr.values),
        length=attr.length,
        max_length=attr.max_length,
        min=attr.min,
        max=attr.max,
        doc=attr.doc,
    )


def _default(attr: schema.AttrSpec) -> Any:
    """An attr's default as the runtime holds it."""
    items = attr.default if isinstance(attr.default, list) else [attr.default]
    items = [float(item) if attr.type == "f32" else item for item in items]
    if not attr.capacity:
        return items[0]
    return tuple(items * (attr.length // len(items) if attr.length else 1))


def _fusion(rule: schema.FuseSpec) -> model.Fusion:
    return model.Fusion(
        op=rule.op,
        input=rule.input,
        operands=tuple(rule.operands),
        along=rule.along,
        fixed=tuple(rule.fixed.items()),
        take=tuple(rule.take),
    )


def _stages(signature: Signature, lowering: Lowering) -> Iterator[model.Stage]:
    """Assertions run in order, each as soon as its values exist, so one can guard the next."""
    scope, op, done = signature.scope, signature.spec.op, set[str]()

    def fresh(symbols: Iterable[Symbol]) -> model.Lets:
        found = [symbol for symbol in symbols if symbol.definition and symbol.name not in done]
        done.update(symbol.name for symbol in found)
        return tuple((symbol.name, lowering.define(symbol)[0]) for symbol in found)

    for test, message in signature.assertions:
        show = (n for n in test.names() if n in scope and not n.startswith(("has_", "device")))
        let = fresh(scope.needs([test]))
        yield model.Stage(let, lowering.tree(test, BOOL), message, tuple(show))
    rest = scope.needs(scope.symbol(name).use for name in (*op.values, *op.outputs))
    yield model.Stage(fresh(rest))


def _variant(built: Built, home: Signature, outer: Lowering) -> model.VariantInfo:
    variant = built.variant
    op, scope = variant.signature.spec.op, variant.scope
    lowering = Lowering(scope, outer)
    dtype_names = [i.dtype for i in op.inputs.values() if i.dtype not in schema.DTYPES]
    dtype_names += [name for name, attr in op.attrs.items() if {*attr.values} & {*schema.DTYPES}]
    scratch = (
        model.Scratch(name, operand.bound_as, lowering.rule(scope.symbol(name).use, INTS))
        for name, operand in variant.operands.items()
        if operand.role == "scratch"
    )
    info = model.VariantInfo(
        name=variant.name,
        key=f"{built.key:016x}",
        kernel=variant.kernel,
        axes=variant.axes,
        layout=variant.axes["layout"],
        dtypes={name: variant.axes[name] for name in dtype_names if name in variant.axes},
        by_width=variant.by_width,
        layouts={name: operand.layout for name, operand in variant.operands.items()},
        requires=built.requires,
        tuned_only=any(variant.axes[axis] not in v for axis, v in variant.model.axes.items()),
        extension=variant.signature.spec.root != home.spec.root,
        reads=_reads(built) if variant.signature.spec.extends else None,
        basis=f"{basis:016x}" if (basis := built.basis) else None,
        when=tuple(model.Condition(text, lowering.rule(test, BOOL)) for text, test in variant.when),
        score=lowering.rule(variant.score, FLOAT),
        prepack=tuple(_prepack(variant, name, lowering) for name in variant.prepack),
        scratch=tuple(scratch),
        steps=tuple(
            _step(*pair, outer) for pair in zip(built.shaders, built.binaries, strict=True)
        ),
        faults=tuple(variant.model.faults.values()),
        strided=tuple(_strided(built, lowering)),
        runs_program=any(p.name == programs.GIVEN for s in built.shaders for p in s.constants),
    )
    if variant.repeat:
        places, times = variant.repeat
        repeat = model.Repeat(places.start, places.stop, lowering.rule(times, INT))
        info = replace(info, repeat=repeat)
    return replace(info, costs=_costs(built, info, lowering))


def _costs(built: Built, info: model.VariantInfo, lowering: Lowering) -> model.Costs | None:
    variant = built.variant
    costs = KernelCosts(variant.signature, variant.kernel)
    if not costs.declared:
        return None
    usual, devices = costs.usual(variant.axes), costs.by_device(variant.axes)
    formula = model.with_costs(info.score, dict.fromkeys(usual, 0))
    text = repr((built.key, sorted(usual), formula.let, formula.value))
    others = [
        *(condition.rule.let for condition in info.when),
        *(scratch.shape.let for scratch in info.scratch),
        *(prepack.let for prepack in info.prepack),
        *(step.workgroup.let + step.launch.let for step in info.steps),
        info.repeat.times.let if info.repeat else (),
    ]
    read = {name for let in others for name, _ in let}
    return model.Costs(
        entry=".".join(costs.guess(variant.axes).entry[1:]),
        key=hashlib.blake2b(text.encode(), digest_size=8).hexdigest(),
        fixed=tuple(term for term in usual if model.cost_name(term) in read),
        usual=usual,
        devices=tuple((lowering.tree(condition, BOOL), terms) for condition, terms in devices),
    )


def _reads(built: Built) -> tuple[str, ...]:
    """The optional inputs that an extension binds, and the attrs that it reads."""
    variant = built.variant
    op = variant.signature.spec.op
    names = {
        binding.operand.name if binding.operand.words else binding.operand.source
        for shader in built.shaders
        for binding in shader.bindings
        # A step that only converts an input does not show that the kernel reads it.
        if not (shader.step.wgsl and binding.operand.name in variant.in_words)
    }
    reads: list[tuple[Scope, Expr]] = [(variant.scope, test) for _, test in variant.when]
    for shader in built.shaders:
        reads += [(shader.scope, param.value) for param in shader.params + shader.constants]
    seen: set[int] = set()
    names |= {n for scope, expr in reads for n in _attrs_read(scope, expr, op, seen)}
    return tuple(name for name in (*op.inputs, *op.attrs) if name in names)


def _attrs_read(scope: Scope, expr: Expr, op: schema.OpSpec, seen: set[int]) -> Iterable[str]:
    """Reading a size that an attr bears on, as `transpose_b` does on N, is not reading the attr."""
    for name in expr.names():
        if name in op.attrs:
            yield name
        elif name in scope and (symbol := scope.symbol(name)).definition and id(symbol) not in seen:
            seen.add(id(symbol))
            sources = (s.name for s in scope.needs([symbol.definition]) if not s.definition)
            if symbol.local or all(source in op.attrs for source in sources):
                yield from _attrs_read(scope, symbol.definition, op, seen)


def _prepack(variant: Variant, operand: str, lowering: Lowering) -> model.Prepack:
    op, attrs = variant.prepack[operand]
    values = tuple((name, lowering.typed(value.node)[0]) for name, value in attrs.items())
    return model.Prepack(operand, op, lowering.lets(attrs.values()), values)


def _step(shader: Shader, binary: Binary, outer: Lowering) -> model.StepInfo:
    lowering, name = Lowering(shader.scope, outer), shader.source.name

    def triple(sides: Sequence[Expr]) -> model.Tree:
        return ("list", INT, *(lowering.tree(side, INT) for side in sides))

    constants = [
        model.ConstantInfo(i, f"workgroup_{side}", "u32", ("at", ("workgroup",), i))
        for i, side in enumerate("xyz" if shader.flexible else "")
    ]
    constants += [
        model.ConstantInfo(i, param.name, param.type, _value(param, lowering))
        for i, param in zip(shader.constant_ids, shader.constants, strict=True)
    ]
    reads = [*shader.grid, *(param.value for param in shader.params + shader.constants)]
    least, needed = _workgroup_bytes(shader, binary)
    launch = model.Launch(
        let=lowering.lets(reads),
        grid=triple(shader.grid),
        params=tuple(_params(shader, lowering)),
        constants=tuple(constants),
        workgroup_bytes=lowering.tree(needed, INT) if needed else None,
    )
    return model.StepInfo(
        name=name,
        later=shader.later,
        key=f"{key_of(name, [binary]):016x}",
        wgsl=binary.wgsl is not None,
        vulkan=shader.source.vulkan,
        bindings=tuple(
            model.Binding(
                b.index,
                b.operand.source,
                b.operand.bound_as,
                texture=b.operand.texture,
                writable=b.writable,
                dimensions=b.operand.arrangement.dimensions,
                item=b.operand.item,
            )
            for b in shader.bindings
        ),
        raw=shader.raw,
        params_binding=shader.params_binding,
        params_bytes=struct.calcsize(shader.packing),
        packing=shader.packing,
        workgroup_bytes=least,
        sized_by_call=needed is not None and needed.names() != ["workgroup"],
        each=shader.step.each,
        together=shader.step.together,
        workgroup=model.Rule(lowering.lets(shader.workgroup), triple(shader.workgroup)),
        flexible=shader.flexible,
        any_size=shader.any_size,
        sizes=shader.step.sizes,
        free_sides=shader.free_sides,
        bounds_checks=shader.source.checked,
        launch=launch,
    )


def _workgroup_bytes(shader: Shader, binary: Binary) -> tuple[int, Expr | None]:
    if not binary.memory.sized:
        return binary.memory.fixed, None
    sides = shader.scope.symbol("workgroup").use.members.values() if shader.flexible else ()
    values = (param.value for param in shader.constants)
    constants = dict(enumerate(sides)) | dict(zip(shader.constant_ids, values, strict=True))
    return binary.memory.given(constants, shader.locate(0))


def _value(param: params.Param, lowering: Lowering) -> model.Tree:
    kind = FLOAT if param.type == "f32" else INT
    return lowering.tree(param.value, f"list[{kind}]" if param.length else kind)


def _params(shader: Shader, lowering: Lowering) -> Iterator[model.Param]:
    """Offsets are read from the format that Python packs with, so the two cannot disagree."""
    offsets = _offsets(shader.packing)[0 if shader.raw else 4 :]  # after any grid
    for param in shader.params:
        count = param.length or 1
        mine, offsets = offsets[:count], offsets[count:]
        listed = bool(param.length)
        value = _value(param, lowering)
        yield model.Param(
            name=param.name,
            type=param.type,
            offsets=tuple(mine),
            listed=listed,
            padded=listed and not param.exact,
            value=value,
        )


def _offsets(packing: str) -> list[int]:
    """Where each number of a `struct` format starts."""
    offsets, end = list[int](), 0
    for count, code in re.findall(r"(\d*)([A-Za-z])", packing):
        start, end = end, end + struct.calcsize(f"<{count}{code}")
        offsets += range(start, end, 4) if code != "x" else ()
    return offsets
