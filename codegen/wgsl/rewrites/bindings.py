"""Bindings as one dispatch has them: a single group, and `read` where nothing writes."""

from shaderloom.codegen.wgsl import syntax as s

from .parsed import Parsed, within
from .pointers import accesses

#: Binding B of set or group S becomes binding `S * SET_STRIDE + B` of the first.
SET_STRIDE = 100


def merge_groups(shader: Parsed) -> str:
    """Where two bindings could become one, the groups stay, and are refused."""
    editor = shader.editor
    if any((shader.number(node, "binding") or 0) >= SET_STRIDE for node in shader.variables):
        return shader.source
    for node in shader.variables:
        binding, group = shader.number(node, "binding"), shader.number(node, "group")
        if group and binding is not None:
            editor.replace(*node.attributes["group"][0].span, "0")
            editor.replace(*node.attributes["binding"][0].span, str(group * SET_STRIDE + binding))
    return editor.result()


def drop_doubles(shader: Parsed) -> str:
    """A variable that nothing uses may have the binding of one that is used."""
    reached = shader.reached(*shader.functions)
    slots = {
        node.name: (shader.number(node, "group"), shader.number(node, "binding"))
        for node in shader.variables
        if "binding" in node.attributes
    }
    taken = {slot for name, slot in slots.items() if name in reached}
    for name, slot in slots.items():
        if name not in reached and slot in taken:
            shader.editor.replace(*shader.declared[name].whole, "")
    return shader.editor.result()


def narrow_access(shader: Parsed) -> str:
    """WebGPU lets a buffer be bound twice only as `read`, which an atomic cannot be."""
    editor, (_, written) = shader.editor, accesses(shader)
    for node in shader.variables:
        if node.space == ["storage", "read_write"] and node.name not in written:
            parts = [node, *(shader.declared[name] for name in shader.reached(node))]
            names = (name for part in parts for name in within(part) if isinstance(name, s.Name))
            if all(name.text != "atomic" for name in names):
                editor.tokens[editor.next(node.span[0], "read_write")] = "read"
    return editor.result()
