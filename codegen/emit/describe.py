"""Built variants to the model. It says what codegen/registry.py says, as data."""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence

from shaderloom.codegen import model
from shaderloom.codegen.compilers.binaries import Binary
from shaderloom.codegen.expressions import BOOL, FLOAT, INT, INTS, Expr
from shaderloom.codegen.shader import params
from shaderloom.codegen.shader.source import Shader
from shaderloom.codegen.spec import schema
from shaderloom.codegen.spec.scopes import Symbol
from shaderloom.codegen.spec.signatures import Signature, has_lead
from shaderloom.codegen.spec.variants import Variant

from .python.registry import Built, default_of, heeds, key_of
from .trees import Lowering


def describe(signature: Signature, built: Sequence[Built]) -> model.Op:
    """An op with its variants, of which those from another library are extensions."""
    op = signature.spec.op
    inputs = (
        model.Input(
            name, ", ".join(i.shape), signature.dims[name], has_lead(i), i.dtype, i.optional,
            i.variadic, i.broadcast, i.independent, i.update, i.doc,
        )
        for name, i in op.inputs.items()
    )  # fmt: skip
    attrs = (
        model.Attr(
            name, a.type, None if a.default is None else default_of(a), tuple(a.values), a.length,
            a.max_length, a.min, a.max, a.doc,
        )
        for name, a in op.attrs.items()
    )  # fmt: skip
    lowering = Lowering(signature.scope)
    symbols = map(signature.scope.symbol, signature.scope.known())
    return model.Op(
        name=op.op,
        doc=op.doc.strip(),
        inputs=tuple(inputs),
        outputs=tuple(model.Output(name, output.dtype) for name, output in op.outputs.items()),
        attrs=tuple(attrs),
        prefer=op.prefer,
        view=op.view,
        names={
            symbol.name: lowering.define(symbol)[1]
            for symbol in sorted(symbols, key=lambda symbol: symbol.name)
            if symbol.name != "device" and not symbol.use.static
        },
        derive=tuple(_stages(signature, lowering)),
        variants=tuple(_variant(item, signature) for item in built),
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


def _variant(built: Built, home: Signature) -> model.Variant:
    variant = built.variant
    op, scope = variant.signature.spec.op, variant.scope
    lowering = Lowering(scope)
    dtype_names = [i.dtype for i in op.inputs.values() if i.dtype not in schema.DTYPES]
    dtype_names += [name for name, attr in op.attrs.items() if {*attr.values} & {*schema.DTYPES}]
    scratch = (
        model.Scratch(
            name, variant.operands[name].dtype, lowering.rule(scope.symbol(name).use, INTS)
        )
        for name in variant.model.scratch
    )
    return model.Variant(
        name=variant.name,
        key=f"{built.key:016x}",
        kernel=variant.kernel,
        axes=variant.axes,
        layout=variant.axes["layout"],
        dtypes={name: variant.axes[name] for name in dtype_names if name in variant.axes},
        by_width=variant.by_width,
        layouts={name: operand.layout for name, operand in variant.operands.items()},
        requires=tuple(sorted({name for shader in built.shaders for name in shader.requires})),
        tuned_only=any(variant.axes[axis] not in v for axis, v in variant.model.axes.items()),
        extension=variant.signature.spec.root != home.spec.root,
        heeds=heeds(built) if variant.signature.spec.extends else None,
        when=tuple(model.Condition(text, lowering.rule(test, BOOL)) for text, test in variant.when),
        score=lowering.rule(variant.score, FLOAT),
        prepack=tuple(_prepack(variant, name, lowering) for name in variant.prepack),
        scratch=tuple(scratch),
        steps=tuple(map(_step, built.shaders, built.binaries)),
        faults=tuple(variant.model.faults.values()),
    )


def _prepack(variant: Variant, operand: str, lowering: Lowering) -> model.Prepack:
    op, attrs = variant.prepack[operand]
    values = tuple((name, lowering.typed(value.node)[0]) for name, value in attrs.items())
    return model.Prepack(operand, op, lowering.lets(attrs.values()), values)


def _step(shader: Shader, binary: Binary) -> model.Step:
    lowering, name = Lowering(shader.scope), shader.source.name

    def triple(sides: Sequence[Expr]) -> model.Tree:
        return ("list", INT, *(lowering.tree(side, INT) for side in sides))

    constants = [
        model.Constant(i, f"workgroup_{side}", "u32", ("at", ("workgroup",), i))
        for i, side in enumerate("xyz" if shader.flexible else "")
    ]
    constants += [
        model.Constant(i, param.name, param.type, _value(param, lowering))
        for i, param in zip(shader.constant_ids, shader.constants, strict=True)
    ]
    reads = [*shader.grid, *(param.value for param in shader.params + shader.constants)]
    launch = model.Launch(
        lowering.lets(reads), triple(shader.grid), tuple(_params(shader, lowering)), (*constants,)
    )
    return model.Step(
        name=name,
        key=f"{key_of(name, [binary]):016x}",
        wgsl=binary.wgsl is not None,
        vulkan=shader.source.vulkan,
        bindings=tuple(
            model.Binding(
                b.index,
                b.operand.source,
                b.operand.dtype,
                texture=b.operand.texture,
                writable=b.writable,
                dimensions=b.operand.arrangement.dimensions,
            )
            for b in shader.bindings
        ),
        raw=shader.raw,
        params_binding=shader.params_binding,
        params_bytes=struct.calcsize(shader.packing),
        workgroup_bytes=binary.workgroup_bytes,
        each=shader.step.each,
        workgroup=model.Rule(lowering.lets(shader.workgroup), triple(shader.workgroup)),
        any_size=shader.any_size,
        sizes=shader.step.sizes,
        free_sides=shader.free_sides,
        launch=launch,
    )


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
            param.name, param.type, tuple(mine), listed, listed and not param.exact, value
        )


def _offsets(packing: str) -> list[int]:
    """Where each number of a `struct` format starts."""
    offsets, end = list[int](), 0
    for count, code in re.findall(r"(\d*)([A-Za-z])", packing):
        start, end = end, end + struct.calcsize(f"<{count}{code}")
        offsets += range(start, end, 4) if code != "x" else ()
    return offsets
