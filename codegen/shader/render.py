"""A variant to its shaders: each template is rendered, then wrapped or, if it is raw, adopted."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from shaderloom.codegen.errors import BuildError, fail
from shaderloom.codegen.spec import programs
from shaderloom.codegen.spec.documents import read_text
from shaderloom.codegen.spec.formats import facts
from shaderloom.codegen.spec.specs import Spec
from shaderloom.codegen.spec.variants import Variant, VariantStep, with_words
from shaderloom.codegen.spirv import capabilities
from shaderloom.codegen.spirv.module import Module
from shaderloom.runtime.formats import DTYPES

from . import bounds, formulas, prints
from .jinja import ENUMS, FORMULAS, Renderer, wrap
from .raw import adoption, spirv_interface, text
from .raw.interface import Unsupported
from .sections import read_template
from .source import Shader
from .template_text import TemplateText
from .wrapper import wrap_template


class _NeedsWords(Exception):
    """A shader indexes buffers of bools itself. WGSL has no array of bytes."""

    def __init__(self, operands: Collection[str]) -> None:
        self.operands = operands


def render_variant(variant: Variant, renderer: Renderer) -> tuple[Variant, tuple[Shader, ...]]:
    """A variant's shaders, and the variant with any steps that they turn out to need."""
    try:
        return variant, _render_steps(variant, renderer)
    except _NeedsWords as needs:
        return render_variant(with_words(variant, [*variant.in_words, *needs.operands]), renderer)


def _render_steps(variant: Variant, renderer: Renderer) -> tuple[Shader, ...]:
    with _naming(variant):
        shaders = tuple(assemble(variant, step, renderer) for step in variant.steps)
        _check_outputs(variant, shaders)
        if variant.views and any(shader.raw for shader in shaders):
            cause = "`strided` needs the accessors, which a shader with its own `main` lacks"
            raise fail(variant.place("kernels", variant.kernel, "strided"), cause, "remove it")
    shaders = tuple(replace(shader, source=prints.silenced(shader.source)) for shader in shaders)
    if variant.signature.spec.root == renderer.builtin:
        return shaders
    checked = variant.model.bounds_checks
    return tuple(
        replace(shader, source=replace(shader.source, trusted=False, checked=checked))
        for shader in shaders
    )


def finish_steps(
    variant: Variant, shaders: Sequence[Shader], codes: Sequence[bytes | None]
) -> tuple[Shader, ...]:
    """Complete the shaders from their SPIR-V. It is None where it was not compiled."""
    with _naming(variant):
        pairs = zip(shaders, codes, strict=True)
        finished = tuple(_finish(variant, shader, code) for shader, code in pairs)
        _check_outputs(variant, finished)
    return finished


def _finish(variant: Variant, shader: Shader, code: bytes | None) -> Shader:
    source = shader.source
    if code is None:
        complete = source.checked and not shader.finish
        return bounds.with_bounds(variant, shader) if complete else shader
    if shader.finish:
        shader = replace(shader.finish(code), source=source)
    elif source.foreign and not source.trusted:
        _check_glsl_template(shader, source.foreign[1], code)
    try:
        shader = replace(shader, requires=shader.requires | capabilities.features(code))
    except capabilities.UnknownCapability as error:
        raise fail(shader.locate(0), error.cause, error.fix) from None
    return bounds.with_bounds(variant, shader) if source.checked else shader


def _check_glsl_template(shader: Shader, glsl: str, code: bytes) -> None:
    """GLSL can declare what no dispatch would bind, or need what no device is asked for."""
    try:
        bound = {binding.index for binding in shader.bindings}
        for resource in spirv_interface.read(Module(code)).resources:
            if resource.binding not in bound:
                fix = "declare the tensor in the spec, or give the shader its own `main`"
                raise Unsupported(
                    resource.names[0], "the toolkit declares a template's bindings", fix
                )
    except Unsupported as error:
        place = TemplateText(glsl, "glsl", shader.locate).place_of(error.word)
        raise fail(place, error.cause, error.fix) from None


def assemble(variant: Variant, step: VariantStep, renderer: Renderer) -> Shader:
    at = partial(variant.place, *step.keys)
    if step.wgsl:
        own = TemplateText(step.wgsl, "wgsl", lambda line: at())
        return wrap_template(variant, step, variant.signature.spec.document.path, own)
    path = renderer.find(str(step.model.template), at("template"))
    suffixes = path.name.split(".")[1:]
    if not {"wgsl", "glsl", "comp"} & set(suffixes):
        raise fail(at("template"), "a template's name ends in .wgsl.j2 or .glsl.j2")
    language = "wgsl" if "wgsl" in suffixes else "glsl"
    root = variant.signature.spec.root
    # Without .j2 a raw shader is not Jinja's, to which `{{1, 2}, {3, 4}}` means something else.
    if suffixes[-1] != "j2":
        whole = text.expand(language, read_text(path), path, root)
        if whole.has_entry:
            return _adopt(variant, step, whole)
    context = _context(variant, step)
    if product := variant.model.product:
        place = variant.place("kernels", variant.kernel, "product")
        context["product"] = str(renderer.find(product, place))
    body, locate = renderer.render(path, context), partial(renderer.locate, path, context)
    if any(word in body for word in ("main", "@compute", "#include")):
        whole = text.expand(language, body, path, root, locate)
        if whole.has_entry:
            return _adopt(variant, step, whole)
    for field in adoption.FIELDS:
        if getattr(step.model, field):
            cause = f"`{field}` is for a shader with its own `main`, and {path.name} has none"
            raise fail(at(field), cause, "remove it")
    template = read_template(body, language, locate)
    widths = ("", 2, 4)
    _need_words(variant, lambda name: any(f"{name}_data{n}" in template.names for n in widths))
    return wrap_template(variant, step, path, template)


def _adopt(variant: Variant, step: VariantStep, whole: text.RawText) -> Shader:
    _need_words(variant, lambda name: True)
    return adoption.adopt(variant, step, whole)


def _need_words(variant: Variant, indexed: Callable[[str], bool]) -> None:
    if names := [n for n in variant.bool_buffers if n not in variant.in_words and indexed(n)]:
        raise _NeedsWords(names)


def _context(variant: Variant, step: VariantStep) -> dict[str, Any]:
    context: dict[str, Any] = {"op": variant.signature.spec.name, "variant": variant.name}
    context |= variant.signature.spec.vars | variant.axes
    for name in (*variant.signature.spec.op.values, *variant.model.params, *step.model.params):
        if name in step.scope and (use := step.scope.symbol(name).use).static:
            context[name] = use.value
    for name, operand in step.operands.items():
        kind = operand.element.computed
        context[name] = {"name": name, "type": kind, "texture": operand.texture}
        context[name] |= {"dtype": operand.dtype, "layout": operand.layout}
        context[name] |= facts(operand.dtype)
    if step.workgroup and not step.sizes and all(size.static for size in step.workgroup):
        a, b, c = (size.value for size in step.workgroup)
        context["workgroup"] = {"x": a, "y": b, "z": c, "threads": a * b * c}
    context[ENUMS] = {
        name: {word: meaning.vars for word, meaning in attr.values.items()}
        for name, attr in variant.signature.spec.op.attrs.items()
        if attr.values
    }
    spec = variant.signature.spec
    if spec.op.formula:
        own = {name: step.operands[name] for name in spec.op.inputs | spec.op.outputs}
        dtypes = {name: operand.dtype for name, operand in own.items()}
        types = {name: operand.element.computed for name, operand in own.items()}
        context["formula"] = formulas.function(spec, dtypes, types).text("apply")
        context["formula_inputs"] = [context[name] for name in spec.op.inputs]
        context["formula_output"] = context[next(iter(spec.op.outputs))]
    context[FORMULAS] = {"program": _program(spec, step), "activation": partial(_activation, spec)}
    return {name: wrap(value) for name, value in context.items()}


def _program(spec: Spec, step: VariantStep) -> dict[str, Any] | None:
    if not (program := programs.of(spec)) or not spec.formulas:
        return None
    result = step.operands[next(iter(spec.op.outputs))]
    narrow = [dtype for dtype in DTYPES.values() if dtype.nbytes < 4]
    return {
        "steps": program.steps,
        "full_steps": programs.full_steps(program),
        "input": program.input,
        "scalars": program.scalars,
        "operands": programs.operands(spec),
        "formulas": formulas.table(spec.formulas).for_templates(result.dtype),
        "narrow_dtypes": [
            {"number": [*DTYPES].index(d.name), "decode": d.decode} | facts(d.name) for d in narrow
        ],
    }


def _activation(spec: Spec, op: str, name: str) -> str:
    if not spec.formulas or op not in spec.formulas.builtin:
        raise fail(None, f"there is no built-in formula for `{op}`", "give the word a `formula`")
    in_program = programs.of(spec) is not None
    return formulas.activation(spec.formulas, op, in_program=in_program).text(name)


def _check_outputs(variant: Variant, shaders: Sequence[Shader]) -> None:
    """Between them, the steps must write every output."""
    if any(shader.finish for shader in shaders):
        return
    written = {b.operand.source for shader in shaders for b in shader.bindings if b.writable}
    for name in variant.signature.spec.op.outputs:
        if name not in written:
            fix = f"call store_{name}(index, value)"
            if shaders[-1].raw:
                fix = "in `bindings`, name it for the buffer that the shader writes"
            raise fail(shaders[-1].locate(0), f"nothing writes the output `{name}`", fix)


@contextmanager
def _naming(variant: Variant) -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        raise BuildError(*(replace(p, variant=variant.name) for p in error.problems)) from None
