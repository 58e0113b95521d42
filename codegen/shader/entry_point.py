"""The entry point around a template's `element` or `run`."""

import re
from dataclasses import dataclass

from shaderloom.codegen.errors import suggest
from shaderloom.codegen.spec.variants import Operand

from .walks import walk

#: What `run` may ask for: its type, and the built-in that gives it.
_ARGUMENTS = {
    "group": ("vec3u", None),
    "local": ("vec3u", "local_invocation_id"),
    "global": ("vec3u", None),
    "local_index": ("u32", "local_invocation_index"),
    "subgroup_size": ("u32", "subgroup_size"),
    "subgroup_id": ("u32", "subgroup_id"),
    "lane": ("u32", "subgroup_invocation_id"),
}
_HEADS = {
    "wgsl": re.compile(r"\bfn\s+(element|run)\s*\(([^)]*)\)"),
    "glsl": re.compile(r"\b(?:void|float|int|uint|bool)\s+(element|run)\s*\(([^)]*)\)"),
}
_UNFOLD = """\
  var group = id;
  if params.grid.w != 0u {
    // A grid past 65,535 comes folded into rows of `grid.w` workgroups.
    let flat = id.y * params.grid.w + id.x;
    let row = flat / params.grid.x;
    group = vec3u(flat % params.grid.x, row % params.grid.y, row / params.grid.y);
    if group.z >= params.grid.z {
      return;
    }
  }
"""


class FormError(Exception):
    def __init__(self, offset: int | None, cause: str, fix: str) -> None:
        self.offset, self.cause, self.fix = offset, cause, fix


@dataclass(frozen=True)
class Form:
    """A template's function. `element` has the one argument `i` or `at`, told apart by type."""

    function: str
    arguments: tuple[str, ...]

    def stub(self, target: Operand | None) -> str:
        """Its place in the WGSL that becomes the frame of a GLSL template."""
        if target is None:
            listed = ", ".join(f"{name}: {_ARGUMENTS[name][0]}" for name in self.arguments)
            return f"fn run({listed}) {{}}\n"
        kind = target.element.computed
        argument = "at: vec4u" if self.arguments == ("at",) else "i: u32"
        return f"fn element({argument}) -> {kind} {{ return {kind}(); }}\n"


def find_form(code: str, language: str) -> Form:
    heads = list(_HEADS[language].finditer(code))
    if len({head[1] for head in heads}) != 1:
        fix = "define `element(i)` for one output value, or `run(group, local)` for a workgroup"
        raise FormError(None, "a template defines either `element` or `run`", fix)
    head = heads[0]
    parts = [part for part in map(str.strip, head[2].split(",")) if part]
    if head[1] == "element":
        if len(parts) != 1:
            fix = "take `i: u32`, a row-major index, or `at: vec4u`, its (n, c, h, w)"
            raise FormError(head.start(), "`element` has one parameter", fix)
        return Form("element", ("at" if "vec4" in parts[0] else "i",))
    names = [p.partition(":")[0].strip() if language == "wgsl" else p.split()[-1] for p in parts]
    for name in names:
        if name not in _ARGUMENTS:
            cause = f"`run` cannot take `{name}`: its parameters bind by name"
            raise FormError(head.start(), cause, suggest(name, _ARGUMENTS))
    for name, part in zip(names, parts, strict=True):
        kind, scalar = _ARGUMENTS[name][0], re.search(r"\b([iuf]32|u?int|float)\b(?!\s*>)", part)
        if scalar and kind == "vec3u":
            right = f"{name}: vec3u" if language == "wgsl" else f"uvec3 {name}"
            cause = f"`{name}` is a vector, not {scalar[1]}"
            raise FormError(head.start(), cause, f"take `{right}`, and read `{name}.x`")
    return Form("run", tuple(names))


def threads(sizes: list[str]) -> str:
    return " * ".join(size for size in sizes if size != "1") or "1"


def main(form: Form, target: Operand | None, sizes: list[str], first: tuple[str, ...]) -> str:
    """The entry point. An `element` function fills `target`, and the lines `first` run before."""
    if target is None:
        wanted = {*form.arguments, *(["local"] if "global" in form.arguments else [])}
        body = [f"let global = group * vec3u({', '.join(sizes)}) + local;"] * ("global" in wanted)
        body.append(f"run({', '.join(form.arguments)});")
    else:
        wanted = {"local_index"}
        body = [f"let position = group.x * {threads(sizes)} + local_index;"]
        body += walk(target, by_index=form.arguments == ("i",))
    wanted |= {"local_index"} if first else set()
    inputs = ["@builtin(workgroup_id) id: vec3u"] + [
        f"@builtin({builtin}) {name}: {kind}"
        for name, (kind, builtin) in _ARGUMENTS.items()
        if builtin and name in wanted
    ]
    listed = "".join(f"  {item},\n" for item in inputs)
    lines = "".join(f"  {line}\n" for line in (*first, *body)).replace(
        "$", target.name if target else ""
    )
    attributes = f"@compute @workgroup_size({', '.join(sizes)})"
    return f"{attributes}\nfn main(\n{listed}) {{\n{_UNFOLD}{lines}}}\n"
