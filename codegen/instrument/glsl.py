"""GLSL that appends records, and its SPIR-V with a record of each thread's first stray access."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from shaderloom.codegen.spirv.bounds import Checker
from shaderloom.codegen.spirv.grammar import WRITES, Decoration, Opcode, StorageClass
from shaderloom.codegen.spirv.module import Module
from shaderloom.codegen.wgsl import Editor

from .printing import ENDS_VALUE, TAGS
from .records import CAPACITY, HEAD_WORDS, MOST_VALUES, RECORD_WORDS, Site

_SCALARS = {
    "uint": ("u", "u32", "{}"),
    "int": ("i", "i32", "uint({})"),
    "float": ("", "f32", "floatBitsToUint({})"),
    "bool": ("b", "bool", "uint({})"),
}
_RECORDER = f"""\
layout(std430, set = 0, binding = BINDING) buffer ShaderloomRecords {{
  uint shaderloom_count;
  uint shaderloom_words[];
}};
uvec4 shaderloom_stray = uvec4(0u);  // its site plus 1, its line, its index, and the line now
uvec4 shaderloom_low = uvec4(0u), shaderloom_high = uvec4(0u);
uint shaderloom_tag = 0u, shaderloom_held = 0u;
void shaderloom_record(uint site, uint line, uvec4 low, uvec4 high) {{
  uint slot = atomicAdd(shaderloom_count, 1u);
  if (slot >= {CAPACITY}u) return;
  uint at = {HEAD_WORDS - 1}u + slot * {RECORD_WORDS}u;
  uvec4 thread = uvec4(gl_WorkGroupID, gl_LocalInvocationIndex);
  shaderloom_words[at] = site;
  shaderloom_words[at + 1u] = line;
  for (uint i = 0u; i < 4u; i++) {{
    shaderloom_words[at + 2u + i] = thread[i];
    shaderloom_words[at + 6u + i] = low[i];
    shaderloom_words[at + 10u + i] = high[i];
  }}
}}
bool shaderloom_flush(uint site) {{
  shaderloom_record(site, shaderloom_tag, shaderloom_low, shaderloom_high);
  shaderloom_tag = shaderloom_held = 0u;
  return true;
}}
bool shaderloom_word(uint site, uint tag, uint word) {{
  if (shaderloom_held < 4u) shaderloom_low[shaderloom_held] = word;
  else shaderloom_high[shaderloom_held - 4u] = word;
  shaderloom_tag |= tag << 4u * shaderloom_held++;
  return shaderloom_held == {MOST_VALUES}u && shaderloom_flush(site);
}}
"""
_ENTRY = """
#undef main
void main() {
  shaderloom_main();
  uvec4 stray = shaderloom_stray;
  if (stray.x != 0u) shaderloom_record(stray.x - 1u, stray.y, stray.zzzz, uvec4(0u));
}
"""
_SITE, _LINE, _INDEX, _NOW = range(4)


def _overloads() -> str:
    texts = []
    for scalar, (prefix, name, bits) in _SCALARS.items():
        for count in (1, 2, 3, 4):
            lanes = [f"v.{lane}" for lane in "xyzw"[:count]]
            tags = [TAGS[name] | ENDS_VALUE * (lane == lanes[-1]) for lane in lanes]
            pairs = zip(tags, map(bits.format, lanes), strict=True)
            body = " ".join(f"shaderloom_word(site, {tag}u, {word});" for tag, word in pairs)
            type_ = f"{prefix}vec{count}" if count > 1 else scalar
            texts.append(f"bool shaderloom_value(uint site, {type_} v) {{ {body} return true; }}\n")
    return "".join(texts)


SUPPORT = _RECORDER + _overloads()


def with_recorder(code: str, binding: int) -> str:
    """Every line keeps its number, as the compiler counts them."""
    editor = Editor(code, "glsl")
    line = editor.lines[next(editor.find("#", "version"))]
    lines = code.split("\n")
    support = SUPPORT.replace("BINDING", str(binding))
    added = f"{support}#define main shaderloom_main\n#line {line + 1}"
    return "\n".join([*lines[:line], added, *lines[line:]]) + _ENTRY


def with_bounds(
    code: bytes, block_bytes: int, binding: int, sites: list[Site], own: Callable[[int], bool]
) -> bytes:
    """As `spirv.bounds.contain`, for what `with_recorder` made, compiled with its lines.

    An access on a line that is not the author's `own` is put down to the line that called there.
    """
    return _Reporter(Module(code), block_bytes, binding, sites, own).run()


class _Reporter(Checker):
    def __init__(
        self,
        module: Module,
        block_bytes: int,
        binding: int,
        sites: list[Site],
        own: Callable[[int], bool],
    ) -> None:
        self.binding, self.sites, self.own = binding, sites, own
        super().__init__(module, block_bytes)
        numbers = {v: self.decorations[v].get(Decoration.BINDING, 0) for v in self.slots}
        ordered = sorted(set(numbers.values()) - {binding})
        self.slots = {v: ordered.index(n) for v, n in numbers.items() if n != binding}
        self.pointers = {v: pointer for v, pointer in self.pointers.items() if v in self.slots}
        private = (variable for variable, _, _ in module.variables(StorageClass.PRIVATE))
        self.stray = next(v for v in private if module.names[v] == "shaderloom_stray")
        self.line, self.exempt = 0, False
        self.access_now: tuple[str, int] | None = None  # what `branch` guards, and where it lands

    def add_bounds(self, bindings: list[int], offset: int) -> tuple[int, int]:
        return super().add_bounds([n for n in bindings if n != self.binding], offset)

    def copy(self, op: int, args: tuple[int, ...]) -> None:
        if op == Opcode.LINE:
            self.line = args[1]
        elif op == Opcode.FUNCTION:
            name = self.module.names[args[1]].partition("(")[0]
            self.exempt = name.startswith("shaderloom_") and name != "shaderloom_main"
        elif op == Opcode.CALL and not self.exempt:
            self.note_line()
        self.access_now = None
        if self.exempt:
            self.code.append((op, args))
        else:
            super().copy(op, args)

    def access(self, op: int, args: tuple[int, ...]) -> None:
        verb = "writes" if op in WRITES else "reads"
        if pointer := self.pointers.get(args[WRITES.get(op, 2)]):
            self.access_now = f"{verb} `{self.name_of(pointer.variable)}`, at byte", pointer.offset
        super().access(op, args)

    def texel(self, op: int, args: tuple[int, ...]) -> None:
        verb, image = ("writes", args[0]) if op == Opcode.IMAGE_WRITE else ("reads", args[2])
        self.access_now = f"{verb} `{self.name_of(self.images[image])}`", 0
        super().texel(op, args)

    def branch(self, tests: Sequence[int], op: int, args: tuple[int, ...], **more: Any) -> None:
        if tests:
            self.note(tests, *(self.access_now or ("reaches an array", 0)))
        super().branch(tests, op, args, **more)

    def chain(self, kind: int, result: int, base: int, *indices: int) -> None:
        held = self.pointee(base)
        for index in () if base in self.pointers else indices:
            op, args = self.types[held]
            if op not in (Opcode.STRUCT, Opcode.RUNTIME_ARRAY) and index not in self.literals:
                at = self.unsigned(index)
                self.note([self.less(at, self.count(held))], "indexes an array", at)
            held = args[self.module.values[index] if op == Opcode.STRUCT else 0]
        super().chain(kind, result, base, *indices)

    def name_of(self, variable: int) -> str:
        """A block with no name of its own goes by that of its last member."""
        names, kind = self.module.names, self.pointee(variable)
        return names[variable] or names[kind, len(self.types[kind][1]) - 1]

    def word(self, lane: int) -> int:
        pointer = self.type(Opcode.POINTER, StorageClass.PRIVATE, self.uint)
        return self.emit(Opcode.ACCESS_CHAIN, pointer, self.stray, self.number(lane))

    def note_line(self) -> None:
        if self.own(self.line):
            self.code.append((Opcode.STORE, (self.word(_NOW), self.number(self.line))))

    def note(self, tests: Sequence[int], label: str, index: int) -> None:
        """Keep an access if it fails a test and is the thread's first to. It takes no branch."""
        if (site := Site("bounds", 0, label, ("u32",) if index else ())) not in self.sites:
            self.sites.append(site)
        self.note_line()
        inside = reduce(lambda a, b: self.emit(Opcode.AND, self.bool, a, b), tests)
        old = [self.arithmetic(Opcode.LOAD, self.word(lane)) for lane in range(4)]
        is_first = self.less(old[_SITE], self.number(1))
        number = self.number(self.sites.index(site) + 1)
        for lane, new in ((_SITE, number), (_LINE, old[_NOW]), (_INDEX, index or number)):
            stray = self.arithmetic(Opcode.SELECT, is_first, new, old[lane])
            kept = self.arithmetic(Opcode.SELECT, inside, old[lane], stray)
            self.code.append((Opcode.STORE, (self.word(lane), kept)))
