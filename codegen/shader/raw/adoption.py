"""A raw shader and its spec, checked against each other and bound by name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import BuildError, Place, Problem, fail, suggest
from shaderloom.codegen.expressions import Expr
from shaderloom.codegen.shader import params
from shaderloom.codegen.shader.params import Param
from shaderloom.codegen.shader.source import Binding, Shader, Source, header, vulkan_version
from shaderloom.codegen.spec.operands import Operand
from shaderloom.codegen.spec.scopes import Scope
from shaderloom.codegen.spec.signatures import collecting
from shaderloom.codegen.spec.variants import Variant, VariantStep, workgroup_symbol
from shaderloom.codegen.spirv import bounds
from shaderloom.codegen.spirv.module import Module
from shaderloom.codegen.wgsl import WgslError

from . import glsl_copy, interface, spirv_interface, wgsl_copy
from .derived import derive
from .interface import Interface, Member, Resource, SpecConstant, Unsupported
from .settings import Settings
from .text import RawText

FIELDS = ("bindings", "block", "constants", "defines", "entry", "samplers")


def adopt(variant: Variant, step: VariantStep, text: RawText) -> Shader:
    """The shader of a step. That of GLSL is whole once its `finish` has seen the SPIR-V."""
    return _Adoption(variant, step, text).start()


class _Adoption:
    def __init__(self, variant: Variant, step: VariantStep, text: RawText) -> None:
        self.variant, self.step, self.model = variant, step, step.model
        self.at = partial(variant.place, *step.keys)
        self.text = self.written = text
        self.header = header(text.path, step.name)
        self.given = {
            key: step.scope.compile(value, self.at("constants", key))
            for key, value in self.model.constants.items()
        }

    def start(self) -> Shader:
        model, step = self.model, self.step
        if model.grid is None:
            raise fail(self.at(), "a shader with its own `main` needs `grid`", "add `grid:`")
        for field in {"specialize", "specialize_later", "writes"} & model.model_fields_set:
            cause = f"`{field}` has no meaning for a shader with its own `main`"
            raise fail(self.at(field), cause, "remove it; `constants` sets its constants")
        frozen = {key: value.value if value.static else None for key, value in self.given.items()}
        sides = tuple(side.value if side.static else None for side in step.workgroup or ())
        if found := self._rewrite():
            workgroup = self._workgroup(found)
            for number, value in self._derived(found, workgroup).items():
                frozen[str(number)] = value.value if value.static else None
            if _derived_sides(found):
                sides = tuple(side.value if side.static else None for side in workgroup)
        # What is built into the binaries is in the text too, so that the key covers it.
        built_in = [f"{key} = {value}" for key, value in frozen.items() if value is not None]
        if sides and None not in sides:
            built_in.append(f"workgroup = {sides}")
        if built_in:
            self.header += f"// {', '.join(built_in)}\n"
        self.text = self.text.inserted(0, [*self.header.splitlines(), ""])
        code, is_wgsl = self.text.code, self.text.language == "wgsl"
        source = Source(
            name=step.name,
            header=self.header,
            wgsl=code if is_wgsl else "",
            glsl=None if is_wgsl else code,
            vulkan=vulkan_version({*self.variant.model.requires, *self.text.extensions}),
            by_naga=model.wgsl and not is_wgsl,
            constants=frozen,
            sides=sides,
        )
        shader = Shader(
            source=source, step=step, scope=step.scope, locate=self.text.locate, raw=True
        )
        if found:
            return self._bind(shader, found)
        return replace(shader, finish=partial(self._finish, shader))

    def _defines(self, language: str) -> dict[str, str]:
        if self.model.defines and language == "wgsl":
            fix = "use `constants`, or Jinja in a .wgsl.j2 file"
            raise fail(self.at("defines"), "WGSL has no preprocessor", fix)
        defines = {}
        for name, text in self.model.defines.items():
            value = self.step.scope.compile(text, place := self.at("defines", name))
            if not value.static or value.type.startswith("list") or "\n" in str(value.value):
                fix = "for a value that changes from call to call, use `constants`"
                raise fail(place, "a define is one number or word, and reads axes only", fix)
            if value.value is not False:
                defines[name] = "1" if value.value is True else str(value.value)
        return defines

    def _rewrite(self) -> Interface | None:
        """Make the generated copy. Only that of WGSL tells its interface before it is compiled."""
        settings = Settings(
            entry=self.model.entry,
            defines=self._defines(self.text.language),
            samplers=self.model.samplers,
            dtype_of=self._dtype_of,
        )
        try:
            if self.text.language == "glsl":
                self.text = glsl_copy.portable(self.text, settings)
                return None
            self.text, found = wgsl_copy.portable(self.text, settings)
            return found
        except WgslError as error:
            raise fail(self.text.locate(error.line), error.message, error.fix) from None
        except Unsupported as error:
            raise fail(self.text.find(error.word), error.cause, error.fix) from None

    def _dtype_of(self, name: str, binding: int | None) -> str | None:
        key = _key(self.model.bindings, binding, [name])
        operand = self.step.operands.get(self.model.bindings[key] if key else name)
        return operand.dtype if operand else None

    def _derived(self, found: Interface, sides: Sequence[Expr | None]) -> dict[int, Expr]:
        """By id, the overrides that follow from those that the spec sets, and from these sides."""
        given = {
            constant.id: params.numbered(self.given[key])
            for constant in found.constants
            if (key := _key(self.given, constant.id, [constant.name]))
        }
        for number, side in zip(found.workgroup_ids, sides, strict=True):
            if number is not None and side:
                given[number] = side
        return derive(found.constants, given, self.at("constants"))

    def _finish(self, shader: Shader, code: bytes) -> Shader:
        try:
            found = spirv_interface.read(Module(code))
        except Unsupported as error:
            raise fail(self.text.find(error.word), error.cause, error.fix) from None
        found = interface.with_formats(found, self.text.formats)
        own = tuple(member for member in found.members if member.name != bounds.MEMBER)
        return self._bind(shader, replace(found, members=own))

    def _bind(self, shader: Shader, found: Interface) -> Shader:
        known = {
            "bindings": [key for r in found.resources for key in (str(r.binding), *r.names)],
            "block": [name for member in found.members for name in member.names],
            "constants": [key for c in found.constants for key in (str(c.id), c.name) if key],
        }
        problems = [
            Problem(self.at(field, key), *interface.unknown(key, keys))
            for field, keys in known.items()
            for key in getattr(self.model, field)
            if key not in keys
        ]
        if problems:
            raise BuildError(*problems)
        workgroup = self._workgroup(found)
        ids = found.workgroup_ids
        scope = Scope(self.step.scope)
        scope.add(sized := workgroup_symbol(workgroup, flexible=True))
        bindings, members, constants = [], [], {}
        for resource in found.resources:
            with collecting(problems):
                bindings.append(self._binding(resource, found))
        for member in found.members:
            with collecting(problems):
                members.append(self._member(member, scope))
        derived = self._derived(found, list(sized.use.members.values()))
        for constant in found.constants:
            with collecting(problems):
                key = _key(self.given, constant.id, [constant.name])
                if constant.needs_value and not (
                    self.step.workgroup if constant.id in ids else key
                ):
                    field = "workgroup" if constant.id in ids else "constants"
                    cause = f"the override `{constant.name}` has no value"
                    fix = f"give it a default, or set it with `{field}:`"
                    raise fail(self.written.find(constant.name), cause, fix)
                if constant.id in ids:
                    value = sized.use.members["xyz"[ids.index(constant.id)]]
                    constants[constant.id] = Param(constant.name, constant.type, value)
                elif key:
                    constants[constant.id] = self._constant(constant, key)
                elif constant.id in derived:
                    constants[constant.id] = Param(
                        constant.name, constant.type, derived[constant.id]
                    )
        with collecting(problems):
            texts = (*(self.model.grid or ()), "1", "1")[:3]
            grid = tuple(scope.compile(text, self.at("grid"), x.INT) for text in texts)
        if problems:
            raise BuildError(*problems)
        free = "".join(s for s, number in zip("xyz", ids, strict=True) if number is not None)
        return replace(
            shader,
            scope=scope,
            bindings=tuple(bindings),
            params=tuple(members),
            packing=interface.packing(found.members),
            params_binding=found.block_binding or 0,
            constants=tuple(constants.values()),
            constant_ids=tuple(constants),
            workgroup=workgroup,
            free_sides="" if shader.source.by_naga or _derived_sides(found) else free,
            grid=grid,
            requires=found.requires | set(self.variant.model.requires),
        )

    def _workgroup(self, found: Interface) -> tuple[Expr, ...]:
        sides, by_naga = [], self.model.wgsl and self.text.language == "glsl"
        following = _derived_sides(found)
        stated = self.step.workgroup or (None, None, None)
        pairs = zip(found.workgroup_ids, stated, strict=True)
        derived = self._derived(found, [None if n in following else side for n, side in pairs])
        for axis, (size, number) in enumerate(
            zip(found.workgroup, found.workgroup_ids, strict=True)
        ):
            names = [c.name for c in found.constants if c.id == number]
            if key := _key(self.given, number, names):
                cause = f"`{key}` is a side of the workgroup"
                raise fail(self.at("constants", key), cause, "set it with `workgroup:`")
            side = self.step.workgroup[axis] if self.step.workgroup else x.constant(size)
            if number in following:
                if self.step.workgroup and axis < len(self.model.workgroup or ()):
                    cause = f"the shader works out its workgroup's {'xyz'[axis]} from its overrides"
                    raise fail(self.at("workgroup"), cause, "set those with `constants`")
                side = derived[number]
            if number is None and side.value != size:
                cause = f"the shader fixes its workgroup's {'xyz'[axis]} at {size}"
                raise fail(self.at("workgroup"), cause, "remove `workgroup`, or make the two agree")
            if by_naga and not side.static:
                cause = "naga needs a workgroup size that is known at build time"
                raise fail(self.at("workgroup"), cause, "make it an axis")
            if (number is None or by_naga or following) and any(
                other[axis] != side.value for other in self.step.sizes
            ):
                cause = f"the workgroup's {'xyz'[axis]} is built in, so it cannot be tuned"
                raise fail(self.at("tune"), cause, "make it an axis, and tune that")
            sides.append(side)
        return tuple(sides)

    def _operand(self, resource: Resource) -> Operand:
        operands, name = self.step.operands, resource.names[0]
        if key := _key(self.model.bindings, resource.binding, resource.names):
            if (chosen := self.model.bindings[key]) not in operands:
                cause = f"there is no operand `{chosen}`"
                raise fail(self.at("bindings", key), cause, suggest(chosen, operands))
            return operands[chosen]
        for own in resource.names:
            if own in operands:
                return operands[own]
        cause = f"the spec gives binding {resource.binding}, `{name}`, no tensor"
        fix = f"add `bindings: {{{name}: OPERAND}}`, with one of {', '.join(operands)}"
        raise fail(self.text.find(name), cause, fix)

    def _binding(self, resource: Resource, found: Interface) -> Binding:
        operand, name = self._operand(resource), resource.names[0]
        place = partial(self.text.find, name)
        if resource.binding == found.block_binding:
            cause = f"`{name}` and the block of params are both binding {resource.binding}"
            raise fail(place(), cause, "give each a binding of its own")
        if operand.dtype == "bool" and operand.element.packed:
            cause = f"`{operand.name}` is variadic or prepacked, so its bools stay one byte each"
            raise fail(place(), cause, "make it `u32`, and convert it with ops.cast")
        if cause_ := interface.mismatch(resource, operand.dtype, operand.layout):
            fix = "make the kernel's `dtype` and `layout` agree with the shader"
            raise fail(place(), f"`{name}`, bound to `{operand.name}`, {cause_}", fix)
        if resource.writable and operand.role == "input":
            cause = f"the shader writes `{name}`, and `{operand.name}` is an input"
            raise fail(place(), cause, "mend `bindings`, or mark the input `update: true`")
        same = [r for r in found.resources if self._operand(r) == operand]
        if resource.writable and len(same) > 1:
            cause = f"`{operand.name}` is written, so it has one binding, not {len(same)}"
            raise fail(place(), cause, "mend `bindings`")
        return Binding(resource.binding, operand, resource.writable)

    def _member(self, member: Member, scope: Scope) -> Param:
        name, count = member.name, len(member.offsets)
        if key := next((key for key in member.names if key in self.model.block), None):
            place = self.at("block", key)
            value = params.numbered(scope.compile(self.model.block[key], place))
        else:
            place = self.written.find(name.rpartition(".")[2])
            try:
                value = params.resolve(name, self.step, lambda: place).value
            except BuildError:
                cause = f"the spec gives the param `{name}` no value"
                raise fail(place, cause, f"add `block: {{{name}: EXPRESSION}}`") from None
        _check_type(name, value, member.type, count if member.listed else None, place)
        value = _within_range(member, value, place)
        return Param(name, member.type, value, count if member.listed else None)

    def _constant(self, constant: SpecConstant, key: str) -> Param:
        value, place = params.numbered(self.given[key]), self.at("constants", key)
        if constant.type not in ("u32", "i32", "f32", "bool"):
            raise fail(place, f"`{key}` is {constant.type}, and constants are 32-bit numbers")
        _check_type(key, value, constant.type, None, place)
        return Param(constant.name, constant.type, value)


def _derived_sides(found: Interface) -> set[int]:
    """The ids of the workgroup's sides that follow from other overrides."""
    return {c.id for c in found.constants if c.rule and c.id in found.workgroup_ids}


def _key(given: Mapping[str, object], number: int | None, names: Iterable[str]) -> str | None:
    """The key under which a spec lists something that has a number and names."""
    return next((key for key in (str(number), *names) if key in given), None)


def _within_range(member: Member, value: Expr, place: Place) -> Expr:
    """A value that a narrow integer cannot hold becomes 2 ** 32, which every host refuses."""
    if not (span := member.narrow_range):
        return value
    each = f"v if {span[0]} <= v and v <= {span[1]} else 2 ** 32"
    text = f"[{each} for v in values]" if member.listed else each
    kept = x.compile_text(text, place, lambda *_: value, None)
    if value.static and kept.static and kept.value != value.value:
        kind = f"{member.type[0]}{member.bits}"
        raise fail(place, f"`{member.name}` is {kind} in the shader, and {value.value} in the spec")
    return kept


def _check_type(name: str, value: Expr, kind: str, count: int | None, place: Place) -> None:
    listed = value.type.startswith("list[")
    item = value.type[5:-1] if listed else value.type
    wanted = f"a list of {count} {kind}" if count else kind
    if listed != bool(count) or not x.fits(item, x.FLOAT if kind == "f32" else x.INT):
        raise fail(place, f"`{name}` is {wanted} in the shader, and {value.type} in the spec")
    if count and len(getattr(value.node, "elts", ())) > count:
        raise fail(place, f"`{name}` is {wanted} in the shader, and longer in the spec")
    if value.static and not listed and kind == "u32" and value.value < 0:
        raise fail(place, f"`{name}` is u32 in the shader, and {value.value} in the spec")
