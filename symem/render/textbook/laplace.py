"""The textbook module for Laplace's method: the printed approximation, and a general maximiser."""

from __future__ import annotations

from symem.maximization.derivation import Derivation
from symem.render.chapters.laplace import LaplaceSections
from symem.render.chapters.sections import Sections
from symem.render.formula import Formula, parts
from symem.render.posterior.mixed import has_exact_observations
from symem.render.textbook.definitions import Definition, statements
from symem.render.textbook.joint import blocks_of
from symem.render.textbook.m_step import COORDINATES, as_bound, function_lines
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
            f"{self.objective} = laplace({function}, [{zeros}]) + {self._objective()}",
        ]

    @property
    def log_likelihood(self) -> Formula:
        """Less the integral."""
        return self.sections.others

    def m_lines(self) -> list[str]:
        constants = self._start()[0]
        call = self._function("e_step", self.e_lines, [*self.shapes, *constants]).call
        free, starts, lows, highs, entering = (list[str]() for _ in range(5))
        for tensor in self.model.of_role("param"):
            name, own, is_held = (
                self.updates.name(tensor),
                COORDINATES.get(tensor.domain.kind),
                tensor in self.updates.held,
            )
            if tensor.domain.trailing_axes and (is_held or not own):
                raise NotCovered(f"a numeric update of such a {tensor.domain.kind}")
            free.append(self.updates.name(tensor, "_free") if own else name)
            starts.append(own.start.format(name) if own else name)
            entering += [f"{name} = {own.value.format(name, free[-1])}"] if own else []
            ends = map(as_bound, own.ends if own else (tensor.domain.low, tensor.domain.high))
            for bounds, end in zip((lows, highs), ends, strict=True):
                fixed = self.updates.name(tensor, "_fixed")
                bounds.append(f"np.where(np.isnan({fixed}), {end}, {fixed})" if is_held else end)
        function, arguments = self.names.of("#approximation", "approximation"), ", ".join(free)
        lists = ", ".join(f"[{', '.join(items)}]" for items in (starts, lows, highs))
        slopes = f"lambda *at: numerical_derivatives({function}, *at)"
        return [
            *function_lines(function, arguments, entering, call),
            f"[{arguments}] = maximise({function}, {slopes}, {lists})",
            *entering,
        ]

    def trial_source(self) -> str:
        """`fit` gives the approximation alone."""
        return self._module(
            self.e_lines,
            ["return"],
            lambda e_step, _: [e_step, f"return {self.objective}"],
            lambda size: f"data[{size!r}]",
        )
