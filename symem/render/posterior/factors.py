"""The variational E-step in print. Each factor is an exact posterior, given the moments of the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from sympy import Expr, Integer, S

from symem.algebra.calculus import differentiate
from symem.algebra.construct import apply, rewrite, size_value, substitute, total
from symem.algebra.nodes import Element, Tensor, call, calls, elements, fresh_indices, is_call, roles, tensors
from symem.algebra.terms import Term
from symem.expectation.mean_field import MeanField, Part
from symem.expectation.moments import DEVIATION, Moment, stand_in, with_deviations_written_out
from symem.expectation.plan import Node, Plan
from symem.render.formula import OPEN, Formula, Letter, Symbol, is_op, op, parts, plus
from symem.render.outline import Block, Display, Paragraph, formulas_in, say, show
from symem.render.posterior.e_step import EStep
from symem.render.posterior.stages import Printable, Stage, exponential, states_of
from symem.render.textbook.trees import mapped, subscripted, substituted, tensor_of
from symem.render.writing.notation import Notation
from symem.render.writing.plain import in_one_sequence, plain, unmarked
from symem.render.writing.style import Style
from symem.render.writing.weights import weight_of
from symem.render.writing.writer import Writer

WORDS = {"posterior mean": "mean", "the posterior": "the factor", "log joint": "expected log joint"}


class FactorNotation(Notation):
    """A mean has its latent's letter with a tilde. For a reader, E[log θ] and the like stand as they are."""

    def __init__(self, expectation: MeanField, textbook: bool, style: Style | None, for_code: bool) -> None:
        super().__init__(expectation, textbook, style)
        self.for_reader = textbook and not for_code
        for part in (expectation.inner, *expectation.outer):
            for moment in part.moments.found.values():
                if not (part is expectation.inner and is_chance(moment)):
                    self._name(moment)

    def _name(self, moment: Moment) -> None:
        body, name = moment.term.body, moment.tensor.name
        latents = [cell.tensor for cell in elements(body) if cell.tensor.role == "latent"]
        own = self.letter(latents[0].name)
        if moment.tensor == stand_in(latents[0]):
            self._letters[name] = self._claim([replace(own, tilde=True, latex="")])
        elif is_chance(moment):
            self.named(name[1:], "N M" if moment.term.indices else "τ ω ρ η ζ")
        elif DEVIATION in calls(body) or len(latents) > 1 or not self.for_reader:
            letters = ("V C S W" if len(set(elements(body))) > 1 or body.is_Pow else "E F") + " G J R"
            word = "_".join(["E", *sorted(calls(body) - {"matrix"}), *["inv"] * body.is_Pow, latents[0].name])
            is_named = not self.for_reader and DEVIATION not in calls(body)
            self._letters[name] = self._claim([Letter(word)] if is_named else [*map(Letter, letters.split())])
        else:
            self._letters[name] = Letter("E")
            self.stands_for[name] = partial(self._expected, moment)

    def _expected(self, moment: Moment, symbol: Symbol) -> Formula:
        body = unmarked(moment.term.body, self)
        writer, _ = Writer(self).opening(S.One, body)
        general = (writer.letters[index] for index in unmarked(moment.tensor[moment.indices], self).indices)
        places: dict[Formula, Formula] = dict(zip_longest(general, symbol.subscripts, fillvalue=OPEN))

        def placed(formula: Formula) -> Formula:
            if isinstance(formula, Symbol) and (tensor := tensor_of(formula)) and tensor.role == "latent":
                own = [substituted(subscript, places) for subscript in formula.subscripts]
                while own and own[-1] == OPEN:
                    own.pop()
                return subscripted(formula, *own)
            return places.get(formula) or mapped(formula, placed)

        written = placed(writer.formula(body))
        if is_op(written, "entry"):  # of an inverse
            (cell,) = elements(body)
            whole = replace(symbol, letter=self.letter(cell.tensor.name), meaning=cell.tensor, bold=True)
            count = len(symbol.meaning.shape) - 2  # type: ignore[attr-defined]
            mean = op("expect", op("inverse", replace(whole, subscripts=symbol.subscripts[:count])))
            return op("entry", mean, *symbol.subscripts[count:]) if symbol.subscripts[count:] else mean
        return op("expect", written)

    def share_letter(self, tensor: Tensor, like: Tensor) -> None:
        self._letters[tensor.name] = self.letter(like.name)


def is_chance(moment: Moment) -> bool:
    return all(cell.tensor.domain.finite for cell in elements(moment.term.body))


class FactorSteps(EStep):
    """The stages of all the factors, in the order of their updates."""

    expectation: MeanField
    notation: FactorNotation

    def __init__(self, expectation: MeanField, notation: FactorNotation) -> None:
        self.parts = [part for part in (expectation.inner, *expectation.outer) if part.plates]
        self.notation, self.spells_out_twins, self.truncations, self.rest = notation, True, [], []
        self.stages, self.posteriors, self._sent = [], [], []
        self.numbers: dict[str, range] = {}  # of each factor's stages
        self.tables: dict[str, list[Expr]] = {}  # the probabilities of finite, independent copies
        self.normalisers: dict[str, list[Term]] = {}
        self.chances = {m.tensor: m for m in expectation.inner.moments.found.values() if is_chance(m)}
        nodes: list[Node] = []
        for part in self.parts:
            renumbered = partial(_renumbered, len(nodes))
            self.numbers[part.name] = range(len(nodes), len(nodes) + len(part.plan.nodes))
            self.normalisers[part.name] = renumbered(t for t in part.plan.rest if "message" in calls(t.body))
            nodes += [replace(node, terms=tuple(renumbered(node.terms))) for node in part.plan.nodes]
        self.expectation = replace(expectation, plan=Plan(tuple(nodes), (), expectation.plan.plates))
        for node in nodes:
            assert isinstance(node, Printable)
            own = [self.on_weights(term) for term in node.terms if "message" not in calls(term.body)]
            sent = [self._with_messages(term) for term in node.terms if "message" in calls(term.body)]
            stage = Stage(node, notation, tuple(plain(own, notation)), messages=tuple(plain(sent, notation)))
            self.stages.append(stage)
            self.posteriors.append(node.define(stage))
        self.are_stated = {part.name: self._shares_letters(part) for part in self.parts}

    def on_weights(self, term: Term) -> Term:
        """The inner factor's probabilities are the responsibilities that Q has too."""

        def change(node: Expr) -> Expr:
            if not isinstance(node, Element) or node.tensor not in self.chances:
                return node
            moment = self.chances[node.tensor]
            event = substitute(moment.term.body, dict(zip(moment.indices, node.indices, strict=True)))
            return weight_of(unmarked(event, self.notation), self.notation)

        return Term(
            rewrite(term.body, change, lambda n: not tensors(n).isdisjoint(self.chances)), term.indices
        )

    def _shares_letters(self, part: Part) -> bool:
        """Whether the factor is one normal, whose mean and covariance are the moments under their letters."""
        numbers, moments = self.numbers[part.name], list(part.moments.found.values())
        if len(numbers) != 1 or not self.notation.for_reader or not self.stages[numbers[0]].node.is_normal:
            return False
        law = next(
            (each for each in formulas_in(self.posteriors[numbers[0]].upward) if is_op(each, "∼")), None
        )
        arguments = parts(parts(law, "∼")[1], "apply")[1:] if law else ()
        own = [tensor_of(parts(argument, "=")[-1]) for argument in arguments]
        if [t and t.shape for t in own] != [in_one_sequence(moment.tensor).shape for moment in moments]:
            return False
        for tensor, moment in zip(own, moments, strict=True):
            assert tensor is not None
            self.notation.share_letter(tensor, moment.tensor)
        self.posteriors[numbers[0]] = self.stages[numbers[0]].node.define(self.stages[numbers[0]])  # type: ignore[attr-defined]
        return True

    def factor(self, part: Part) -> Formula:
        latents = (Writer(self.notation).variable(in_one_sequence(latent)[()]) for latent in part.plates)
        return op("apply", self.notation.named("free", "q g r ρ"), *latents)

    def entropy(self, part: Part) -> Symbol:
        letter = self.notation.named("entropy", "H ℋ S").letter
        own = replace(letter, suffix=str(self.parts.index(part) + 1) * (len(self.parts) > 1))
        return Symbol(own, self.notation.invent(("entropy", part.name), (), own))

    def updates(self) -> dict[str, list[Block]]:
        """For each factor. Call this after Q is written: the probabilities come last, when all are known."""
        ends = {part.name: [*self._moments(part), *self._entropy(part)] for part in self.parts}
        found = {}
        for part in self.parts:
            blocks = list(self._of_copies(part) if part.is_coupled else self._of_stages(part))
            found[part.name] = list(map(self._under_q, blocks + ends[part.name]))
        return found

    def _of_stages(self, part: Part) -> Iterator[Block]:
        numbers = self.numbers[part.name]
        yield from (block for number in numbers for block in self.posteriors[number].upward)
        formulas = {}
        while weight := next(
            (
                w
                for w in self.notation.weights.values()
                if w not in formulas and self._first_stage(w) in numbers
            ),
            None,
        ):
            formulas[weight] = self._probability(weight)
        if formulas:
            yield say("Normalising gives the probabilities")
            yield show(*(formulas[weight] for weight in sorted(formulas, key=lambda w: len(w.cells))))
        if not self.are_stated[part.name]:
            yield from (block for number in reversed(numbers) for block in self.posteriors[number].downward)

    def _of_copies(self, part: Part) -> Iterator[Block]:
        (moment,), notation = part.moments.found.values(), self.notation
        cell = moment.tensor[moment.indices]
        score = plain(map(_under_expectation, differentiate(self._expected_terms(part), cell)), notation)
        cell = unmarked(cell, notation)
        *places, state = cell.indices
        own, other = fresh_indices(
            [state.size] * 2, cell.indices
        )  # so that all of a copy's states come first
        joint = notation.invent(("joint", part.name), cell.tensor.shape, "f g F")
        notation.densities.add(joint)
        writer = Writer(notation).binding(*cell.indices)
        chance = joint[(*places, own)] / total(joint[(*places, other)], other)
        lines = [
            op("=", writer.formula(joint[cell.indices]), writer.formula(exponential(score))),
            op("=", *map(writer.binding(own).formula, (cell.tensor[(*places, own)], chance))),
        ]
        stage = Stage(Node(tuple(part.plates), tuple(places[:1]), (), (), ()), notation)
        yield say(
            "Every copy depends on the others, so each gets a factor of its own, with the probabilities {}. "
            "Update one at a time, from the latest values of the others:",
            writer.formula(cell),
        )
        yield show(*(stage.running(line, S.Zero, size_value(places[0].size) - 1) for line in lines))
        yield say("The fitter moves all the copies at once, and only as far as raises the bound.")

    def _expected_terms(self, part: Part) -> list[Term]:
        if part is self.expectation.inner:
            return list(part.terms)
        return list(map(self.on_weights, part.moments.averaged(part.alone or part.terms)))

    def _moments(self, part: Part) -> Iterator[Block]:
        formulas = []
        for moment in () if part.is_coupled else part.moments.found.values():
            if moment.tensor in self.chances or moment.tensor.name in self.notation.stands_for:
                continue
            left = unmarked(moment.tensor[moment.indices], self.notation)
            body = unmarked(with_deviations_written_out(moment.term.body), self.notation)
            if is_chance(moment):
                writer = Writer(self.notation, expects=True).binding(*left.indices)
                right = writer.terms(plain([moment.term], self.notation))
                formulas.append(op("=", writer.formula(left), right))
            else:
                copies = {
                    place
                    for cell in elements(moment.term.body)
                    for place in cell.indices[: part.plates.get(cell.tensor)]
                }
                shape = left.tensor[tuple(index for index in left.indices if index not in copies)]
                formulas.append(Writer(self.notation).equation(left, call("expect", body), shape=shape))
        if formulas and not self.are_stated[part.name]:
            yield from (say("The other updates need"), show(*formulas))

    def _entropy(self, part: Part) -> Iterator[Block]:
        notation, nodes = self.notation, part.plan.nodes
        if part.is_coupled or (len(nodes) == 1 and nodes[0].is_table and _is_scalar(part)):
            (latent,) = map(in_one_sequence, part.plates)
            cell = latent[fresh_indices(latent.shape)]
            state = states_of([cell])[cell]
            if part.is_coupled:
                chance = in_one_sequence(next(iter(part.moments.found.values())).tensor)[
                    (*cell.indices, state)
                ]
            else:
                chance = weight_of(apply("eq", cell, state), notation)
            chances, axes = [chance], (*cell.indices, state)
            if not isinstance(chance, Element):  # a binary latent has one probability
                chances = [apply("group", substitute(chance, {state: each})) for each in (S.One, S.Zero)]
                axes = cell.indices
            value = Writer(notation).terms([Term(-each * call("log", each), axes) for each in chances])
            self.tables[part.name] = chances
            yield say("Its entropy is")
        else:
            logarithms = plain(map(self._with_messages, self.normalisers[part.name]), notation)
            expected = plain((Term(-t.body, t.indices) for t in self._expected_terms(part)), notation)
            value = plus(Writer(notation).terms(logarithms), Writer(notation, expects=True).terms(expected))
            yield say("Its entropy is its log normaliser, less the expectation of its terms:")
        yield show(op("=", self.entropy(part), value))

    def _under_q(self, block: Block) -> Block:
        """A stage speaks of a posterior given the data. Here that is a factor."""
        if isinstance(block, Display):
            return replace(block, formulas=tuple(map(self._as_factor, block.formulas)))
        assert isinstance(block, Paragraph)
        words = list(block.parts)
        for old, new in WORDS.items():
            words = [word.replace(old, new) if isinstance(word, str) else word for word in words]
        return Paragraph(tuple(self._as_factor(word) if is_op(word, "=") else word for word in words))  # type: ignore[arg-type]

    def _as_factor(self, formula: Formula) -> Formula:
        if is_op(formula, "∼"):
            subject, law = parts(formula, "∼")
            event, *given = parts(subject, "given")
            context = parts(given[0], "list")[:-2] if given else ()
            return op("∼", op("given", event, op("list", *context)) if context else event, law)
        head, *arguments = parts(formula, "apply")
        if head == self.notation.named("probability") and arguments and self.notation.for_reader:
            return op("apply", self.notation.named("free", "q g r ρ"), parts(arguments[0], "given")[0])
        return mapped(formula, self._as_factor) if is_op(formula, "=", "remark") else formula


def _under_expectation(term: Term) -> Term:
    """For a function of another factor's latents that has no moment of its own."""
    random, rest = term.split(lambda factor: "latent" in roles(factor))
    return term if random == 1 else Term(rest * call("expect", random), term.indices)


def _is_scalar(part: Part) -> bool:
    return all(count == len(latent.shape) for latent, count in part.plates.items())


def _renumbered(first: int, terms: Iterable[Term]) -> list[Term]:
    def change(node: Expr) -> Expr:
        return (
            call("message", Integer(first) + node.operands[0], *node.operands[1:])
            if is_call(node, "message")
            else node
        )

    return [
        Term(rewrite(term.body, change, lambda node: "message" in calls(node)), term.indices)
        for term in terms
    ]
