"""The derivation as a user holds it: printed in any format, or as SymPy objects."""

from __future__ import annotations

import json
from functools import cached_property
from typing import Any

from sympy import Basic, Expr

from symem.errors import SymemError
from symem.maximization.derivation import Derivation
from symem.render.chapters.argument import ROUTES
from symem.render.chapters.domains import vectors
from symem.render.chapters.laplace import LaplaceSections
from symem.render.chapters.m_step import MStep
from symem.render.chapters.sections import Sections
from symem.render.chapters.variational import m_step_for, sections_for
from symem.render.formats.html import html_body, html_document
from symem.render.formats.latex import latex_document, latex_formula
from symem.render.formats.markdown import aligned, markdown_document
from symem.render.formats.text import text_document, text_formula
from symem.render.formula import Formula
from symem.render.objects import Objects
from symem.render.outline import Block, formulas_in, numbered, show
from symem.render.writing.notation import Notation
from symem.render.writing.style import Style
from symem.runtime.layout import LAPLACE

FORMATS = ("text", "latex", "markdown", "html", "json")


class DerivationDocument:
    """The model, the E-step, Q and the updates. With `steps`, a printed form gives the whole argument."""

    def __init__(self, derivation: Derivation, style: Style | None = None) -> None:
        self.derivation, self._style = derivation, style
        if style:
            Notation(derivation.expectation, style=style)  # a fault in it shows now

    def _sections(self) -> Sections:
        return sections_for(self.derivation, style=self._style)

    def render(
        self, format: str, steps: bool = False, route: str = "difference", standalone: bool = False
    ) -> str:
        """`route` is the way to the lower bound. With `standalone`, LaTeX is a whole document."""
        if format not in FORMATS:
            raise SymemError(f"there is no format {format!r}", f"choose one of {', '.join(FORMATS)}")
        sections = self._sections()
        blocks = _document(sections, steps, route, numbers_all=format in ("latex", "html"))
        if format == "json":
            return json.dumps(_summary(sections), indent=2) + "\n"
        if format == "latex":
            return latex_document(blocks, standalone, sections.title)
        if format == "html":
            return html_document(blocks, sections.title)
        return text_document(blocks) if format == "text" else markdown_document(blocks)

    def text(self, steps: bool = False, route: str = "difference") -> str:
        return self.render("text", steps, route)

    def latex(self, steps: bool = False, route: str = "difference", standalone: bool = False) -> str:
        return self.render("latex", steps, route, standalone)

    def markdown(self, steps: bool = False, route: str = "difference") -> str:
        return self.render("markdown", steps, route)

    def html(self, steps: bool = False, route: str = "difference") -> str:
        return self.render("html", steps, route)

    def html_body(self, steps: bool = False, route: str = "difference") -> str:
        """One element with its own style, to embed in another page."""
        return html_body(_document(self._sections(), steps, route, numbers_all=True))

    @cached_property
    def _objects(self) -> Objects:
        if self.derivation.model.layout.approximation == LAPLACE:
            raise SymemError(
                "Laplace's method has no Q and no updates", "print the derivation to see its score"
            )
        return Objects(self.derivation)

    @property
    def Q(self) -> Expr:
        """Q as a function of the parameters, in the symbols that `posterior` defines."""
        return self._objects.objective()

    @property
    def updates(self) -> dict[str, Basic]:
        """The new value of an element of each parameter, or the equation that it solves."""
        return self._objects.updates()

    @property
    def elements(self) -> dict[str, Expr]:
        """The element that each update is for, such as mu[k, r]."""
        return self._objects.elements()

    @property
    def posterior(self) -> dict[Expr, Expr]:
        """The quantities of the E-step, such as gamma[j, k], each with its value."""
        return self._objects.posterior()

    def __str__(self) -> str:
        return self.text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.html_body()

    def _repr_latex_(self) -> str:
        return f"$${aligned(show(*formulas_in(self._sections().results)))}$$"


def _document(sections: Sections, steps: bool, route: str, numbers_all: bool) -> list[Block]:
    if route not in ROUTES:
        raise SymemError(f"there is no route {route!r}", f"choose {' or '.join(ROUTES)}")
    return numbered(sections.document(steps, route), numbers_all)


def _printed(*formulas: Formula) -> dict[str, str]:
    return {
        "latex": r", \quad ".join(map(latex_formula, formulas)),
        "text": ",  ".join(map(text_formula, formulas)),
    }


def _printed_updates(m_step: MStep) -> dict[str, dict[str, str]]:
    updates: dict[str, Any] = {}
    for number, step in enumerate(m_step.derivation.steps):
        for update in m_step.updates[number]:
            printed = _printed(
                m_step.equation(number, update), *m_step.definitions(number, update), *m_step.counts(update)
            )
            for param in update.params:
                updates |= dict.fromkeys(
                    m_step.derivation.model.members(param), {"kind": step.kind(param), **printed}
                )
    return updates


def _summary(sections: Sections) -> dict[str, Any]:
    derivation, posterior = sections.derivation, formulas_in(sections.posterior)
    if isinstance(sections, LaplaceSections):
        update = {"kind": "numeric", **_printed(sections.stationary)}
        names = list(derivation.model.layout.of_role("param"))
        own: dict[str, Any] = {"Q": _printed(sections.approximation), "updates": dict.fromkeys(names, update)}
        own |= {"order": [names], "conditional": False}
    else:
        own = {}
    return {
        "model": sections.title,
        "approximation": derivation.model.layout.approximation,
        "posterior": list(map(_printed, [*sections.notation.densities_in(posterior), *posterior])),
        "vectors": [_printed(formula) for formula in formulas_in(vectors(sections.notation))],
        "Q": _printed(sections.objective),
        "updates": _printed_updates(sections.m_step),
        "order": [
            [name for param in step.block.params for name in derivation.model.members(param)]
            for step in derivation.steps
        ],
        "conditional": bool(derivation.cycles),
        "notes": derivation.notes,
        "checks": derivation.checks,
    } | own


def update_texts(derivation: Derivation) -> dict[str, str]:
    """Each parameter's update on one line, to stand above its code."""
    m_step = m_step_for(derivation)
    return {name: update["text"] for name, update in _printed_updates(m_step).items()}
