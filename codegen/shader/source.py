"""A step's shader before it is compiled: its source, and all that a dispatch must give it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shaderloom.codegen.errors import Place
from shaderloom.codegen.expressions import Expr
from shaderloom.codegen.files import MARK, shown
from shaderloom.codegen.spec.scopes import Scope
from shaderloom.codegen.spec.variants import Operand, Step

from .params import Param


@dataclass(frozen=True)
class Binding:
    index: int
    operand: Operand
    writable: bool


@dataclass(frozen=True)
class Source:
    """What the compilers need of a shader. A GLSL template's `wgsl` is only its frame."""

    name: str
    header: str
    wgsl: str
    foreign: tuple[str, str] | None  # the stub in `wgsl`, and the GLSL that replaces it
    extensions: tuple[str, ...]
    vulkan: str
    glsl: str | None = None  # a raw GLSL shader, which has no frame
    by_naga: bool = False  # its WGSL is to be made from its SPIR-V
    # What the spec gives a raw shader's constants, by name or id, and its workgroup's sides.
    # None is known only at a call.
    constants: Mapping[str, float | str | None] = field(default_factory=dict)
    sides: tuple[int | None, ...] = ()
    settled: frozenset[str] = frozenset()  # workgroup variables that need no zeroing in GLSL

    @property
    def is_wgsl(self) -> bool:
        return not self.foreign and self.glsl is None


@dataclass(frozen=True)
class Shader:
    source: Source
    step: Step
    scope: Scope
    bindings: tuple[Binding, ...]
    params: tuple[Param, ...]
    packing: str
    constants: tuple[Param, ...]
    workgroup: tuple[Expr, ...]
    flexible: bool
    grid: tuple[Expr, ...]
    requires: frozenset[str]
    body_line: int  # the lines of `source.wgsl` before the template's
    locate: Callable[[int], Place] = field(repr=False)  # takes a line of the template's text
    constant_ids: tuple[int, ...] = ()
    any_size: bool = False  # it is right whatever its workgroup's size
    raw: bool = False  # it has its own `main`: its params hold no grid, and no grid is folded
    params_binding: int = 0
    free_sides: str = ""  # those of a raw shader's workgroup that its constants set
    # Raw GLSL tells its bindings, params and constants only through its SPIR-V.
    finish: "Callable[[bytes], Shader] | None" = field(default=None, repr=False)


def header(template: Path, name: str) -> str:
    return f"// {MARK} from {shown(template.name)}. Do not edit.\n// {name}\n"


def vulkan_version(requires: Collection[str]) -> str:
    return "1.3" if any(name.startswith("cooperative_matrix") for name in requires) else "1.1"
