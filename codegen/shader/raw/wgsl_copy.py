"""The generated copy of a raw WGSL shader, in the terms that a dispatch has on either backend."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shaderloom.codegen.errors import suggest
from shaderloom.codegen.wgsl import Editor, WgslError, extensions
from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl.intrinsics import WGPU_ONLY
from shaderloom.codegen.wgsl.refusals import refusal
from shaderloom.codegen.wgsl.rewrites import bindings, entry_points, overrides, pointers, uniforms
from shaderloom.codegen.wgsl.rewrites.parsed import Parsed, within
from shaderloom.runtime.formats import TEXEL_FORMATS

from . import sampling, wgsl_interface
from .interface import Interface, with_formats
from .settings import PUSH_BINDING, Settings, unset_sampler
from .text import RawText

_NORMALIZED = {"rgba8unorm": "u8", "rgba8snorm": "i8"}
_HELD_AS = {"u8": "rgba8uint", "i8": "rgba8sint"}
_SIDES = {"texture_2d": 2, "texture_3d": 3, "texture_storage_2d": 2, "texture_storage_3d": 3}


def portable(text: RawText, settings: Settings) -> tuple[RawText, Interface]:
    """Raises `WgslError` or `Unsupported`."""
    shader = Parsed(_numbered(text.editor()))

    def apply(*rewrites: Callable[[Parsed], str]) -> None:
        nonlocal shader
        for rewrite in rewrites:
            if (source := rewrite(shader)) != shader.source:
                shader = Parsed(source)

    apply(partial(entry_points.select, name=settings.entry))
    apply(bindings.drop_doubles, bindings.merge_groups)
    apply(pointers.unshadow, pointers.specialize, pointers.simplify, bindings.narrow_access)
    textures = _Textures(shader, settings)
    apply(lambda _: textures.run(), uniforms.drop_padding)
    source, rules = overrides.derive(shader)
    apply(lambda _: source)
    members = uniforms.lay_out(shader)
    apply(uniforms.merge)
    found = with_formats(wgsl_interface.read(shader, members, rules), textures.formats)
    return replace(text, code=shader.source, formats=textures.formats), found


def _numbered(editor: Editor) -> str:
    """With an id for each override, and a binding for push constants."""
    for start, _, names in extensions.directives(editor):
        for error in filter(None, (refusal(name, editor.lines[start]) for name in names)):
            if "subgroup_matrix" in error.message:  # its calls would not even parse
                raise error
    taken = {editor.at(at + 3).rstrip("iu") for at in editor.find("@", "id", "(")}
    free = (number for number in itertools.count() if taken.isdisjoint((str(number), hex(number))))
    for at in editor.find("override"):
        if editor.original[at - 1] != ")":  # `@id(N)` is the only attribute that it can have
            editor.tokens[at] = f"@id({next(free)}) override"
    for space in ("push_constant", "immediate"):
        for at in editor.find("var", "<", space, ">"):
            editor.replace(at, at + 4, f"@group(0) @binding({PUSH_BINDING}) var<uniform>")
    return editor.result()


class _Textures:
    """Leaves no sampler, no normalized texels, and no storage texture that is only read."""

    def __init__(self, shader: Parsed, settings: Settings) -> None:
        self.shader, self.editor, self.settings = shader, shader.editor, settings
        self.samplers: set[str] = set()
        self.sides: dict[str, int] = {}
        self.normalized: dict[str, str] = {}  # the dtype that holds each one's texels
        self.formats: dict[str, str] = {}  # of those that were storage textures
        self.functions: dict[tuple[str, str], str] = {}

    def run(self) -> str:
        for node in self.shader.variables:
            if isinstance(type_ := self.shader.unaliased(node.type), s.Name):
                self.declare(node, type_)
        for name in sorted(self.settings.samplers.keys() - self.samplers):
            raise WgslError(f"the shader has no sampler `{name}`", suggest(name, self.samplers))
        for function in self.shader.functions if self.sides else ():
            for call in within(function):
                if isinstance(call, s.Call) and not self.shader.target(call.callee):
                    self.call(call)
        return self.editor.result()

    def declare(self, node: s.Variable, type_: s.Name) -> None:
        if type_.text == "sampler":
            self.samplers.add(node.name)
            self.editor.replace(*node.whole, "")
        if type_.text not in _SIDES or not node.type:
            return
        name, sides = node.name, _SIDES[type_.text]
        self.sides[name] = sides
        match [part.text if isinstance(part, s.Name) else "" for part in type_.template]:
            case ["f32"]:
                dtype = self.settings.dtype_of(name, self.shader.number(node, "binding"))
                if dtype not in _HELD_AS:
                    return
                self.normalized[name] = dtype
                texel, access = _HELD_AS[dtype], "read"
            case [texel, "read" | "write" as access] if texel in (*_NORMALIZED, *TEXEL_FORMATS):
                if texel in _NORMALIZED:
                    self.normalized[name] = _NORMALIZED[texel]
                    texel = _HELD_AS[_NORMALIZED[texel]]
                if access == "read":
                    self.formats[name] = TEXEL_FORMATS[texel].glsl
            case _:
                return
        if access == "read":
            self.editor.replace(*node.type.span, f"texture_{sides}d<{TEXEL_FORMATS[texel].scalar}>")
        else:
            self.editor.replace(*node.type.span, f"texture_storage_{sides}d<{texel}, write>")

    def call(self, node: s.Call) -> None:
        editor, function = self.editor, node.callee.text
        variables = [self.shader.variable(argument) for argument in node.arguments[:2]]
        texture, sampler, *_ = [*(v.name if v else "" for v in variables), "", ""]
        dtype, texts = self.normalized.get(texture), [editor.text(*a.span) for a in node.arguments]
        if function == "textureSampleLevel":
            editor.replace(*node.span, self.sample(node, texture, sampler, texts[2:]))
        elif function == "textureLoad" and (dtype or texture in self.formats):
            level = ["0"] if texture in self.formats else []
            load = f"textureLoad({', '.join([*texts, *level])})"
            editor.replace(*node.span, sampling.converted(sampling.DECODE, dtype, load, "wgsl"))
        elif function == "textureStore" and dtype:
            texel = sampling.converted(sampling.ENCODE, dtype, texts[-1], "wgsl")
            editor.replace(*node.arguments[-1].span, texel)
        elif function not in WGPU_ONLY and (error := refusal(function, node.line)):
            raise error

    def sample(self, node: s.Call, texture: str, sampler: str, rest: list[str]) -> str:
        if texture not in self.sides or sampler not in self.samplers or len(rest) not in (2, 3):
            cause = (
                "`textureSampleLevel` takes a 2D or 3D texture, a sampler, a position and a level"
            )
            raise WgslError(cause, line=node.line)
        if sampler not in self.settings.samplers:
            raise WgslError(*unset_sampler(sampler), node.line)
        sides, dtype = self.sides[texture], self.normalized.get(texture)
        if (texture, sampler) not in self.functions:
            name = self.functions[texture, sampler] = self.shader.fresh(f"{texture}_by_{sampler}")
            how = self.settings.samplers[sampler]
            self.editor.declare(sampling.in_wgsl(name, texture, sides, dtype, how))
        arguments = [*rest, f"vec{sides}i()"][:3]
        return f"{self.functions[texture, sampler]}({', '.join(arguments)})"
