"""The textbook module for Laplace's method: the printed approximation, and a general maximiser."""

from __future__ import annotations

from symem.maximization.derivation import Derivation
from symem.render.chapters.laplace import LaplaceSections
from symem.render.chapters.sections import Sections
from symem.render.formula import Formula, parts
from symem.render.posterior.mixed import has_exact_observations
from symem.render.textbook.definitions import Definition, statements
from symem.render.textbook.joint import blocks_of
from symem.render.textbook.m_step import function_lines
from symem.render.textbook.module import Textbook
from symem.render.textbook.trees import NotCovered, bare
from symem.runtime.layout import LAPLACE


def textbook_of(derivation: Derivation) -> Textbook:
    if derivation.model.layout.approximation == LAPLACE:
        return LaplaceTextbook(LaplaceSections(derivation))
    return Textbook(Sections(derivation))


class LaplaceTextbook(Textbook):
    sections: LaplaceSections

    def __init__(self, sections: LaplaceSections) -> None:
        if has_exact_observations(sections.stage):
            raise NotCovered("an exact observation of latents that are integrated jointly")
        super().__init__(sections)
        system, code, value = sections.system, self.code, self.posteriors.value
        arrays = ", ".join(code.name(system.symbol(tensor)) for tensor in system.unknowns)
        repeated, log_joint, blocks = sections.formulas
        sides = (parts(formula, "=") for formula in (*repeated, *blocks))
        lines = statements([Definition(bare(left), value(right)) for left, right in sides], code)
        function, f = self.names.of("#log_joint", "log_joint"), self.names.of("#f", "f")
        lines.append(f"{f} = {code(value(log_joint))}")
        zeros = ", ".join(f"np.zeros({code.dimensions(tensor.shape)})" for tensor in system.unknowns)
        self.e_lines = [
            *function_lines(
                function, arrays, lines, f"{f}, *stacked({', '.join(map(code, blocks_of(system)))})"
            ),
            f"{self.objective} = laplace_integral({function}, [{zeros}]) + {self._objective()}",
        ]

    @property
    def log_likelihood(self) -> Formula:
        """Less the integral."""
        return self.sections.others

    def m_lines(self) -> list[str]:
        constants = self._start()[0]
        call = self._function("e_step", self.e_lines, [*self.shapes, *constants]).call
        box = self.updates.box(self.model.of_role("param"))
        function = self.names.of("#approximation", "approximation")
        slopes = f"lambda *at: numerical_derivatives({function}, *at)"
        return [
            *function_lines(function, box.arguments, box.entering, call),
            f"[{box.arguments}] = maximise({function}, {slopes}, {box.lists})",
            *box.entering,
        ]

    def trial_source(self) -> str:
        """`fit` gives the approximation alone."""
        return self._module(
            self.e_lines,
            ["return"],
            lambda e_step, _: [e_step, f"return {self.objective}"],
            lambda size: f"data[{size!r}]",
        )
