"""The entry point around a template's `element` or `run`."""

from dataclasses import dataclass
from itertools import groupby

from shaderloom.codegen.errors import fail, suggest
from shaderloom.codegen.spec.operands import Operand

from .template_text import TemplateText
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
_SCALARS = ("i32", "u32", "f32", "int", "uint", "float")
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


@dataclass(frozen=True)
class Form:
    """A template's function. `element` has the one argument `i` or `at`, told apart by type."""

    function: str
    arguments: tuple[str, ...]

    def stub(self, target: Operand | None) -> str:
        """What stands for a GLSL template in the WGSL that is translated to go around it."""
        if target is None:
            listed = ", ".join(f"{name}: {_ARGUMENTS[name][0]}" for name in self.arguments)
            return f"fn run({listed}) {{}}\n"
        kind = target.element.computed
        argument = "at: vec4u" if self.arguments == ("at",) else "i: u32"
        return f"fn element({argument}) -> {kind} {{ return {kind}(); }}\n"


def find_form(text: TemplateText) -> Form:
    editor = text.editor
    declared = (
        (at + 1 for at in editor.find("fn")) if text.language == "wgsl" else text.glsl_functions()
    )
    heads = [
        at for at in declared if editor.at(at) in ("element", "run") and editor.at(at + 1) == "("
    ]
    if len({editor.at(at) for at in heads}) != 1:
        fix = "define `element(i)` for one output value, or `run(group, local)` for a workgroup"
        raise fail(text.place(None), "a template defines either `element` or `run`", fix)
    head = heads[0]
    listed = editor.original[head + 2 : editor.next(head, ")")]
    parts = [list(part) for is_comma, part in groupby(listed, ",".__eq__) if not is_comma]
    if editor.at(head) == "element":
        if len(parts) != 1:
            fix = "take `i: u32`, a row-major index, or `at: vec4u`, its (n, c, h, w)"
            raise fail(text.place(head), "`element` has one parameter", fix)
        by_coordinates = any("vec4" in token for token in parts[0])
        return Form("element", ("at" if by_coordinates else "i",))
    names = []
    for part in parts:
        name, kind = (
            (part[0], part[-1]) if text.language == "wgsl" else (part[-1], part[len(part) - 2])
        )
        if name not in _ARGUMENTS:
            cause = f"`run` cannot take `{name}`: its parameters bind by name"
            raise fail(text.place(head), cause, suggest(name, _ARGUMENTS))
        if kind in _SCALARS and _ARGUMENTS[name][0] == "vec3u":
            right = f"{name}: vec3u" if text.language == "wgsl" else f"uvec3 {name}"
            cause = f"`{name}` is a vector, not {kind}"
            raise fail(text.place(head), cause, f"take `{right}`, and read `{name}.x`")
        names.append(name)
    return Form("run", tuple(names))


def threads(sizes: list[str]) -> str:
    return " * ".join(size for size in sizes if size != "1") or "1"


def main(form: Form, target: Operand | None, sizes: list[str]) -> str:
    """The entry point. An `element` function fills `target`."""
    if target is None:
        wanted = {*form.arguments, *(["local"] if "global" in form.arguments else [])}
        body = []
        if "global" in wanted:
            body.append(f"let global = group * vec3u({', '.join(sizes)}) + local;")
        body.append(f"run({', '.join(form.arguments)});")
    else:
        wanted = {"local_index"}
        body = [f"let position = group.x * {threads(sizes)} + local_index;"]
        body += walk(target, by_index=form.arguments == ("i",))
    inputs = ["@builtin(workgroup_id) id: vec3u"] + [
        f"@builtin({builtin}) {name}: {kind}"
        for name, (kind, builtin) in _ARGUMENTS.items()
        if builtin and name in wanted
    ]
    listed = "".join(f"  {item},\n" for item in inputs)
    lines = "".join(f"  {line}\n" for line in body).replace("$", target.name if target else "")
    attributes = f"@compute @workgroup_size({', '.join(sizes)})"
    return f"{attributes}\nfn main(\n{listed}) {{\n{_UNFOLD}{lines}}}\n"
