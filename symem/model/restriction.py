"""Restricted likelihood (REML) as another spec, in which the fixed effects are latents of density 1."""

from __future__ import annotations

import re
from collections.abc import Collection

from sympy import Mul, Symbol

from symem.algebra.calculus import degree
from symem.algebra.nodes import Tensor, call, elements, is_call, roles, tensors
from symem.algebra.partials import partials
from symem.algebra.terms import Term, expand
from symem.errors import SpecError
from symem.language import syntax
from symem.model.factors import Factor, Model


def fixed_effects(model: Model) -> list[str]:
    """The real parameters that are linear in means of normals, with coefficients that the data gives."""
    found = []
    for param in (param for param in model.of_role("param") if param.domain.kind == "real"):
        own = [factor for factor in model.factors if factor.reads(param)]
        uses, fixes = ([f for f in own if (f.kind == "fix") == is_fix] for is_fix in (False, True))
        if not all(factor.kind == "draw" and _is_linear_in_mean(param, factor) for factor in uses):
            continue
        if fixes and param.shape:
            cause = f"REML integrates out all of {param.name}, and this line holds some of it"
            raise SpecError(cause, "declare the known elements apart, with let or as data", fixes[0].span)
        found += [param.name] * (not fixes)
    return found


def _is_linear_in_mean(param: Tensor, draw: Factor) -> bool:
    assert draw.target is not None
    for term in expand([Term(draw.value, draw.plates)]):
        own = term.split(lambda factor: param in tensors(factor))[0]
        powers = [factor.as_base_exp() for factor in Mul.make_args(own)]
        if own == 1:
            continue
        if sum(power for _, power in powers) != 2 or "latent" in roles(draw.guard):
            return False
        for residual, _ in powers:
            slopes = [
                Mul(each.term.body, *each.cells[0].indices) for each in partials([Term(residual)], [param], 1)
            ]
            is_known = all(roles(slope).isdisjoint(["param", "latent"]) for slope in slopes)
            if not (is_call(residual, "group") and draw.target.tensor in tensors(residual)):
                return False
            if not is_known or degree(residual, [param]) != 1:
                return False
    return True


def design_columns(model: Model, names: Collection[str]) -> set[str]:
    """What multiplies each fixed effect, and what picks its element, without indices."""
    columns = set()
    for draw in model.of_kind("draw"):
        factors = (f for term in expand([Term(draw.value, draw.plates)]) for f in term.factors)
        residuals = [Term(base) for f in factors if is_call(base := f.as_base_exp()[0], "group")]
        for (cell,), slope in partials(residuals, [model.tensors[name] for name in names], 1):
            picked = (call("factor", place) for place in cell.indices if tensors(place))
            column = Mul(-slope.body, draw.guard, *picked)
            bare = {found: Symbol(found.tensor.name) for found in elements(column)}
            columns.add(str(column.xreplace(bare)))
    return columns


def restricted_text(spec: syntax.Spec, names: Collection[str]) -> str:
    """Every statement keeps its line. Parameters are declared anew at the end, and nothing is reported."""
    text = spec.source.text
    margin = re.search(r"^([ \t]*)[^\s#]", text, re.MULTILINE)
    params = [each for each in spec.declarations if each.role == "param"]
    ends = [(each.span.start, each.domain.span.end) for each in params]
    for start, end in [*ends, *((line.span.start, line.span.end) for line in spec.reports)]:
        start = text.rfind("\n", 0, start) + 1
        text = text[:start] + re.sub(r".", " ", text[start:end]) + text[end:]
    lines = [
        f"{'latent' if each.name.name in names else 'param'} {each.span.text}: {each.domain.span.text}"
        for each in params
    ]
    lines += [f"{name} ~ Flat()" for name in names]
    return text + "".join(f"{margin[1] if margin else ''}{line}\n" for line in lines)
