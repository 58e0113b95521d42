"""A raw shader that has no spec, from its source to its interface and each backend's code."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from shaderloom.codegen.compilers import binaries, naga, shaderc
from shaderloom.codegen.compilers.errors import CompileError, NoDriver, ToolMissing
from shaderloom.codegen.errors import BuildError, Place, Problem
from shaderloom.codegen.instrument.written import Written, places
from shaderloom.codegen.shader import prints
from shaderloom.codegen.shader.raw import glsl_copy, spirv_interface, wgsl_copy
from shaderloom.codegen.shader.raw.interface import Unsupported, with_formats
from shaderloom.codegen.shader.raw.settings import Settings
from shaderloom.codegen.shader.raw.text import RawText, expand
from shaderloom.codegen.shader.source import vulkan_version
from shaderloom.codegen.spec.documents import read_text
from shaderloom.codegen.spec.schema import StepSpec
from shaderloom.codegen.spirv.module import Module
from shaderloom.codegen.wgsl import WgslError, contain, respell, translate
from shaderloom.codegen.wgsl.bounds import free_binding
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form


def as_bound(form: Form) -> Form:
    """A tensor as such a shader sees it: the bools of a buffer are 32-bit words."""
    return form._replace(dtype="u32") if form.dtype == "bool" and not form.extent else form


def read_shader(source: str | PathLike[str]) -> RawText:
    """From its text or its file, with its includes."""
    if not isinstance(source, str | PathLike):
        raise Error(f"a shader is text or a Path, not {type(source).__name__}")
    path = Path("<shader>") if isinstance(source, str) else Path(source).absolute()
    try:
        code = source if isinstance(source, str) else read_text(path)
        for language in ("glsl", "wgsl"):
            if (whole := expand(language, code, path, None)).has_entry:
                return whole
    except BuildError as error:
        raise Error(str(error)) from None
    fix = "give it `void main()` or a `@compute` function; name a file with a pathlib.Path"
    raise Error(str(Problem(Place(path), "the shader has no entry point", fix)))


def settings_of(
    text: RawText, entry: str | None, defines: Mapping[str, object], samplers: Mapping[str, object]
) -> Settings:
    """The same rules hold as for these fields of a spec."""
    words = {name: "1" if v is True else str(v) for name, v in defines.items() if v is not False}
    try:
        step = StepSpec.model_validate(
            {"entry": entry, "defines": words, "samplers": dict(samplers)}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise Error(f"{text.path.name}: `{place}`: {problem['msg']}") from None
    if words and text.language == "wgsl":
        raise Error(f"{text.path.name}: WGSL has no preprocessor, and so takes no `defines`")
    if any(len(word.splitlines()) > 1 for word in words.values()):
        raise Error(f"{text.path.name}: a define is one line")
    return Settings(entry=step.entry, defines=words, samplers=step.samplers)


class RawProgram:
    """It raises only `Error`, at a place in the source."""

    def __init__(self, written: RawText, settings: Settings) -> None:
        self.text = written
        with self._locating():
            if written.language == "wgsl":
                self.text, self.interface = wgsl_copy.portable(written, settings)
                self._silence()
            else:
                self.text = glsl_copy.portable(written, settings)
                self._silence()
                found = spirv_interface.read(Module(self._unchecked_spirv))
                self.interface = with_formats(found, self.text.formats)
        self.digest = hashlib.blake2b(self._printing.encode()).digest()
        own = self.interface.block_binding
        taken = [resource.binding for resource in self.interface.resources]
        #: The bounds checks need a block, so one is added to a shader that has none.
        self.block_binding = free_binding(taken) if own is None else own

    def _silence(self) -> None:
        self._printing = self.text.code
        self.text = replace(self.text, code=prints.removed(self._printing, self.text.language))

    def as_written(self) -> Written:
        """With its prints, for a debugger."""
        text, is_wgsl = self.text, self.text.language == "wgsl"
        return Written(
            wgsl=self._printing if is_wgsl else "",
            glsl="" if is_wgsl else self._printing,
            raw=True,
            vulkan="1.1" if is_wgsl else vulkan_version(text.extensions),
            places=places(text.locate, len(text.origins), text.path.parent),
        )

    @cached_property
    def wgsl(self) -> bytes:
        """What wgpu runs. It need not be within the subset that can be translated."""
        if self.text.language != "wgsl":
            fix = "use sl.Device('vulkan'), or adopt it with a spec that says `wgsl: true`"
            raise self._error(0, "GLSL runs on Vulkan only", fix)
        with self._locating():
            self._validate()
            return respell(contain(self.text.code, subset=False)).encode()

    @cached_property
    def spirv(self) -> bytes:
        with self._locating():
            if self.text.language == "glsl":
                return binaries.checked_spirv(self._unchecked_spirv)
            if shaderc.is_absent():
                fix = f"open sl.Device('wgpu'), which needs no compiler; or {shaderc.INSTALL}"
                raise WgslError("on Vulkan it needs shaderc, which was not found", fix)
            self._validate()
            translate(self.text.code)  # so that what it refuses is worded as it was written
            return shaderc.compile_glsl(translate(contain(self.text.code)).glsl)

    @cached_property
    def _unchecked_spirv(self) -> bytes:
        vulkan = vulkan_version(self.text.extensions)
        return binaries.compile_glsl(self.text.code + binaries.RAW_GLSL, vulkan, trusted=False)

    def validate(self) -> None:
        """GLSL was compiled when its interface was read."""
        if self.text.language == "wgsl":
            with self._locating():
                self._validate()

    def _validate(self) -> None:
        code = self.text.code
        with suppress(WgslError):  # naga words a mistake better
            code = respell(code)
        for error in naga.validate({"": code}).values():
            if code != self.text.code or not naga.is_own_gap(error):
                raise WgslError(error.message, line=error.line)

    @contextmanager
    def _locating(self) -> Iterator[None]:
        try:
            yield
        except WgslError as error:
            raise self._error(error.line, error.message, error.fix) from None
        except CompileError as error:
            line = error.line if self.text.language == "glsl" else 0
            raise self._error(line, error.message.removeprefix("'#error': ")) from None
        except Unsupported as error:
            raise Error(str(Problem(self.text.find(error.word), error.cause, error.fix))) from None
        except NoDriver:
            raise Error("wgpu finds no driver to validate WGSL: install naga-cli") from None
        except ToolMissing as missing:
            raise Error(str(missing)) from None

    def _error(self, line: int, cause: str, fix: str = "") -> Error:
        return Error(str(Problem(self.text.locate(line), cause, fix)))
