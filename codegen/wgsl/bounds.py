"""A user's WGSL with a bounds check on every access, so that it sees only its own tensors.

Storage is pooled and padded, so a binding's own length says little. The host therefore adds a
`vec4u` for each buffer and texture, in the order of their bindings, to the end of the uniform
block: the tensor's size in bytes, or its extent in texels. Its `w` is a slack, by which accesses
may pass that size. It is zero except under `check`, which wants to see them land in poison.

A load from outside a tensor gives zero, and a store there is dropped. An index into any other
array, vector or matrix is clamped. `spirv.bounds` does the same for GLSL.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from . import syntax as s
from . import types as t
from .editing import Editor
from .expressions import Expressions
from .module import Analysis
from .types import Type, round_up
from .values import Value

_CLAMP = """(index: u32, count: u32) -> u32 {
  if index < count { return index; }
  return count - 1u;
}"""
_MASK = """(room: u32, start: u32) -> u32 {
  if room <= start { return 0u; }
  if room - start >= 4u { return 0xffffffffu; }
  return (1u << (8u * (room - start))) - 1u;
}"""


@dataclass(frozen=True)
class Place:
    """Part of a storage buffer. Its texts call its indices `i0`, `i1` and so on."""

    buffer: str
    type: Type
    path: str = ""
    indices: tuple[str, ...] = ()  # as the shader gives them
    tests: tuple[str, ...] = ()  # that they are in range
    offset: int = 0  # in bytes, with every index at 0
    steps: tuple[str, ...] = ()  # what the indices add to that
    counted: bool = False  # the tests alone show that it starts within the tensor


@dataclass(frozen=True)
class _Texture:
    name: str
    extent: str  # an expression, with the slack in `w`


def contain(source: str, *, subset: bool = True) -> str:
    """Without `subset`, the shader may use what only wgpu runs. Every line keeps its number."""
    return Checker(Analysis(source, subset=subset, record=True), Editor(source)).run()


def free_binding(taken: Sequence[int]) -> int:
    """Where the block goes in a shader that has none of its own."""
    return next(number for number in itertools.count() if number not in taken)


class Checker:
    """Its methods from `stray` to `clamped` are for a subclass that reports what is caught."""

    exempt: tuple[str, ...] = ()  # the resources and functions that get no checks

    def __init__(self, analysis: Analysis, editor: Editor) -> None:
        self.module, self.editor = analysis, editor
        self.values = analysis.values or {}
        self.functions: dict[tuple[str, str], str] = {}  # the names of those added
        self.bounds: dict[str, str] = {}  # of each resource, as an expression
        self.block: Value | None = None  # if it had to be wrapped in a struct
        # These go by the identity of the value that a name stands for, which respects scopes.
        self.places: dict[int, Place] = {}
        self.textures: dict[int, _Texture] = {}
        self.prefix = "i"  # of an index, which must hide none of the shader's names
        while any(
            word.startswith(self.prefix) and word[-1].isdigit() for word in analysis.declared
        ):
            self.prefix += "i"

    def run(self) -> str:
        self.declare_bounds()
        for function in self.module.walked:
            self.statements([] if function.name in self.exempt else function.body)
        return self.editor.result()

    def stray(self, label: str, indices: Sequence[str]) -> str:
        """What follows the `if` around an access."""
        return ""

    def invoke(self, function: str, arguments: Sequence[str], last: str) -> str:
        """A call of a function that checks. `last` is the type of its last argument."""
        return f"{function}({', '.join(arguments)})"

    def clamped(self, index: str, count: str) -> str:
        return f"{self.add('index', _CLAMP)}({index}, {count})"

    def declare_bounds(self) -> None:
        scope = Expressions(self.module)
        block, resources = None, {}
        for node in self.module.declared.values():
            if isinstance(node, s.Variable) and "binding" in node.attributes:
                if node.space == ["uniform"]:
                    block = node
                elif node.name not in self.exempt:
                    resources[scope.number(node.attributes, "binding") or 0] = node.name
        if not resources:
            return
        array = self.extend_block(block, list(resources))
        for slot, (_, resource) in enumerate(sorted(resources.items())):
            bound = self.bounds[resource] = f"{array}[{slot}]"
            value = scope.name(s.Name(0, resource, []))
            if value.type.kind in ("texture", "image"):
                self.textures[id(value)] = _Texture(resource, bound)
            else:
                self.places[id(value)] = Place(resource, value.type)

    def extend_block(self, block: s.Variable | None, bindings: list[int]) -> str:
        """Add the array of bounds to the uniform block, and give an expression for it."""
        editor = self.editor
        member, struct = editor.unused("bounds"), editor.unused("CheckedBlock")
        field = f"{member}: array<vec4u, {len(bindings)}>"
        if block is None or block.type is None:
            name, binding = editor.unused("checked_block"), free_binding(bindings)
            editor.declare(f"struct {struct} {{ {field} }}")
            editor.declare(f"@group(0) @binding({binding}) var<uniform> {name}: {struct};")
            return f"{name}.{member}"
        own = editor.copy(*block.type.span)
        if editor.has("struct", own) and editor.original.count(own) == 2:  # nothing else uses it
            end = editor.closer(next(editor.find("struct", own)) + 2)
            comma = "" if editor.original[end - 1] == "," else ","
            editor.tokens[end - 1] += f"{comma} {field},"
        else:
            self.block = Expressions(self.module).name(s.Name(0, block.name, []))
            editor.declare(f"struct {struct} {{ own: {own}, {field} }}")
            editor.replace(*block.type.span, struct)
        return f"{block.name}.{member}"

    def function(self, stem: str, head: str, *body: str) -> str:
        return self.add(stem, "\n  ".join([f"{head} {{", *body]) + "\n}")

    def add(self, stem: str, text: str) -> str:
        """Declare a function, unless the same one is there, and give its name."""
        if (stem, text) not in self.functions:
            name = self.functions[stem, text] = self.editor.unused(f"checked_{stem}")
            self.editor.words.add(name)
            self.editor.declare(f"fn {name}{text}")
        return self.functions[stem, text]

    def statements(self, nodes: Sequence[s.Node | None]) -> None:
        for node in nodes:
            match node:
                case s.Variable(keyword="let" | "var", value=s.Node() as value):
                    self.variable(node, value)
                case s.Assign():
                    self.assign(node)
                case s.Return(value=s.Node() as value):
                    self.read(value)
                case s.Block():
                    self.statements(node.body)
                case s.If():
                    for condition, body in node.arms:
                        self.statements([condition, *body])
                    self.statements(node.otherwise or [])
                case s.Switch():
                    self.statements([node.selector, *(n for case in node.cases for n in case.body)])
                case s.Loop():
                    self.statements([*node.body, *node.continuing])
                case s.For():
                    self.statements([node.start, node.condition, node.update, *node.body])
                case s.Name() | s.Call() | s.Unary() | s.Chain() | s.Index() | s.Member():
                    self.read(node)

    def variable(self, node: s.Variable, value: s.Node) -> None:
        """A pointer into a buffer becomes the array of its indices."""
        if self.values[id(value)].type.kind != "pointer":
            self.read(value)
        elif place := self.visit(value):
            self.places[id(self.values[id(node)])] = place
            indices = place.indices or ["0u"]
            self.editor.replace(*value.span, f"array({', '.join(indices)})")
            if node.type:
                self.editor.replace(*node.type.span, f"array<u32, {len(indices)}>")

    def assign(self, node: s.Assign) -> None:
        place = self.visit(node.target) if node.target else None
        counts = node.operator in ("++", "--")
        value = "" if counts else self.read(node.value)
        if not place:
            return
        if counts:
            call = self.guarded("store", place, f"{{}}{node.operator};")
        else:
            type_ = place.type
            if node.operator != "=":
                scalar = "u32" if node.operator in ("<<=", ">>=") else type_.scalar
                type_ = t.with_scalar(self.values[id(node.value)].type, scalar)
            call = self.guarded("store", place, f"{{}} {node.operator} $0;", [(value, type_)])
        self.editor.replace(*node.span, call)

    def read(self, node: s.Node) -> str:
        """Check an expression whose value is wanted, and give its text."""
        place = self.visit(node)
        if place and self.values[id(node)].type.kind != "pointer":
            self.editor.replace(*node.span, self.load(place))
        return self.editor.text(*node.span)

    def unsigned(self, node: s.Node) -> str:
        """A negative index becomes one that is far too large."""
        text, type_ = self.read(node), self.values[id(node)].type
        return text if type_.scalar == "u32" else f"{t.vector('u32', type_.count).name}({text})"

    def visit(self, node: s.Node) -> Place | None:
        """Check what is inside an expression, and give the part of a buffer that it names."""
        match node:
            case s.Name():
                value = self.values[id(node)]
                if value is self.block:
                    self.editor.replace(*node.span, f"{node.text}.own")
                elif place := self.places.get(id(value)):
                    indices = (f"{node.text}[{n}]" for n in range(len(place.indices)))
                    return replace(place, indices=tuple(indices))
            case s.Unary(operator="&" | "*"):
                return self.visit(node.operand)
            case s.Unary():
                self.read(node.operand)
            case s.Chain():
                for operand in (node.first, *(operand for _, operand in node.rest)):
                    self.read(operand)
            case s.Member():
                return self.member(node)
            case s.Index():
                return self.index(node)
            case s.Call():
                self.call(node)
        return None

    def member(self, node: s.Member) -> Place | None:
        if not (place := self.visit(node.base)):
            return None
        whole, type_ = place.type, self.values[id(node)].type
        if whole.members:
            offset = whole.offsets[node.name]
        elif len(node.name) == 1:
            offset = "xyzwrgba".index(node.name) % 4 * type_.size
        else:  # a swizzle is of the loaded value
            self.editor.replace(*node.base.span, self.load(place))
            return None
        path, counted = f"{place.path}.{node.name}", place.counted and bool(whole.members)
        return replace(place, type=type_, path=path, offset=place.offset + offset, counted=counted)

    def index(self, node: s.Index) -> Place | None:
        place, index = self.visit(node.base), self.unsigned(node.index)
        whole = self.values[id(node.base)].type
        whole = whole.element if whole.kind == "pointer" else whole
        if not place:
            if whole.overridden or self.values[id(node.index)].data is None:
                text = self.clamped(index, self.module.length(whole))
                self.editor.replace(*node.index.span, text)
            return None
        i = f"{self.prefix}{len(place.indices)}"
        count = f"{whole.count}u" if whole.count else self.length(place, reach=True)
        return replace(
            place,
            type=whole.element,
            path=f"{place.path}[{i}]",
            indices=(*place.indices, index),
            tests=(*place.tests, f"{i} < {count}"),
            steps=(*place.steps, f"{i} * {_stride(whole)}u"),
            counted=not whole.count or (place.counted and whole.kind != "vector"),
        )

    def reach(self, buffer: str) -> str:
        """How many bytes of a buffer may be accessed."""
        return f"({self.bounds[buffer]}.x + {self.bounds[buffer]}.w)"

    def length(self, place: Place, *, reach: bool = False) -> str:
        """Of a runtime-sized array. A last number or vector counts even if it is partly padding."""
        size = self.reach(place.buffer) if reach else f"{self.bounds[place.buffer]}.x"
        stride = _stride(place.type)
        least = stride if place.type.element.kind in ("struct", "array", "matrix") else 1
        count, bound = self.editor.unused("count"), self.editor.unused("bound")
        name = self.function(
            f"{'reach' if reach else 'length'}_{place.buffer}",
            "() -> u32",
            f"if {size} < {place.offset + least}u {{ return 0u; }}",
            f"let {count} = ({size} - {place.offset + least}u) / {stride}u + 1u;",
            f"let {bound} = arrayLength(&{place.buffer}{place.path});",
            f"if {bound} < {count} {{ return {bound}; }}",
            f"return {count};",
        )
        return f"{name}()"

    def guarded(
        self,
        verb: str,
        place: Place,
        statement: str,
        values: Sequence[tuple[str, Type]] = (),
        otherwise: tuple[str, str] | None = None,
    ) -> str:
        """A call that runs a statement only if the place is within its tensor.

        In the statement, `{}` stands for the place and `$0` for the first value. `otherwise` has
        the type and the value of any result.
        """
        tests = list(place.tests)
        if not place.counted:
            needed = place.type.size if place.type.kind in ("struct", "array", "matrix") else 1
            tests.append(f"{_start(place, needed - 1)} < {self.reach(place.buffer)}")
        first = len(place.indices)
        types = [*[t.U32] * first, *(type_ for _, type_ in values)]
        head = ", ".join(f"{self.prefix}{n}: {type_.name}" for n, type_ in enumerate(types))
        statement = statement.replace("{}", place.buffer + place.path)
        label = f"{'reads' if verb.lower().endswith('load') else 'writes'} `{place.buffer}`"
        stray = self.stray(label, [f"{self.prefix}{n}" for n in range(first)])
        body = [f"if {' && '.join(f'({test})' for test in tests)} {{ {statement} }}{stray}"]
        if otherwise:
            body.append(f"return {otherwise[1]};")
        for n in range(len(values)):
            body = [line.replace(f"${n}", f"{self.prefix}{first + n}") for line in body]
        result = f" -> {otherwise[0]}" if otherwise else ""
        name = self.function(f"{verb}_{place.buffer}", f"({head}){result}", *body)
        arguments = [*place.indices, *(text for text, _ in values)]
        return self.invoke(name, arguments, types[-1].name if types else "")

    def load(self, place: Place) -> str:
        zero = place.type.name, f"{place.type.name}()"
        return self.guarded("load", place, f"return {self.trimmed(place, '{}')};", (), zero)

    def trimmed(self, place: Place, value: str) -> str:
        """A tensor may end within a vector, or within a word of narrower numbers. The rest is 0."""
        type_ = place.type.element if place.type.kind == "atomic" else place.type
        words = type_.scalar in t.INTEGERS
        if not type_.plain or (type_.count == 1 and not words):
            return value
        lines = [f"if room >= {type_.size}u {{ return loaded; }}", "var kept = loaded;"]
        for n, lane in enumerate([f".{x}" for x in "xyzw"[: type_.count]] if type_.inner else [""]):
            start = f"{n * type_.element.size}u"
            if words:
                lines.append(
                    f"kept{lane} &= {type_.scalar}({self.add('mask', _MASK)}(room, {start}));"
                )
            elif n:
                lines.append(f"if room <= {start} {{ kept{lane} = 0.0; }}")
        head = f"(loaded: {type_.name}, room: u32) -> {type_.name}"
        trim = self.function(f"trim_{type_.base}", head, *lines, "return kept;")
        return f"{trim}({value}, {self.reach(place.buffer)} - ({_start(place)}))"

    def call(self, node: s.Call) -> None:
        name, arguments = node.callee.text, node.arguments
        first = self.values[id(arguments[0])] if arguments else None
        if name in self.module.declared or first is None:
            for argument in arguments:
                self.read(argument)
        elif id(first) in self.textures and name != "textureNumLevels":
            self.editor.replace(*node.span, self.texture_call(node, self.textures[id(first)]))
        elif first.type.kind == "pointer" and (place := self.visit(arguments[0])):
            text = self.length(place) if name == "arrayLength" else self.atomic(node, place)
            self.editor.replace(*node.span, text)
        else:
            for argument in arguments[1:] if first.type.kind == "pointer" else arguments:
                self.read(argument)

    def atomic(self, node: s.Call, place: Place) -> str:
        name, type_ = node.callee.text, place.type.element
        values = [(self.read(argument), type_) for argument in node.arguments[1:]]
        call = f"{name}({', '.join(['&{}', *(f'${n}' for n in range(len(values)))])})"
        if name == "atomicStore":
            return self.guarded(name, place, f"{call};", values)
        if name != "atomicCompareExchangeWeak":
            zero = type_.name, f"{type_.name}()"
            call = self.trimmed(place, call) if name == "atomicLoad" else call
            return self.guarded(name, place, f"return {call};", values, zero)
        # Outside the tensor it reports success, or the usual loop around it would never end.
        struct, old = self.editor.unused(f"CheckedExchange_{type_.name}"), self.editor.unused("old")
        self.editor.declare(f"struct {struct} {{ old_value: {type_.name}, exchanged: bool }}")
        statement = f"let {old} = {call}; return {struct}({old}.old_value, {old}.exchanged);"
        return self.guarded(name, place, statement, values, (struct, f"{struct}($0, true)"))

    def texture_call(self, node: s.Call, texture: _Texture) -> str:
        name = node.callee.text
        lanes, stored = (
            "xyz"[: self.values[id(node.arguments[0])].type.count],
            f"textureDimensions({texture.name})",
        )
        if name == "textureDimensions":
            return f"min({texture.extent}.{lanes}, {stored})"
        _, position, last = node.arguments
        coordinates = t.vector("u32", self.values[id(position)].type.count).name
        texel = self.values[id(node.arguments[0])].type.element.name
        extent, at, value = (f"{self.prefix}{n}" for n in range(3))
        head = f"{extent}: {coordinates}, {at}: {coordinates}, {value}: "
        reach = f"min({texture.extent}.{lanes} + {texture.extent}.w, {stored})"
        arguments, sides = [reach, self.unsigned(position)], [f"{at}.{lane}" for lane in lanes]
        if name == "textureStore":
            body = f"if all({at} < {extent}) {{ textureStore({texture.name}, {at}, {value}); }}"
            body += self.stray(f"writes `{texture.name}`", sides)
            function = self.function(f"store_{texture.name}", f"({head}{texel})", body)
            return self.invoke(function, [*arguments, self.read(last)], texel)
        load = f"textureLoad({texture.name}, {at}, 0)"
        stray = self.stray(f"reads `{texture.name}`", sides)
        function = self.function(
            f"load_{texture.name}",
            f"({head}u32) -> {texel}",
            f"if all({at} < {extent}) && {value} == 0u {{ return {load}; }}{stray}",
            f"return {texel}();",
        )
        return self.invoke(function, [*arguments, self.unsigned(last)], "u32")


def _stride(type_: Type) -> int:
    return round_up(type_.element.size, type_.element.align)


def _start(place: Place, plus: int = 0) -> str:
    """The offset of a place, in bytes."""
    return " + ".join([*place.steps, f"{place.offset + plus}u"])
