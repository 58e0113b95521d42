"""WGSL that appends records. Every line keeps its number."""

from collections.abc import Callable, Sequence

from shaderloom.codegen.wgsl import Editor, WgslError
from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl.bounds import Checker, Place
from shaderloom.codegen.wgsl.lexer import tokenize
from shaderloom.codegen.wgsl.module import Analysis
from shaderloom.codegen.wgsl.parser import parse

from .records import CAPACITY, HEAD_WORDS, MOST_VALUES, RECORD_WORDS, Site

_BITS = {"f32": "bitcast<u32>(f32({}))", "f16": "bitcast<u32>(f32({}))"}
_BITS |= {"u32": "u32({})", "i32": "u32(i32({}))", "bool": "u32({})"}
_IDS = {"workgroup_id": "vec3u", "local_invocation_index": "u32"}
_SUPPORT = """\
struct ShaderloomRecords {{ count: atomic<u32>, words: array<u32> }}
@group(0) @binding({binding}) var<storage, read_write> shaderloom_records: ShaderloomRecords;
var<private> shaderloom_thread: vec4u;
fn shaderloom_record(site: u32, line: u32, low: vec4u, high: vec4u) {{
  let slot = atomicAdd(&shaderloom_records.count, 1u);
  if slot < {capacity}u {{
    let at = {head}u + slot * {words}u;
    shaderloom_records.words[at] = site;
    shaderloom_records.words[at + 1u] = line;
    for (var i = 0u; i < 4u; i++) {{
      shaderloom_records.words[at + 2u + i] = shaderloom_thread[i];
      shaderloom_records.words[at + 6u + i] = low[i];
      shaderloom_records.words[at + 10u + i] = high[i];
    }}
  }}
}}"""


class Recorder:
    """The sites of one shader, whose buffer of records is at `binding`."""

    def __init__(self, binding: int) -> None:
        self.binding = binding
        self.sites: list[Site] = []

    def call(self, site: Site, values: Sequence[str]) -> str:
        """A statement that appends a record. `values` has an expression for each scalar."""
        if len(values) > MOST_VALUES:
            cause = f"a record holds {MOST_VALUES} values, not {len(values)}"
            raise WgslError(cause, "split it", site.line)
        self.sites.append(site)
        words = [_BITS[x].format(value) for x, value in zip(site.scalars, values, strict=True)]
        low, high = _vector(words[:4]), _vector(words[4:])
        return f"shaderloom_record({len(self.sites) - 1}u, {site.line}u, {low}, {high});"

    def finish(self, code: str) -> str:
        """Declare what the statements use, and have the entry point note its thread's ids."""
        editor = Editor(code)
        nodes = {n.name: n for n in parse(tokenize(code)) if isinstance(n, s.Declaration)}
        functions = (node for node in nodes.values() if isinstance(node, s.Function))
        entry = next(node for node in functions if "compute" in node.attributes)
        opener, ids = entry.span[0] + 1, []
        for built_in, type_ in _IDS.items():
            if not (name := _input(built_in, entry.parameters, nodes)):
                name = editor.unused(f"shaderloom_{built_in}")
                editor.tokens[opener] += f"@builtin({built_in}) {name}: {type_}, "
            ids.append(name)
        editor.tokens[editor.next(opener, "{")] += f" shaderloom_thread = vec4u({', '.join(ids)});"
        sizes = {"capacity": CAPACITY, "head": HEAD_WORDS - 1, "words": RECORD_WORDS}
        editor.declare(_SUPPORT.format(binding=self.binding, **sizes))
        return editor.result()


def _vector(words: Sequence[str]) -> str:
    return f"vec4u({', '.join([*words, *['0u'] * 4][:4])})"


def _input(built_in: str, fields: Sequence[s.Field], nodes: dict[str, s.Declaration]) -> str:
    """How the entry point already reads a built-in, which it may take only once."""
    for field in fields:
        type_: s.Node | None = field.type
        while isinstance(type_, s.Name | s.Alias):
            type_ = nodes.get(type_.text) if isinstance(type_, s.Name) else type_.type
        if any(
            isinstance(n, s.Name) and n.text == built_in
            for n in field.attributes.get("builtin", ())
        ):
            return field.name
        if isinstance(type_, s.Struct) and (inner := _input(built_in, type_.fields, nodes)):
            return f"{field.name}.{inner}"
    return ""


#: A thread keeps its first stray access, and records it as it ends. So a check stays small, and a
#: loop that strays cannot fill the buffer.
_STRAYS = """\
var<private> shaderloom_line: u32;
var<private> shaderloom_stray_place: vec2u;
var<private> shaderloom_stray_at: vec4u;
fn shaderloom_stray(site: u32, at: vec4u) {
  if shaderloom_stray_place.x == 0u {
    shaderloom_stray_place = vec2u(site + 1u, shaderloom_line);
    shaderloom_stray_at = at;
  }
}
fn shaderloom_report() {
  let place = shaderloom_stray_place;
  if place.x != 0u {
    shaderloom_record(place.x - 1u, place.y, shaderloom_stray_at, vec4u());
  }
}"""


def with_bounds(
    code: str,
    recorder: Recorder,
    *,
    subset: bool = True,
    own: Callable[[int], bool] = lambda line: True,
) -> str:
    """As `contain`, with a record of each thread's first stray access. The result is finished.

    An access on a line that is not the author's `own` is put down to the line that called there.
    """
    code = recorder.finish(code)
    return _Reporter(Analysis(code, subset=subset, record=True), Editor(code), recorder, own).run()


class _Reporter(Checker):
    exempt = "shaderloom_records", "shaderloom_record"

    def __init__(
        self, analysis: Analysis, editor: Editor, recorder: Recorder, own: Callable[[int], bool]
    ) -> None:
        super().__init__(analysis, editor)
        self.sites, self.own = recorder.sites, own
        self.line = 0  # of the expression that was last checked
        editor.declare(_STRAYS)
        start, end = analysis.entry.span
        for at in range(start, end):
            if at == end - 1 or editor.original[at] == "return":
                editor.tokens[at] = f"shaderloom_report(); {editor.tokens[at]}"

    def stray(self, label: str, indices: Sequence[str]) -> str:
        if (site := Site("bounds", 0, label, ("u32",) * len(indices[:4]))) not in self.sites:
            self.sites.append(site)
        return f" else {{ shaderloom_stray({self.sites.index(site)}u, {_vector(indices)}); }}"

    def invoke(self, function: str, arguments: Sequence[str], last: str) -> str:
        noted = [self.noting(argument, last) for argument in arguments[-1:]]
        return super().invoke(function, [*arguments[:-1], *noted], last)

    def clamped(self, index: str, count: str) -> str:
        stray = self.stray("indexes an array", ["index"])
        body = f"if index < count {{ return index; }}{stray}", "return count - 1u;"
        function = self.function("index", "(index: u32, count: u32) -> u32", *body)
        return self.invoke(function, [index, count], "u32")

    def noting(self, argument: str, type_: str) -> str:
        """The last argument of a call, which notes the line just before the call is made."""
        if not self.own(self.line):
            return argument
        head = f"(line: u32, value: {type_}) -> {type_}"
        function = self.function("line", head, "shaderloom_line = line;", "return value;")
        return f"{function}({self.line}u, {argument})"

    def visit(self, node: s.Node) -> Place | None:
        place = super().visit(node)
        self.line = node.line
        if isinstance(node, s.Call) and node.arguments:
            callee = self.module.functions.get(node.callee.text)
            if callee and not self.own(callee.line):
                type_, span = (
                    self.module.signatures[callee.name].parameters[-1],
                    node.arguments[-1].span,
                )
                if type_.plain:
                    self.editor.replace(*span, self.noting(self.editor.text(*span), type_.name))
        return place
