"""A step's shader before it is compiled: its source, and all that a dispatch must give it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shaderloom.codegen.errors import Place
from shaderloom.codegen.expressions import Expr
from shaderloom.codegen.files import MARK, shown
from shaderloom.codegen.spec.operands import Operand
from shaderloom.codegen.spec.scopes import Scope
from shaderloom.codegen.spec.variants import VariantStep

from .params import Param


@dataclass(frozen=True)
class Binding:
    index: int
    operand: Operand
    writable: bool
    width: int = 1  # the elements in one item of a template's buffer


@dataclass(frozen=True, kw_only=True)
class Source:
    """What the compilers need of a shader. A GLSL template's `wgsl` is what goes around it."""

    name: str
    header: str
    wgsl: str
    vulkan: str
    foreign: tuple[str, str] | None = None  # the stub in `wgsl`, and the GLSL that replaces it
    extensions: tuple[str, ...] = ()
    glsl: str | None = None  # a raw GLSL shader, whose `wgsl` is empty
    by_naga: bool = False  # its WGSL is to be made from its SPIR-V
    integer_dot: bool = False  # its packed dots may use the device's own instruction
    trusted: bool = True  # it is built in
    checked: bool = False  # its accesses are to get bounds checks
    # What the spec gives a raw shader's constants, by name or id, and its workgroup's sides.
    # None is known only at a call.
    constants: Mapping[str, float | str | None] = field(default_factory=dict)
    sides: tuple[int | None, ...] = ()
    uninitialized: frozenset[str] = frozenset()  # workgroup variables that need no zeroing
    printing: "Source | None" = None  # the same with its calls of `debug_print`, if it has any

    @property
    def is_wgsl(self) -> bool:
        return not self.foreign and self.glsl is None


@dataclass(frozen=True, kw_only=True)
class Shader:
    source: Source
    step: VariantStep
    scope: Scope
    locate: Callable[[int], Place] = field(repr=False)  # takes a line of the template's text
    body_line: int = 0  # the lines of `source.wgsl` before the template's
    bindings: tuple[Binding, ...] = ()
    params: tuple[Param, ...] = ()
    packing: str = "<"
    workgroup: tuple[Expr, ...] = ()
    flexible: bool = False
    grid: tuple[Expr, ...] = ()
    requires: frozenset[str] = frozenset()
    constants: tuple[Param, ...] = ()
    constant_ids: tuple[int, ...] = ()
    later: tuple[int, ...] = ()  # the ids of those for which 0 means: read the param
    any_size: bool = False  # it is right whatever its workgroup's size
    raw: bool = False  # it has its own `main`: its params hold no grid, and no grid is folded
    params_binding: int = 0
    free_sides: str = ""  # those of a raw shader's workgroup that its constants set
    # Raw GLSL tells its bindings, params and constants only through its SPIR-V.
    finish: "Callable[[bytes], Shader] | None" = field(default=None, repr=False)


def header(template: Path, name: str) -> str:
    return f"// {MARK} from {shown(template.name)}. Do not edit.\n// {name}\n"


def vulkan_version(requires: Collection[str]) -> str:
    """The least that serves these features, or these extensions of GLSL."""
    return "1.3" if any("cooperative_matrix" in name for name in requires) else "1.1"
