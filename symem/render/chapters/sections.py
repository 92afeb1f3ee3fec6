"""The derivation from its first line to its last, as a tree that any format can print."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import PurePath

from sympy import S, pi

from symem.algebra.functions import GLYPHS
from symem.algebra.nodes import call, is_local
from symem.maximization.derivation import Derivation
from symem.render.chapters.algorithm import algorithm
from symem.render.chapters.argument import Argument
from symem.render.chapters.domains import conventions, declarations, vectors, whole
from symem.render.chapters.m_step import MStep
from symem.render.chapters.statements import model_statements
from symem.render.formula import Formula, Symbol, descend, op, parts
from symem.render.outline import Block, Display, Paragraph, Reference, formulas_in, heading, run_on, say, show
from symem.render.posterior.bounds import bounds_argument
from symem.render.posterior.e_step import EStep
from symem.render.posterior.likelihood import log_likelihood, marginalised
from symem.render.posterior.missing import Gaps, gaps_of, missing_cells
from symem.render.writing.notation import Notation
from symem.render.writing.plain import plain
from symem.render.writing.style import Style
from symem.render.writing.writer import Writer


class Sections:
    """Letters are handed out in the order of first need, so the parts that matter most are made first."""

    def __init__(self, derivation: Derivation, textbook: bool = True, style: Style | None = None) -> None:
        self.derivation, self.model = derivation, derivation.model
        self.notation = notation = Notation(derivation.expectation, textbook, style)
        self.m_step = MStep(derivation, notation)
        self.results = list(self.m_step.results())
        # What the model forbids has no posterior weight.
        possible = [term for term in derivation.expectation.terms if call("log", S.Zero) not in term.factors]
        self.objective = Writer(notation, expects=True).terms(plain(possible, notation))
        self.e_step = EStep(derivation.expectation, notation)
        self.posterior = self.e_step.blocks([self.objective, *formulas_in(self.results)])
        self.argument = Argument(notation, partial(marginalised, e_step=self.e_step))
        self.has_latents = bool(self.e_step.stages)
        self.has_prior = bool(self.model.of_kind("prior"))
        name = self.model.declarations.spec.source.name
        self.title = "the model" if name.startswith("<") else PurePath(name).name.removesuffix(".em")

    @cached_property
    def likelihood(self) -> Formula:
        """The equation that gives it from the E-step."""
        return op("=", self.argument.likelihood(self.argument.old), self.e_step.log_likelihood)

    @cached_property
    def gaps(self) -> list[Gaps]:
        return [
            own for tensor in self.derivation.expectation.promoted if (own := gaps_of(tensor, self.notation))
        ]

    @cached_property
    def scaling(self) -> list[Block]:
        return list(self.e_step.scaling(self.argument.likelihood(self.argument.old)))

    def document(self, steps: bool, route: str) -> list[Block]:
        # Where gaps are all that is hidden, they are the E-step.
        bounds = self.derivation.expectation.bounds
        e_step = self.posterior if self.has_latents or bounds else list(self._missing_cells())
        body = list(self._likelihood()) if steps else []
        if steps and self.has_latents:
            body += [heading(2, "A lower bound"), *self.argument.lower_bound(route), *self._complete()]
        if bounds:
            body += [heading(2, "Sums inside a logarithm"), *bounds_argument(bounds, self.notation)]
        body += [*self._e_step(e_step), *self._q(steps), heading(2, "M-step"), self._order()]
        body += self.m_step.working(Reference(self._q_equation)) if steps else self.results
        body += self.m_step.with_shares_written_out()
        with_gaps = (
            [] if self.has_latents or self.model.layout.sequential else list(self.m_step.with_missing_cells())
        )
        body += with_gaps
        if steps:
            likelihood = self.likelihood if self.has_latents else None
            frame = algorithm(
                self.m_step,
                self.argument,
                e_step,
                [*self.results, *with_gaps],
                likelihood,
                formulas_in(self.scaling),
            )
            body += [heading(2, "The algorithm"), frame]
        body += self._confirmed() if steps else []
        if steps and self.has_latents and (appendix := [*self._dropped_cells(), *self._missing_cells()]):
            body += [heading(2, "Appendix: missing cells"), *appendix]
        title = heading(1, "EM for {}" if self.m_step.iterates else "Estimates for {}", self.title)
        # The model comes last, to define the vectors that any other part has.
        return list(with_symbols_explained([title, *self._model(), *body], self.notation))

    def _confirmed(self) -> list[Block]:
        sentences = [say("{}", each) for each in self.derivation.checks]
        return [heading(2, "What the machine check confirmed"), run_on(sentences)] if sentences else []

    def _model(self) -> Iterator[Block]:
        if description := " ".join(self.model.declarations.spec.description.split()):
            yield say("{}", description)
        yield from (heading(2, "Model"), declarations(self.notation), *model_statements(self.notation))
        for truncation in self.e_step.truncations:
            yield from truncation.in_words()
        yield from vectors(self.notation)
        yield from conventions(self.notation)
        yield from (say("{}", note) for note in self.derivation.notes)

    def _likelihood(self) -> Iterator[Block]:
        argument, stages = self.argument, self.e_step.seen_stages
        evidence = op("log", argument.evidence(argument.theta))
        yield heading(2, "The likelihood")
        yield say("The log-likelihood of the data is")
        yield show(op("=", argument.likelihood(argument.theta), evidence, log_likelihood(self.e_step)))
        limits = [limit for stage in stages for limit in stage.node.limits.values()]
        if any(limit.lower or limit.upper or limit.known for limit in limits):
            yield say("A latent runs only over the values that the observations allow.")
        if self.model.sometimes_absent:
            yield say("A latent is summed or integrated out only in the branches that define it.")
        if stages:
            what = (
                "A sum"
                if all(cell.tensor.domain.discrete for s in stages for cell in s.cells)
                else "An integral"
            )
            hard = f"{what} lies inside the logarithm, which makes it hard to maximise directly. "
            yield say(hard + "The E-step gives its value, by {}.", Reference(self.likelihood))
        elif self.has_latents:
            yield say("The E-step gives its value, by {}.", Reference(self.likelihood))
        if self.has_prior:
            yield say(
                "The fit maximises this plus the log prior, which contains no latent and passes into {} "
                "unchanged.",
                self.notation.named("Q"),
            )

    def complete_data(self) -> Formula:
        terms = [term for term in self.derivation.expectation.joint if is_local(term.body)]
        return Writer(self.notation).terms(plain(terms, self.notation))

    @cached_property
    def _complete_equation(self) -> Formula:
        return op("=", op("log", self.argument.joint), self.complete_data())

    def _complete(self) -> Iterator[Block]:
        yield heading(2, "The complete-data log-likelihood")
        yield say("With the latents known, the logarithm splits into a sum of simple terms:")
        yield show(self._complete_equation)
        if self.model.of_kind("given"):
            yield say(
                "A tilde marks a draw that truncation threw away. " * self.e_step.has_twins
                + "A term that has the number of draws thrown away for a factor stands for a sum over them."
            )

    def _e_step(self, blocks: Sequence[Block]) -> Iterator[Block]:
        if blocks:
            yield heading(2, "E-step")
            yield say("Every parameter in this step is at its current value {}.", self.argument.old)
            yield from blocks
        if self.has_latents:
            yield from (say("The same step gives the log-likelihood:"), show(self.likelihood))
            yield from self.scaling

    def _dropped_cells(self) -> Iterator[Block]:
        if masked := self.derivation.expectation.masked:
            yield say(
                "Draws of {} may be missing. Nothing depends on such a draw, and its density integrates to "
                "1. So its factor leaves the likelihood, the E-step and {}, with all that it adds to a "
                "posterior. Each sum or product of such factors runs over the draws that are seen, and a "
                "size that counts them counts only those."
                + " A step with nothing seen keeps its prediction."
                * self.model.layout.sequential,
                [whole(self.model.tensors[name], self.notation) for name in masked],
                self.notation.named("Q"),
            )

    def _missing_cells(self) -> Iterator[Block]:
        if promoted := self.derivation.expectation.promoted:
            yield say(
                "Any cells of {} that are missing join the latents. "
                + "The E-step then has the marginal density of the cells that are seen. " * self.has_latents
                + "The posterior of the gaps is the model's distribution given those cells, and every sum "
                "in the updates is replaced by its expectation.",
                [whole(tensor, self.notation) for tensor in promoted],
            )
        for gaps in self.gaps:
            yield from missing_cells(gaps)

    @cached_property
    def _q_equation(self) -> Formula:
        has_e_step = self.has_latents or self.derivation.expectation.bounds
        alone = op("apply", self.notation.named("Q"), self.argument.theta)
        return op("=", self.argument.objective if has_e_step else alone, self.objective)

    def _q(self, steps: bool) -> Iterator[Block]:
        name, prior = self.notation.named("Q"), ", plus the log prior" * self.has_prior
        yield heading(2, "The {} function", name)
        if self.derivation.expectation.bounds:
            whole = "the expected complete-data log-likelihood" if self.has_latents else "the log-likelihood"
            sentence = f"{{}} is {whole} with those bounds, less their constants, in place of the logarithms"
            yield say(f"{sentence}{prior}:", name)
        elif self.has_latents:
            complete = Reference(self._complete_equation) if steps else "the complete-data log-likelihood"
            yield say(f"{{}} is the posterior expectation of {{}}{prior}:", name, complete)
        else:
            hidden = "no cell missing" if self.derivation.expectation.promoted else "nothing hidden"
            yield say(f"With {hidden}, {{}} is the log-likelihood itself{prior}:", name)
        yield show(self._q_equation)

    def _order(self) -> Paragraph:
        derivation, name = self.derivation, self.notation.named("Q")
        if turns := self.m_step.names([param for cycle in derivation.cycles for param in cycle]):
            return say(
                "The updates of {} depend on one another. Each maximises {} given the latest values of the "
                "others (conditional maximisation), which still raises it.",
                turns,
                name,
            )
        opening = "In this order, the updates give" if len(derivation.steps) > 1 else "One update gives"
        if any(step.kind(param) == "numeric" for step in derivation.steps for param in step.block.params):
            return say(f"{opening} the maximum of {{}}, which needs a numeric step.", name)
        return say(f"{opening} the exact maximum of {{}}.", name)


def with_symbols_explained(blocks: Iterable[Block], notation: Notation) -> Iterator[Block]:
    """After its first display, a special symbol is said to be what it is."""
    told: set[str] = set()
    defined: dict[Hashable, Formula] = {}
    for block in blocks:
        yield block
        formulas = block.formulas if isinstance(block, Display) else ()
        used = notation.densities_in(formulas)
        densities = [each for each in used if _kind_of(each) not in defined]
        densities = [each for each in densities if defined.setdefault(_kind_of(each), each) is each]
        if densities:
            yield from (
                say("with the density" if len(densities) == 1 else "with the densities"),
                show(*densities),
            )
            formulas += tuple(densities)
        if set(used) - set(defined.values()) and "dimensions" not in told:
            told.add("dimensions")
            yield say("A vector of another length has the same density, with its own dimension.")
        found = (_explained(part) for formula in formulas for part in descend(formula))
        if new := {meaning: symbol for meaning, symbol in filter(None, found) if meaning not in told}:
            told.update(new)
            yield say(f"Here {' and '.join(f'{{}} is {meaning}' for meaning in new)}.", *new.values())


def _kind_of(definition: Formula) -> Hashable:
    """Of a density: its name, and which arguments are arrays."""
    applied = parts(parts(definition, "=")[0], "apply")
    head, *arguments = (part for part in applied if isinstance(part, Symbol))
    return head.letter, *(argument.bold for argument in arguments)


def _explained(part: Formula) -> tuple[str, Symbol] | None:
    """A function is known by its place, since a variable of the spec may have its name."""
    if isinstance(part, Symbol) and part.meaning == pi and part.letter.text != "π":
        return "the circle constant", part
    if isinstance(part, Symbol) and isinstance(part.meaning, tuple) and part.meaning[0] == "unit":
        return "the unit vector with a 1 at that index", part
    head = parts(part, "apply")[0]
    if head is not part and isinstance(head, Symbol) and head.meaning in GLYPHS:
        return (GLYPHS[str(head.meaning)].meaning, head) if head.letter.text != head.meaning else None
    return None
