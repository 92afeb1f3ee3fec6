"""The textbook module of variational EM. Its `e_step` renews the moments that it is given."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

from symem.algebra.nodes import calls, elements
from symem.expectation.moments import DEVIATION, Moment, stand_in
from symem.maximization.derivation import Derivation
from symem.render.chapters.variational import VariationalSections
from symem.render.formula import plus
from symem.render.outline import formulas_in
from symem.render.posterior.factors import is_chance
from symem.render.textbook.definitions import statements
from symem.render.textbook.module import Textbook
from symem.render.writing.plain import in_one_sequence


class VariationalTextbook(Textbook):
    """`init` may also give the moments, by their names in the module."""

    def __init__(self, derivation: Derivation) -> None:
        sections = VariationalSections(derivation, for_code=True)
        bare = copy(sections)  # the factors need one another, so no single order serves all their formulas
        bare.posterior = []
        super().__init__(bare)
        self.e_lines = []
        self.moments: dict[str, Moment] = {}
        for part in sections.e_step.parts:
            printed = self.posteriors.defined(formulas_in(sections.updates[part.name], with_methods=False))
            self.posteriors.definitions += printed
            self.code = replace(self.code, unbounded=self._limits())
            lines = statements(printed, self.code)
            if tables := sections.e_step.tables.get(part.name):  # 0 log 0 is 0
                entropy, chances = self.code.name(printed[-1].left), self.updates.name(tables[0].tensor)
                lines[-1] = f"{entropy} = special.entr({chances}).sum()"
                lines[-1] += f" + special.entr(1 - {chances}).sum()" * (len(tables) > 1)
            if part in sections.e_step.expectation.outer:
                own = {self.updates.name(in_one_sequence(m.tensor)): m for m in part.moments.found.values()}
                self.moments |= own
                if part.is_coupled:  # the copies start from where they were
                    lines = [line for line in lines if line.partition(" = ")[0] not in own]
            self.e_lines += lines
        bound = self.posteriors.value(plus(sections.objective, sections.entropies))
        self.e_lines.append(f"{self.objective} = {self.code(bound)}")
        definitions = self.posteriors.definitions
        self.quantities = list(dict.fromkeys([*(self.code.name(each.left) for each in definitions)]))
        arrays = (each.tensor for each in definitions if not each.arguments and each.tensor.role != "points")
        self.shapes |= {self.updates.name(tensor): tensor.shape for tensor in arrays}

    def _objective(self) -> str:
        return ""

    @property
    def carried(self) -> list[str]:
        return list(self.moments)

    def _start(self) -> tuple[list[str], list[str]]:
        names, lines = super()._start()
        return names, [*lines, *self._guesses()]

    def _guesses(self) -> Iterator[str]:
        generator = self.names.of("#generator", "rng")
        yield f"{generator} = np.random.default_rng(0)  # factors that are all alike would stay so"
        for name, moment in self.moments.items():
            yield f'{name} = np.array(init.get("{name}", {self._guess(moment, generator)}), float)'

    def _guess(self, moment: Moment, generator: str) -> str:
        shape, body = in_one_sequence(moment.tensor).shape, moment.term.body
        sizes = self.code.dimensions(shape)
        if moment.tensor == stand_in(elements(body)[0].tensor):
            return f"{generator}.normal(0, 0.1, {sizes})"
        if is_chance(moment) and not moment.term.indices:
            states, copies = self.code.size(shape[-1]), self.code.dimensions(shape[:-1])
            return f"{generator}.dirichlet(np.ones({states}), {copies})"
        if "inv" in calls(body):
            return f"np.zeros({sizes}) + np.eye({self.code.size(shape[-1])})"
        return f"np.{'ones' if calls(body).isdisjoint([DEVIATION, 'log', 'logdet']) else 'zeros'}({sizes})"
