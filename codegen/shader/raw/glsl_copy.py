"""The generated copy of a raw GLSL shader, in the terms that a dispatch has on either backend.

These edits see the text before its macros are expanded. `spirv.blocks` does the rest, afterwards.
"""

from dataclasses import dataclass, replace

from shaderloom.codegen.errors import suggest
from shaderloom.codegen.wgsl.rewrites.bindings import SET_STRIDE
from shaderloom.runtime.formats import DTYPES

from . import sampling
from .interface import Unsupported
from .settings import PUSH_BINDING, Settings, unset_sampler
from .text import RawText

#: For each type of texture: the prefix for its texels, its kind and its sides.
_TYPES = {
    f"{prefix}{kind}{sides}D": (prefix, kind, sides)
    for prefix in ("", "i", "u")
    for kind in ("sampler", "texture", "image")
    for sides in (2, 3)
}
_NORMALIZED = {"rgba8": "u8", "rgba8_snorm": "i8"}
_SAMPLING = ("texture", "textureLod", "textureLodOffset")
_OTHER_SAMPLING = (
    *("textureGather", "textureGatherOffset", "textureGrad", "textureGradOffset"),
    *("textureOffset", "textureProj", "textureProjLod"),
)
_FETCHES = ("imageLoad", "texelFetch", "texelFetchOffset")
_SIZES = ("imageSize", "textureSize")


@dataclass(frozen=True)
class _Declaration:
    """A uniform that is no block. Its positions are those of tokens."""

    name: str
    layout: range  # what is within the brackets
    type: int
    binding: int | None


def portable(text: RawText, settings: Settings) -> RawText:
    """Raises `Unsupported`."""
    return _Rewriter(text, settings).run()


class _Rewriter:
    def __init__(self, text: RawText, settings: Settings) -> None:
        self.text, self.editor, self.settings = text, text.editor(), settings
        self.declarations: list[_Declaration] = []
        self.normalized: dict[str, str] = {}  # the dtype that holds each one's texels
        self.formats: dict[str, str] = {}
        self.helpers: dict[str, None] = {}
        self.errors: dict[int, str] = {}  # by line

    def run(self) -> RawText:
        editor, settings = self.editor, self.settings
        if settings.entry not in (None, "main"):
            raise Unsupported("main", "the entry point of GLSL is always `main`", "remove `entry`")
        for start in editor.find("layout", "("):
            self.layout(start)
        samplers = {d.name for d in self.declarations if "sampler" in editor.at(d.type)}
        for name in sorted(settings.samplers.keys() - samplers):
            raise Unsupported(name, f"the shader has no sampler `{name}`", suggest(name, samplers))
        for word in editor.words & _TYPES.keys():
            for at in editor.find(word):
                editor.tokens[at] = word.replace("sampler", "texture")
        textures = [d for d in self.declarations if editor.at(d.type) in _TYPES]
        for name in dict.fromkeys(texture.name for texture in textures):
            self.texture(name, [texture for texture in textures if texture.name == name])
        for word in (*_SAMPLING, *_OTHER_SAMPLING) if samplers else ():
            for at in editor.find(word, "("):
                self.sample(at, samplers)
        added = [f"#define {name} {value}" for name, value in settings.defines.items()]
        if not editor.words.isdisjoint(_TYPES):
            added.append("#extension GL_EXT_samplerless_texture_functions : require")
        added += "\n".join(self.helpers).splitlines()
        text = replace(self.text, code=editor.result(), formats=self.formats)
        for line, message in sorted(self.errors.items(), reverse=True):
            # This is harmless under an `#if` that is false.
            text = text.inserted(line - 1, [f'#error "{message}"'], text.origins[line - 1])
        for version in editor.find("#", "version"):
            return text.inserted(editor.lines[version], added)
        return text.inserted(0, ["#version 450", *added])

    def layout(self, start: int) -> None:
        editor = self.editor
        closer = editor.closer(start + 1)
        words, end = editor.original[start:closer], editor.next(closer, ";", "{")
        if "push_constant" in words and editor.at(closer):
            editor.replace(start, closer + 1, f"layout(set = 0, binding = {PUSH_BINDING}, std140)")
        elif editor.at(end) == ";" and "uniform" in editor.original[closer:end]:
            set_, binding = self.qualifier(start, "set", 0), self.qualifier(start, "binding", None)
            number = None if set_ is None or binding is None else set_ * SET_STRIDE + binding
            layout = range(start + 2, closer)
            self.declarations.append(_Declaration(editor.at(end - 1), layout, end - 2, number))

    def qualifier(self, start: int, name: str, default: int | None) -> int | None:
        """Its number, or None if a macro or an expression gives it."""
        editor = self.editor
        if editor.at(at := editor.next(start, name, ")")) != name:
            return default
        value = editor.at(at + 2)
        return int(value) if value.isdecimal() and editor.at(at + 3) in (",", ")") else None

    def texture(self, name: str, declarations: list[_Declaration]) -> None:
        """Make normalized texels integers, and an image that is only read a plain texture.

        A name may be declared in several branches of an `#if`, which must all need the same.
        """
        editor, declared = self.editor, {other.type + 1 for other in self.declarations}
        uses = [at for at in editor.find(name) if at not in declared and editor.at(at - 1) != "."]
        calls = {editor.at(at - 2) if editor.at(at - 1) == "(" else "" for at in uses}
        if not calls <= {*_FETCHES, *_SIZES, *_SAMPLING, *_TYPES, "imageStore"}:
            return  # it is passed to a function, whose parameter would have to change too
        (dtype, to_texture), *others = set(map(self.needs, declarations))
        if others:
            return
        formats = {self.redeclare(each, dtype, to_texture=to_texture) for each in declarations}
        if to_texture and len(formats) == 1:
            self.formats[name] = formats.pop()
        if dtype:
            self.normalized[name] = dtype
        for at in uses:
            self.access(at - 2, dtype, to_texture=to_texture)

    def needs(self, declaration: _Declaration) -> tuple[str | None, bool]:
        """The dtype of its texels if they are normalized, and whether it is a read-only image."""
        editor = self.editor
        prefix, kind, _ = _TYPES[editor.at(declaration.type)]
        if kind != "image":
            dtype = self.settings.dtype_of(declaration.name, declaration.binding)
            return dtype if dtype in sampling.DECODE and not prefix else None, False
        words = editor.original[declaration.layout.start : declaration.type]
        format_ = next((word for word in words if word.startswith("rgba")), "")
        return _NORMALIZED.get(format_), bool(format_) and "readonly" in words

    def redeclare(self, declaration: _Declaration, dtype: str | None, *, to_texture: bool) -> str:
        """Returns the format of its texels, if it has one."""
        editor, format_ = self.editor, ""
        prefix, kind, sides = _TYPES[editor.at(declaration.type)]
        for at in range(declaration.layout.start, declaration.type):
            if editor.at(at).startswith("rgba"):
                format_ = editor.tokens[at] = DTYPES[dtype].texel.glsl if dtype else editor.at(at)
                if to_texture:
                    comma = at + 1 if editor.at(at + 1) == "," else at - 1
                    editor.tokens[at] = editor.tokens[comma] = ""
            elif to_texture and editor.at(at) in ("readonly", "restrict", "coherent", "volatile"):
                editor.tokens[at] = ""
        kind = "image" if kind == "image" and not to_texture else "texture"
        editor.tokens[declaration.type] = f"{dtype[0] if dtype else prefix}{kind}{sides}D"
        return format_

    def access(self, start: int, dtype: str | None, *, to_texture: bool) -> None:
        """Calls may lie within each other, so only the tokens at their two ends are edited."""
        editor, function = self.editor, self.editor.at(start)
        end = editor.closer(start + 1)
        if to_texture:
            editor.tokens[start] = "textureSize" if function in _SIZES else "texelFetch"
            editor.tokens[end] = ", 0)"
        if dtype and function in _FETCHES:
            before, after = sampling.converted(sampling.DECODE, dtype, "$", "glsl").split("$")
            editor.tokens[start] = before + editor.tokens[start]
            editor.tokens[end] += after
        elif dtype and function == "imageStore":
            before, after = sampling.converted(sampling.ENCODE, dtype, "$", "glsl").split("$")
            editor.tokens[self.last_comma(start + 1, end)] += before
            editor.tokens[end] = f"{after})"

    def last_comma(self, opener: int, closer: int) -> int:
        editor, at, found = self.editor, opener + 1, opener
        while at < closer:
            if editor.at(at) == ",":
                found = at
            at = (editor.closer(at) if editor.at(at) in ("(", "[") else at) + 1
        return found

    def sample(self, start: int, samplers: set[str]) -> None:
        editor, settings = self.editor, self.settings
        function, texture = editor.at(start), editor.at(start + 2)
        sampler = texture
        if texture in _TYPES:  # as in `sampler2D(texture, sampler)`
            texture, sampler = editor.at(start + 4), editor.at(start + 6)
            editor.replace(start + 2, editor.closer(start + 3) + 1, texture)
        # A function's parameter may be any of them, which is clear only if they are all alike.
        choices = {settings.samplers.get(name) for name in {sampler} & samplers or samplers}
        how = choices.pop()
        if function in _OTHER_SAMPLING:
            self.refuse(start, f"`{function}` is not supported", f"use {', '.join(_SAMPLING)}")
        elif choices:
            cause = f"`{sampler}` may be any of several samplers that differ"
            self.refuse(start, cause, "sample each by its own name")
        elif how is None:
            self.refuse(start, *unset_sampler(sampler if sampler in samplers else min(samplers)))
        else:
            dtype = self.normalized.get(texture)
            name = editor.unused(f"sample_{how.filter}_{how.address}_{dtype or 'plain'}")
            editor.tokens[start] = name
            for prefix, _, sides in (_TYPES[word] for word in sorted(editor.words & _TYPES.keys())):
                if dtype or not prefix or how.filter == "nearest":
                    prefix = dtype[0] if dtype else prefix
                    self.helpers[sampling.in_glsl(name, prefix, sides, dtype, how)] = None

    def refuse(self, at: int, cause: str, fix: str) -> None:
        """A macro has no room for an `#error`, so there the compiler's own has to serve."""
        if not any(start <= at < end for start, end in self.editor.directives()):
            self.errors[self.editor.lines[at]] = f"{cause}: {fix}"
