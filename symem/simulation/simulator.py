"""From parameters and covariates to values of all the other variables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.data.wording import declared
from symem.errors import DataError, SpecError, SymemError
from symem.language import syntax
from symem.model.interpret_densities import lies_in
from symem.model.interpret_program import Names, Program, root_of
from symem.model.redrawing import truncations
from symem.model.sites import indices_of, sites
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Array, Arrays, Layout, Variable
from symem.simulation.cells import sparse_draws
from symem.simulation.context import Context
from symem.simulation.design import check_memory, join_sequences, split_sequences
from symem.simulation.draws import Draw, keeps_part_of_value, run_jobs
from symem.simulation.jobs import in_order
from symem.simulation.outcomes import Facts, determine
from symem.simulation.rejection import Condition, Repeated, independent_units, with_truncation
from symem.simulation.terms import spread
from symem.simulation.tracing import cell_numbers
from symem.simulation.translation import Translator, WholeSequence
from symem.simulation.world import World, plainest, program_of, world_of


class Simulator:
    """Of one spec. A spec that can never be simulated is refused at once."""

    def __init__(self, program: Program, layout: Layout) -> None:
        self.layout = replace(layout, variables=program.variables)
        self.program, self.sites = program, list(sites(program.declarations.spec.statements))
        laws = [law for law in program.laws.values() if law.variable.role != "param"]
        self.drawn = frozenset(law.variable.name for law in laws)
        self.draw_sites = [site for site in self.sites if any(site.statement is law.draw for law in laws)]
        self.truncations = truncations(program, self.sites, layout.rows)
        facts = Facts(program, self.sites)
        for names, site in facts.open:
            if not facts.is_discrete(site):
                raise facts.refusal(names, site)
        for site in self.sites:
            if isinstance(site.statement, syntax.Factor) and not self.drawn:
                raise SpecError(
                    "this cannot be simulated: factors score the data, and do not say how to draw it",
                    "write the model with ~, or draw the data in your own code from the fit's parameters",
                    site.statement.span,
                )
            if isinstance(site.statement, syntax.Factor) and site.reads(program) & self.drawn:
                raise SpecError(
                    "this cannot be simulated: a factor changes the distribution of what it mentions",
                    "write it as a distribution, or simulate a copy of the spec without it",
                    site.statement.span,
                )
        produced = self.drawn - {law.variable.name for law in laws if keeps_part_of_value(law)}
        read = {name for site in self.sites for name in site.reads(program)}
        self.needed = program.having_role((read | self.drawn) - produced - facts.outcomes.keys(), "data")
        whole = {law.variable.name for law in laws if not indices_of(law.draw.target)}
        counts = [] if layout.truncated or layout.has_sequences else layout.observed
        # These can be drawn last, a few cells at a time.
        self.unread = [n for n in counts if n not in read | whole and layout.variables[n].domain.discrete]

    def require(self, given: Iterable[str]) -> None:
        """Refuses parameters that are left out, ahead of the sizes that would follow from them."""
        fixes = (site.statement for site in self.sites if isinstance(site.statement, syntax.Fix))
        known = {*given, *(root_of(fix.target).span.text for fix in fixes)}
        if known <= self.layout.of_role("param").keys():  # a misspelt name has its own message
            _refuse_unset([each for name, each in self.layout.of_role("param").items() if name not in known])

    @np.errstate(all="ignore")
    def run(self, params: Arrays, design: Dataset, rng: np.random.Generator) -> tuple[Arrays, list[str]]:
        """The data and the latents, as a generated module takes them, and notes on what was assumed.

        `params` may leave out, or have NaN for, what the spec fixes.
        """
        try:
            return self._run(params, design, rng, frozenset())
        except WholeSequence:
            if self.layout.group:  # whose latents the sequences share
                raise
            runs = [self.run(params, single, rng) for single in split_sequences(self.layout, design)]
            notes = list(dict.fromkeys(note for _, own in runs for note in own))
            return join_sequences(self.layout, [arrays for arrays, _ in runs]), notes
        except (ValueError, ArithmeticError) as error:  # NumPy's word on an argument
            raise DataError(f"the simulation failed: {error}", "check the parameters and the data") from error

    def _run(
        self, params: Arrays, design: Dataset, rng: np.random.Generator, kept: Names
    ) -> tuple[Arrays, list[str]]:
        sparse = [name for name in self.unread if is_sparse(design.arrays.get(name))]
        world = world_of(self.program, self.layout, params, design, self.drawn.difference(sparse), rng)
        facts = Facts(self.program, self.sites, kept)
        translator = Translator(world)
        self._apply_fixes(translator)
        sites = (
            s for s in self.draw_sites if self.program.laws[id(s.statement)].variable.name in world.drawn
        )
        draws = [Draw(Context(site, translator)) for site in sites]
        dense = [name for name in self.layout.observed if name not in sparse]
        notes = list(filter(None, (_start_unreached(world, name, draws) for name in dense)))
        undetermined = facts.open
        if not undetermined:
            self._draw(draws, facts, translator)
            undetermined = [
                ([name], own[0]) for name, own in facts.outcomes.items() if not determine(world, name, own)
            ]
        for names, site in undetermined:
            if not facts.is_discrete(site) or any(_is_unknown(design, name) for name in names):
                raise facts.refusal(names, site)
            return self._run(params, design, rng, kept.union(names))
        for name in sparse:
            if (matrix := sparse_draws(world, name)) is None:
                check_memory(self.layout, design.sizes, {})
                arrays = design.arrays | {name: np.asarray(design.arrays[name])}
                return self._run(params, replace(design, arrays=arrays), rng, kept)
            world.arrays[name] = matrix
        if kept:
            notes.append(f"The latents were drawn to agree with the given {' and '.join(sorted(kept))}.")
        for name in self.layout.observed:
            variable, values = self.layout.variables[name], world.arrays[name]
            values = np.append(values.data, 0) if name in sparse else values
            if not variable.domain.symmetric and not lies_in(values, variable.domain):
                notes.append(f"{name} is declared {variable.domain.kind}, but some of its draws are not.")
        present = self.drawn | facts.outcomes.keys() | design.arrays.keys()
        return {name: array for name, array in world.arrays.items() if name in present}, notes

    def _draw(self, draws: list[Draw], facts: Facts, translator: Translator) -> None:
        jobs = in_order(with_truncation(draws, self.truncations))
        conditions = [
            Condition(Context(site, translator), site.statement.condition)
            for site in facts.conditions
            if isinstance(site.statement, syntax.Observe)
        ]
        if conditions:
            units = independent_units(
                translator.world, [each.context for each in draws] + [each.context for each in conditions]
            )
            jobs = [Repeated(jobs, conditions, units)]
        run_jobs(jobs, draws)

    def world(self, params: Arrays, design: Dataset, rng: np.random.Generator) -> World:
        return world_of(self.program, self.layout, params, design, self.drawn, rng)

    def _apply_fixes(self, translator: Translator) -> None:
        world, parameters = translator.world, self.layout.of_role("param")
        changing = replace(world, drawn=frozenset(parameters))
        for site in self.sites:
            if isinstance(fix := site.statement, syntax.Fix):
                _apply_fix(Context(site, Translator(changing)), fix)
        for name in (name for name in parameters if parameters[name].domain.symmetric):
            array = world.arrays[name]
            array[...] = np.where(np.isnan(array), array.mT, array)
        _refuse_unset([each for name, each in parameters.items() if _has_gaps(world.arrays[name])])


def _has_gaps(values: Array) -> bool:
    return not is_sparse(values) and bool(np.isnan(values).any())


def _refuse_unset(unset: list[Variable]) -> None:
    if unset:
        example = ", ".join(f'"{variable.name}": ...' for variable in unset)
        raise SymemError(
            f"the simulation needs values of {', '.join(map(declared, unset))}",
            f"give them as in --params '{{{example}}}', or simulate from a fit",
        )


def _apply_fix(context: Context, fix: syntax.Fix) -> None:
    target, turns = context.term(fix.target), context.turns
    if target.view is None or not turns.turns:
        return
    array, cells = target.view.array, cell_numbers(target.view).each(turns)
    values = spread(context.term(fix.value), target.shape).each(turns)
    given = array.flat[cells.ravel()].reshape(cells.shape)
    if not (np.isnan(given) | np.isclose(given, values, atol=0)).all():
        remedy = "give the value that the spec fixes, or null"
        raise SpecError(f"the value given for {target.view.drawn} contradicts this line", remedy, fix.span)
    array.flat[cells.ravel()] = values.ravel()


def _is_unknown(design: Dataset, name: str) -> bool:
    return name not in design.arrays or bool(is_missing(design.arrays[name]).any())


def _start_unreached(world: World, name: str, draws: list[Draw]) -> str | None:
    """Fills the cells that neither a statement nor the data does, such as x[0] of an autoregression."""
    variable, array = world.layout.variables[name], world.arrays[name]
    empty = np.array(is_missing(array))
    start = plainest(variable, array)
    np.copyto(array, start, where=empty)
    for draw in draws:
        if draw.law.variable.name == name:
            draw.cross_out(empty)
    if not empty.any():
        return None
    value = f"{start.flat[0]:g}" if not start.ndim else str(start.tolist())
    return f"Cells of {name} that the spec does not draw are set to {value}. To choose them, give data."


@lru_cache(maxsize=8)
def simulator_of(model: CompiledModel) -> Simulator:
    return Simulator(program_of(model), model.layout)
