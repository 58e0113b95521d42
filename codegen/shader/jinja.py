"""Jinja, sandboxed and bounded, with a way back from each rendered line to the author's."""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.environment import TemplateModule
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.parser import Parser
from jinja2.runtime import Context

from shaderloom.codegen.errors import BuildError, Place, Problem, fail, suggest
from shaderloom.codegen.files import note_read
from shaderloom.codegen.spec import documents
from shaderloom.codegen.spec.documents import read_text

from .sandbox import FILTERS, Sandbox
from .sections import functions_in

MAX_OUTPUT = 2 << 20
#: Where a context holds the op's enums, under a key that no template can spell.
ENUMS = "<enums>"
#: Likewise, what the functions `program` and `activation_formula` give.
FORMULAS = "<formulas>"
# Built-in files that users' templates also know by another path.
_ALIASES = {
    "shaderloom/macros/epilogue.wgsl.j2": "shaderloom/common/epilogue.wgsl.j2",
    "shaderloom/macros/epilogue.glsl.j2": "shaderloom/common/epilogue.glsl.j2",
}

_MARK = re.compile("\0([^\0]*)\0([0-9]+)\0")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MOST_INDENTS = 20
_JINJA_FIX = "{{ }} holds a value and {% %} a statement; close each `for`, `if` and `macro`"


class Record:
    """A mapping as a template sees it, so that `tile.items` is the author's value."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        vars(self).update({key: wrap(value) for key, value in members.items()})

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __contains__(self, key: str) -> bool:
        return key in vars(self)

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __str__(self) -> str:
        raise TypeError(f"a mapping cannot be printed; name one of {', '.join(self)}")

    __repr__ = __str__


def wrap(value: Any) -> Any:
    if isinstance(value, dict):
        return Record(value)
    return [wrap(item) for item in value] if isinstance(value, list) else value


class _Undefined(jinja2.StrictUndefined):
    @property
    def _undefined_message(self) -> str:
        if isinstance(owner := self._undefined_obj, Record):
            name = str(self._undefined_name)
            return f"the mapping has no `{name}`; {suggest(name, owner)}"
        if isinstance(owner, TemplateModule):
            name, macros = str(self._undefined_name), [k for k in vars(owner) if k[0] != "_"]
            return f"the imported file has no `{name}`; {suggest(name, macros)}"
        return super()._undefined_message


class _LineMarks(Extension):
    """End each line of a template's text with its file and number."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type == "data":
                *lines, rest = token.value.split("\n")
                numbered = enumerate(lines, token.lineno)
                text = "".join(f"{line}\0{stream.filename}\0{n}\0\n" for n, line in numbered)
                token = Token(token.lineno, "data", text + rest)
            yield token


class _Assertions(Extension):
    """`{% assert CONDITION, MESSAGE %}` stops the build where the condition is false."""

    tags = {"assert"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        condition = parser.parse_expression()
        message = parser.parse_expression() if parser.stream.skip_if("comma") else nodes.Const("")
        # No template can spell this filter's name.
        refusal = nodes.ExprStmt(nodes.Filter(message, "<refuse>", [], [], None, None))
        return nodes.If(nodes.Not(condition), [refusal], [], []).set_lineno(line)


@jinja2.pass_context  # so that Jinja does not call it while it compiles the template
def _refuse(context: object, message: object) -> NoReturn:
    cause = f"assertion failed: {message!s:.500}" if message else "assertion failed"
    raise fail(None, cause, "change the variant's axes, or drop it with `exclude`")


class _Environment(Sandbox):
    def __init__(self, root: Path, builtin: Path | None, *, marked: bool) -> None:
        extensions: list[str | type[Extension]] = ["jinja2.ext.loopcontrols", _Assertions]
        if marked:
            extensions.append(_LineMarks)
        super().__init__(
            loader=jinja2.FunctionLoader(self._load),
            undefined=_Undefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
            extensions=extensions,
        )
        self.filters["<refuse>"] = _refuse
        self.globals |= {"load_yaml": self._load_yaml, "enum_values": self._enum_values}
        self.globals["functions_in"] = lambda text: wrap(functions_in(_MARK.sub("", str(text))))
        self.enums, self.formulas = Record({}), Record({})
        self.globals["has_enum"] = lambda attr: attr in self.enums
        self.globals["program"] = lambda: self.formulas["program"]
        self.globals["activation_formula"] = lambda *names: self.formulas["activation"](*names)
        self.named: set[str] = set()  # the files that specs name, which were found from there
        self.root, self.builtin = root, builtin
        self.found: dict[tuple[str, str], str] = {}

    @staticmethod
    def _load(name: str) -> tuple[str, str, Callable[[], bool]]:
        return read_text(Path(name)).rstrip("\n") + "\n", name, lambda: True

    def join_path(self, template: str, parent: str) -> str:
        """Look beside the file that asks, then at the top of its library."""
        if template in self.named:
            return template
        if (template, parent) not in self.found:
            name = _ALIASES.get(template, template)
            path = documents.find(name, Path(parent), self.root, self.builtin, "template", "*.j2")
            self.found[template, parent] = str(path)
        return self.found[template, parent]

    @jinja2.pass_context
    def _load_yaml(self, context: Context, name: str) -> Any:
        """The data in a YAML file, which is found as a template is."""
        problems: list[Problem] = []
        found = documents.load(Path(self.join_path(name, str(context.name))), problems)
        if problems:
            raise BuildError(*problems)
        return wrap(found[0].data) if found else None

    def _enum_values(self, attr: str) -> Record:
        """The words of one of the op's enums, each with its `vars`."""
        if attr not in self.enums:
            raise fail(None, f"the op has no enum attr `{attr}`", suggest(attr, self.enums))
        words: Record = self.enums[attr]
        return words

    def reachable(self, path: Path) -> set[str]:
        """A template and all that it is known to import or include. Jinja reads each just once."""
        found = {str(path)}
        while more := {file for (_, by), file in self.found.items() if by in found} - found:
            found |= more
        return found


class Renderer:
    """Renders the templates of one spec folder."""

    def __init__(self, root: Path, builtin: Path | None) -> None:
        self.builtin = builtin
        self._plain = _Environment(root, builtin, marked=False)
        self._marked = _Environment(root, builtin, marked=True)
        self._located: tuple[Path, Mapping[str, Any], list[Place]] | None = None

    def find(self, template: str, place: Place) -> Path:
        try:
            found = self._plain.join_path(template, str(place.path))
        except BuildError as error:
            raise fail(place, error.problems[0].cause, error.problems[0].fix) from None
        self._plain.named.add(found)
        self._marked.named.add(found)
        return Path(found)

    def render(self, path: Path, context: Mapping[str, Any]) -> str:
        text = _run(self._plain, path, context)
        note_read(*self._plain.reachable(path))
        if isinstance(product := context.get("product"), str) and product in self._plain.named:
            note_read(*self._plain.reachable(Path(product)))
        if not text.isascii() and (broken := _SURROGATE.search(text)):
            raise fail(Place(path), f"the shader holds {broken[0]!a}, which is not a character")
        return "".join(f"{line}\n" for _, line in _tidy(text))

    def locate(self, path: Path, context: Mapping[str, Any], line: int) -> Place:
        """Where a line of `render`'s text was written. It renders again, unless it just did."""
        known = self._located
        if known is None or known[0] != path or known[1] is not context:
            known = self._located = path, context, self._places(path, context)
        return known[2][line - 1] if 0 < line <= len(known[2]) else Place(path)

    def _places(self, path: Path, context: Mapping[str, Any]) -> list[Place]:
        try:
            marked = _run(self._marked, path, context)
        except BuildError:
            return []
        lines = marked.split("\n")
        marks = (_MARK.search(lines[number]) for number, _ in _tidy(_MARK.sub("", marked)))
        return [Place(Path(mark[1]), int(mark[2])) if mark else Place(path) for mark in marks]


def _run(environment: _Environment, path: Path, context: Mapping[str, Any]) -> str:
    environment.refill()
    environment.enums = context.get(ENUMS, Record({}))
    environment.formulas = context.get(FORMULAS, Record({}))
    pieces, size = [], 0
    try:
        for piece in environment.get_template(str(path)).generate(context):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_OUTPUT:
                raise fail(Place(path), f"the shader is over the limit of {MAX_OUTPUT} characters")
    except jinja2.TemplateSyntaxError as error:
        raise _misspelt(error, Path(error.filename or path)) from None
    except Exception as error:  # a template can raise whatever Python's operators do
        raise _located(error, path, context) from None
    return "".join(pieces)


def _misspelt(error: jinja2.TemplateSyntaxError, path: Path) -> BuildError:
    message = error.message or ""
    if left := re.search(r"end of template.*needs to be closed is '(\w+)'", message):
        # Jinja names the end of the file. The last such block that no end matches is more use.
        tag, opened = left[1], list[int]()
        for number, line in enumerate(read_text(path).split("\n"), 1):
            for end in re.findall(rf"\{{%[-+]?\s*(end)?{tag}\b", line):
                opened = opened[:-1] if end else [*opened, number]
        place = Place(path, opened[-1] if opened else error.lineno)
        return fail(place, f"Jinja: a `{tag}` is never closed", f"add {{% end{tag} %}}")
    fix = _JINJA_FIX
    if unknown := re.match(r"No filter named '(\w+)'", message):
        fix = suggest(unknown[1], FILTERS)
    return fail(Place(path, error.lineno), f"Jinja: {message}", fix)


def _located(error: Exception, path: Path, context: Mapping[str, Any]) -> BuildError:
    place = Place(path)
    for frame in traceback.extract_tb(error.__traceback__):
        if not frame.filename.endswith(".py") and frame.lineno:
            place = Place(Path(frame.filename), frame.lineno)
    if isinstance(error, BuildError):
        problem = error.problems[0]
        return fail(problem.place or place, problem.cause, problem.fix)
    if isinstance(error, RecursionError | SyntaxError):  # the latter from Jinja's own output
        return fail(place, "blocks, macros or includes nest past Python's limit")
    if unknown := re.fullmatch(r"'(\w+)' is undefined", str(error)):
        known = filter(str.isidentifier, context)
        fix = f"{suggest(unknown[1], known)} (dimensions and attrs are read as params.NAME)"
        if unknown[1] in context:
            cause = f"an imported file does not see `{unknown[1]}`"
            return fail(place, cause, "pass it to the macro, or end the import with `with context`")
        return fail(place, f"`{unknown[1]}` is not known at build time", fix)
    cause, _, fix = str(error).partition("; ")
    return fail(place, f"Jinja: {cause}", fix)


def _tidy(text: str) -> Iterator[tuple[int, str]]:
    """Indent by nesting and drop spare blank lines. Each line comes with its old index."""
    depth, previous, gap = 0, "{", False
    for number, raw in enumerate(text.split("\n")):
        if not (line := raw.strip()):
            gap = previous[-1] != "{"
            continue
        if gap and line[0] != "}":
            yield number, ""
        code = line.partition("//")[0].rstrip()
        closing = code[:1] in ("}", ")", "]") and bool(code)
        continued = previous[-1] not in ";{}(,[:" and previous[0] not in "@#" and not closing
        indents = min(max(depth - 1 if closing else depth, 0), _MOST_INDENTS)
        yield number, "  " * (indents + 1 if continued else indents) + line
        depth += sum(map(code.count, "{([")) - sum(map(code.count, "})]"))
        previous, gap = code or ";", False
