"""One entry point out of several, with only the bindings that it uses."""

from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl.errors import WgslError

from .parsed import Parsed

_STAGES = {"compute", "vertex", "fragment"}


def select(shader: Parsed, name: str | None) -> str:
    """With no `name`, that is the only compute entry point, or else the one called `main`."""
    entries = {node.name: node for node in shader.functions if "compute" in node.attributes}
    listed = ", ".join(f"`{entry}`" for entry in entries)
    if name is not None and name not in entries:
        raise WgslError(f"there is no entry point `{name}`", f"choose one of {listed}")
    if sum(not _STAGES.isdisjoint(node.attributes) for node in shader.functions) < 2:
        return shader.source
    name = name or (next(iter(entries)) if len(entries) == 1 else "main")
    if name not in entries:
        line = max((node.line for node in entries.values()), default=0)
        cause = f"the shader has {len(entries)} entry points"
        raise WgslError(cause, f"choose one of {listed} with `entry`", line)
    overrides = [node for node in shader.variables if node.keyword == "override"]
    assertions = [node for node in shader.nodes if isinstance(node, s.Assert)]
    kept = shader.reached(entries[name], *overrides, *assertions)
    kept |= {name, *(node.name for node in overrides)}
    for node in shader.declared.values():
        if node.name not in kept:
            shader.editor.replace(*node.whole, "")
    return shader.editor.result()
