"""Built-in kernels with one mistake planted in a line of their template."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

from shaderloom.codegen.compilers.shaderc import compile_glsl
from shaderloom.codegen.wgsl import Editor, WgslError, translate
from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl.module import Analysis
from shaderloom.codegen.wgsl.rewrites.parsed import within

BARRIERS = ("workgroupBarrier", "storageBarrier", "barrier", "subgroupBarrier", "controlBarrier")
SHIFTED = {"<": "<=", "<=": "<", ">=": ">", ">": ">="}
SWAPPED = {"x": "y", "y": "x", "/": "%", "%": "/"}


@dataclass(frozen=True)
class Edit:
    start: int  # in tokens
    end: int
    text: str


def dropped_barriers(editor, listing, subject, lanes):
    for name in BARRIERS:
        for at in editor.find(name, "("):
            yield Edit(at, editor.closer(at + 1) + 2, "{}")


def shifted_bounds(editor, listing, subject, lanes):
    """A comparison with one of the call's sizes, off by one. One with zero may never end a loop."""
    for _, _, at, words in _operators(editor, listing):
        sized = "params" in words or any(word.startswith("fixed_") for word in words)
        if editor.at(at) in SHIFTED and sized and editor.at(at + 1) not in ("0u", "0", "0.0"):
            yield Edit(at, at + 1, SHIFTED[editor.at(at)])


def swapped_indices(editor, listing, subject, lanes):
    """A row for a column: `.y` for `.x`, or the remainder of an index for its quotient."""
    for analysis, node, at, _ in _operators(editor, listing):
        if editor.at(at) in ("/", "%") and analysis.values[id(node)].type.scalar == "u32":
            yield Edit(at, at + 1, SWAPPED[editor.at(at)])
    for analysis, node in _expressions(listing):
        if isinstance(node, s.Member) and node.name in ("x", "y"):
            whole = analysis.values[id(node.base)].type
            if whole.kind == "vector" and whole.scalar in ("u32", "i32"):
                yield Edit(node.span[1] - 1, node.span[1], SWAPPED[node.name])


def fixed_lane_counts(editor, listing, subject, lanes):
    """This device's own count, with which the kernel still works here."""
    rules = subject.model.model.params
    names = [name for name, rule in rules.items() if "subgroup_size" in str(rule)]
    spellings = [("subgroup_size",), ("gl_SubgroupSize",), *((f"fixed_{n}",) for n in names)]
    for tokens in (*spellings, *(("params", ".", name) for name in names)):
        for at in editor.find(*tokens):
            if editor.at(at + 1) != ":" and editor.original[at - 1] != "uint":  # a parameter
                yield Edit(at, at + len(tokens), f"{lanes}u")


KINDS = {
    "drop a barrier": dropped_barriers,
    "shift a bound": shifted_bounds,
    "swap an index": swapped_indices,
    "hard-code a lane count": fixed_lane_counts,
}


def _expressions(listing):
    if listing.language == "wgsl":
        analysis = Analysis(listing.code, record=True)
        for function in analysis.functions.values():
            for node in within(function):
                if id(node) in analysis.values and analysis.values[id(node)].data is None:
                    yield analysis, node


def _operators(editor, listing):
    """Each with the words of its two sides."""
    for analysis, node in _expressions(listing):
        for turn, at in enumerate(node.marks[1:-1]) if isinstance(node, s.Chain) else ():
            yield analysis, node, at, editor.original[node.marks[0] : node.marks[turn + 2]]


@dataclass(frozen=True)
class Mutant:
    kind: str
    subject: object
    listings: dict  # of every step, of which one is changed
    step: str
    line: int
    description: str

    @contextmanager
    def installed(self, folder):
        """While this lasts, a Vulkan device that runs the variant runs the mutant."""
        listing = self.listings[self.step]
        (step,) = (each for each in self.subject.variant.steps if each.name == self.step)
        glsl = listing.code
        if listing.language == "wgsl":
            glsl = translate(glsl, uninitialized=listing.uninitialized).glsl
        (folder / f"{step.name}.spv").write_bytes(compile_glsl(glsl, listing.vulkan))
        own = dict(vars(step))
        vars(step).update(folder=str(folder), key=hash(glsl) % 2**64)
        try:
            yield
        finally:
            vars(step).update(own)


def mutate(kind, subject, listings, lanes, random):
    """One at a random place in the variant's templates, or None if they have no such place."""
    found = []
    for step, listing in listings.items():
        editor = Editor(listing.code, listing.language)
        edits = KINDS[kind](editor, listing, subject, lanes)
        found += [(step, editor, e) for e in edits if editor.lines[e.start] > listing.before]
    for step, editor, edit in random.sample(found, len(found)):
        listing, line = listings[step], editor.lines[edit.start]
        if not (place := listing.place(line)):
            continue
        editor = editor.fork()
        editor.replace(edit.start, edit.end, edit.text)
        changed = replace(listing, code=editor.result())
        try:
            if listing.language == "wgsl":
                Analysis(changed.code)
        except WgslError:
            continue
        text = changed.code.split("\n")[line - 1].strip()
        description = f"{subject.variant.name}: {place.path.name}:{place.line}: {text}"
        return Mutant(kind, subject, listings | {step: changed}, step, line, description)
    return None
