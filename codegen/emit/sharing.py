"""Common subexpression elimination on the model, which every emitter runs first.

A new shape evaluates its rules while the caller waits. Within a rule, a term that occurs twice
gets a local name. Across the variants that compete for a call, one function gives all the scores.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from shaderloom.codegen import model
from shaderloom.codegen.model import Lets, Rule, Tree
from shaderloom.runtime.formats import DTYPES

from .terms import Term, Terms

_MOST_NESTED = 16  # conditions of one variant; Python limits how deep blocks nest

Tests = tuple[Term, ...]


def shared(op: model.OpInfo) -> model.OpInfo:
    """The same op, with rules that take less work and with its `score_groups`."""
    rules = _Rules()
    variants = tuple(map(rules.variant, op.variants))
    return replace(op, variants=variants, score_groups=_score_groups(op.variants))


def share(let: Lets, values: Sequence[Tree]) -> tuple[Lets, list[Tree]]:
    """Equivalent lets and values. They fail on the same calls, and at the same operation."""
    terms = Terms()
    names = terms.read_lets(let)
    roots = [terms.read(value, names) for value in values]
    writer = _Writer(terms, [*terms.hints, *roots])
    for term in terms.hints:
        writer.schedule(term)
        writer.bind(term)
    for root in roots:
        writer.schedule(root)
    return tuple(writer.let), [writer.tree(root) for root in roots]


class _Rules:
    """Rewrites each distinct rule once, as an op's variants have many alike."""

    def __init__(self) -> None:
        self._done: dict[str, tuple[Lets, list[Tree]]] = {}

    def _share(self, let: Lets, values: Sequence[Tree]) -> tuple[Lets, list[Tree]]:
        key = repr((let, values))  # as tuples, a tree with 1 would equal one with True
        if key not in self._done:
            self._done[key] = share(let, values)
        return self._done[key]

    def variant(self, variant: model.VariantInfo) -> model.VariantInfo:
        return replace(
            variant,
            when=tuple(replace(test, rule=self._rule(test.rule)) for test in variant.when),
            score=self._rule(variant.score),
            scratch=tuple(replace(item, shape=self._rule(item.shape)) for item in variant.scratch),
            steps=tuple(map(self._step, variant.steps)),
        )

    def _rule(self, rule: Rule) -> Rule:
        let, (value,) = self._share(rule.let, [rule.value])
        return Rule(let, value)

    def _step(self, step: model.StepInfo) -> model.StepInfo:
        launch = step.launch
        values = [launch.grid, *(p.value for p in launch.params)]
        values += [c.value for c in launch.constants]
        if launch.workgroup_bytes is not None:
            values.append(launch.workgroup_bytes)
        let, values = self._share(launch.let, values)
        rewritten = iter(values)
        launch = model.Launch(
            let=let,
            grid=next(rewritten),
            params=tuple(replace(p, value=next(rewritten)) for p in launch.params),
            constants=tuple(replace(c, value=next(rewritten)) for c in launch.constants),
            workgroup_bytes=next(rewritten, None),
        )
        return replace(step, workgroup=self._rule(step.workgroup), launch=launch)


class _Writer:
    """Turns terms back into trees, with a local name for each term that it binds."""

    def __init__(self, terms: Terms, roots: Iterable[Term]) -> None:
        self.let: list[tuple[str, Tree]] = []
        self.names: dict[Term, str] = {}
        self._hints = terms.hints
        self._taken: set[str] = set()
        self._suffixes: Counter[str] = Counter()
        self._waiting: list[Term] = []  # evaluated so far, able to fail, and not bound
        self._uses: Counter[Term] = Counter()
        pending, compared = list(roots), list[Term]()
        while pending:
            term = pending.pop()
            if term.operator == "float" and term not in self._hints:
                pending += term.parts  # a conversion costs less than a name for it does
                continue
            self._uses[term] += 1
            if self._uses[term] == 1:
                parts = [part for part, _ in term.evaluated()]
                pending += parts
                if term.compares_two:  # `tree` makes it a comparison, once both sides have names
                    compared += parts
        self._uses.update(compared + compared)

    def is_shared(self, term: Term) -> bool:
        return self._uses[term] > 1 and not term.is_free and not term.loops

    def schedule(self, term: Term) -> bool:
        """Bind the shared terms that are sure to be evaluated. True if the rest of it may fail."""
        if term in self.names:
            return False
        start, may_fail = len(self._waiting), term.fails_itself()
        for part, always in term.evaluated():
            may_fail |= self.schedule(part) if always else part.may_fail and part not in self.names
        del self._waiting[start:]
        if self.is_shared(term):
            # Binding moves it ahead of the terms on its left, so those that may fail go first.
            for earlier in self._waiting if may_fail else ():
                self.bind(earlier)
            self.bind(term)
            return False
        if may_fail:
            self._waiting.append(term)
        return may_fail

    def bind(self, term: Term) -> None:
        if term not in self.names:
            tree, name = self.tree(term), self._fresh_name(term)
            self.let.append((name, tree))
            self.names[term] = name

    def _fresh_name(self, term: Term) -> str:
        stem = self._hints.get(term, "t")
        if term.operator == "device":
            stem = term.head[1]
        elif term.operator == "name":
            stem = "lead" if term.head == "..." else term.head
        name = stem
        while name in self._taken:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._taken.add(name)
        return name

    def tree(self, term: Term) -> Tree:
        if term in self.names:
            return ("local", self.names[term])
        if term.compares_two:
            listed = term.parts[0]
            first, second = map(self.tree, listed.parts)
            if all(part.is_free or part in self.names for part in listed.parts):
                return (
                    "if",
                    (">" if term.operator == "min" else "<", first, second),
                    second,
                    first,
                )
            return (*term.head, (*listed.head, first, second))
        return (*term.head, *map(self.tree, term.parts)) if term.parts else term.head


def _score_groups(variants: Sequence[model.VariantInfo]) -> tuple[model.ScoreGroup, ...]:
    competing: dict[tuple[object, ...], list[model.VariantInfo]] = {}
    by_width = {name for variant in variants for name in variant.by_width}
    for variant in variants:
        dtypes = [
            (name, DTYPES[dtype].nbytes if name in by_width else dtype)
            for name, dtype in variant.dtypes.items()
        ]
        key = (variant.extension, variant.layout, *dtypes)
        competing.setdefault(key, []).append(variant)
    groups = []
    for members in competing.values():
        common = set.intersection(*(set(variant.requires) for variant in members))
        rules = [(_conditions(variant, common), variant.score) for variant in members]
        if len(members) > 1 and all(len(tests) <= _MOST_NESTED for tests, _ in rules):
            names = tuple(variant.name for variant in members)
            groups.append(model.ScoreGroup(names, score_block(rules)))
    return tuple(groups)


def _conditions(variant: model.VariantInfo, common: set[str]) -> list[Rule]:
    """A score may rely on a feature, so those that some of the group lack are tested first."""
    features = (name for name in variant.requires if name not in common)
    tests = [Rule((), ("contains", ("device", "features"), ("word", name))) for name in features]
    return tests + [condition.rule for condition in variant.when]


def score_block(variants: Sequence[tuple[Sequence[Rule], Rule]]) -> model.ScoreBlock:
    """One block for the scores of several variants, each given as its conditions and its score.

    A term is evaluated under the conditions that all its readers have in common. So the block
    fails wherever a variant's own rules would, and may fail where they would not.
    """
    terms, root = Terms(), _Block(())
    places: dict[Term, Tests] = {}
    roots: list[Term] = []

    def read(rule: Rule, tests: Tests) -> Term:
        names = terms.read_lets(rule.let)
        result = terms.read(rule.value, names)
        for term in (*names.values(), result):
            place(term, tests)
        return result

    def place(term: Term, tests: Tests) -> None:
        if term in places:
            tests = _common_prefix(places[term], tests)
            if len(tests) == len(places[term]):
                return
        places[term] = tests
        for part, always in term.evaluated():
            if always or part.is_lookup:
                place(part, tests)

    for index, (conditions, score) in enumerate(variants):
        block = root
        for condition in conditions:
            test = read(condition, block.tests)
            if test not in block.inner:
                roots.append(test)
            block = block.under(test)
        roots.append(read(score, block.tests))
        block.scores.append((index, roots[-1]))
    writer = _Writer(terms, [*terms.hints, *roots])
    for term in terms:
        if term in places and (term in terms.hints or writer.is_shared(term)):
            block = root
            for test in places[term]:
                block = block.under(test)
            block.values.append(term)
    return root.written(writer, test=True)


@dataclass
class _Block:
    tests: Tests  # all those that it is under
    values: list[Term] = field(default_factory=list)
    scores: list[tuple[int, Term]] = field(default_factory=list)
    inner: dict[Term, "_Block"] = field(default_factory=dict)

    def under(self, test: Term) -> "_Block":
        if test in self.tests:
            return self
        return self.inner.setdefault(test, _Block((*self.tests, test)))

    def written(self, writer: _Writer, test: Tree) -> model.ScoreBlock:
        outer_names, writer.let = dict(writer.names), []
        for term in self.values:
            writer.bind(term)
        let = tuple(writer.let)
        scores = tuple((index, writer.tree(score)) for index, score in self.scores)
        blocks = tuple(block.written(writer, writer.tree(t)) for t, block in self.inner.items())
        writer.names = outer_names
        return model.ScoreBlock(test, let, scores, blocks)


def _common_prefix(first: Tests, second: Tests) -> Tests:
    count = 0
    while count < min(len(first), len(second)) and first[count] is second[count]:
        count += 1
    return first[:count]
