"""Write docs/api.md, the Python API reference, from the signatures and docstrings in the source."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import shaderloom

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api.md"
HEAD = """\
<!-- Written by .ci/api_page.py from the docstrings: run `./nox -s generate`. -->

# Python API

These are all the public names, after `import shaderloom as sl`. The functions of `sl.ops` have
[a page of their own](ops.md). [Runtime](runtime.md) and [graphs](graphs.md) explain how the parts
work together.
"""
#: Users are given these, and never construct them.
_GIVEN = ("Error", "Symbol", "Tensor", "Value")
_WIDTH = 100


def signature(name: str, function: Callable[..., Any], hidden: Sequence[str] = ()) -> str:
    """The parameters as the source spells them, without `self` and the `hidden` keywords."""
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(node, ast.FunctionDef)
    args = node.args

    parameters = inspect.signature(function).parameters

    def spell(arg: ast.arg) -> str:
        default = parameters[arg.arg].default
        typed = f"{arg.arg}: {_type(arg.annotation)}"
        return typed if default is inspect.Parameter.empty else f"{typed} = {default!r}"

    parts = [spell(arg) for arg in args.args if arg.arg != "self"]
    keywords = [spell(arg) for arg in args.kwonlyargs if arg.arg not in hidden]
    if args.vararg or keywords:
        parts += [f"*{spell(args.vararg)}" if args.vararg else "*", *keywords]
    returns = _type(node.returns)
    result = "" if returns == "None" else f" -> {returns}"
    if len(line := f"{name}({', '.join(parts)}){result}") <= _WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])


def _type(annotation: ast.expr | None) -> str:
    return ast.unparse(annotation).strip("'") if annotation else "None"


def markdown(doc: str, hidden: Sequence[str] = ()) -> str:
    """A docstring, with the entries of its `Args:` and `Returns:` as lists."""

    def entry(found: re.Match[str]) -> str:
        return "" if found[1] in hidden else f"- `{found[1]}`: {' '.join(found[2].split())}\n"

    doc = re.sub(r"^ {4}(\w+): (.*\n(?: {8}.*\n)*)", entry, f"{doc}\n", flags=re.M)
    return doc.replace("Args:\n", "").replace("Returns:\n", "Returns:\n\n")


def describe(
    name: str, function: Callable[..., Any], doc: str | None = None, hidden: Sequence[str] = ()
) -> str:
    doc = doc or _doc(name, function)
    return f"```python\n{signature(name, function, hidden)}\n```\n\n{markdown(doc, hidden)}"


def _doc(name: str, thing: object) -> str:
    if doc := inspect.getdoc(thing):
        return doc
    raise ValueError(f"{name} is public, so it needs a docstring")


def _members(name: str, owner: type) -> Iterator[str]:
    public = {key: value for key, value in vars(owner).items() if not key.startswith("_")}
    properties = [
        f"- `{key}`: {' '.join(_doc(f'{name}.{key}', value).split())}\n"
        for key, value in public.items()
        if isinstance(value, property)
    ]
    if properties:
        yield f"Properties:\n\n{''.join(properties)}"
    if "__call__" in vars(owner):
        yield f"### Calling a {name}\n"
        yield describe(name.lower(), owner.__call__)
    for key, value in public.items():
        if inspect.isfunction(value):
            yield f"### {name}.{key}\n"
            yield describe(f"{name.lower()}.{key}", value)


def render() -> str:
    parts = [HEAD]
    for name in shaderloom.__all__:
        thing = getattr(shaderloom, name)
        if inspect.isclass(thing):
            doc = _doc(name, thing)
            head = markdown(doc) if name in _GIVEN else describe(f"sl.{name}", thing.__init__, doc)
            parts += [f"## {name}\n", head, *_members(name, thing)]
        elif inspect.isfunction(thing):
            parts += [f"## {name}\n", describe(f"sl.{name}", thing)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8", newline="\n")
