"""From the text of a spec to its derivation and its module, one call a stage."""

from __future__ import annotations

import gc
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from symem.algebra.terms import MOST_TERMS, TooManyTerms
from symem.checking.printed import check_print
from symem.checking.printed_bound import check_printed_bound
from symem.checking.trial import own_fault
from symem.checking.verification import verify
from symem.codegen import module
from symem.codegen.grids import generate_on_grids
from symem.errors import SpecError
from symem.expectation.expectation import Expectation, expect
from symem.expectation.mean_field import MeanField, mean_field, with_factors_to_add
from symem.language.parser import parse_spec
from symem.maximization.derivation import Derivation, maximize, maximize_without_margins
from symem.maximization.steps import SimplexStep
from symem.model.checks import check_spec
from symem.model.declare import declare
from symem.model.factors import Model
from symem.model.lowering import lower
from symem.model.parts import in_parts
from symem.model.reports import check_reports
from symem.model.restriction import fixed_effects, restricted_text
from symem.model.sparse_tables import check_sparse_tables, on_reached_cells, sparse_tables
from symem.posteriors import TIERS
from symem.posteriors.grids import on_grids
from symem.render.document import update_texts
from symem.render.textbook.laplace import textbook_of
from symem.render.textbook.trees import NotCovered
from symem.render.textbook.variational import VariationalTextbook
from symem.runtime.layout import VARIATIONAL, Join


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A stage makes millions of objects and few cycles. Searching them took a sixth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def _refusing_the_unmanageable() -> Iterator[None]:
    """Any stage can meet these, since derivatives and expectations are larger than the spec."""
    try:
        with _without_collecting():
            yield
    except TooManyTerms:
        cause = f"the derivation multiplies out to more than the limit of {MOST_TERMS:,} terms"
        raise SpecError(cause, "use arrays and loops in place of repeated terms", None) from None
    except RecursionError:
        cause = "the formulas of the derivation are nested too deeply"
        raise SpecError(cause, "use fewer functions of functions, or loops in their place", None) from None
    except AssertionError as fault:
        raise own_fault(f"no code can be written for this spec: {fault}") from fault


@_refusing_the_unmanageable()
def derive(
    text: str, name: str = "<spec>", check: bool = True, restricted: tuple[str, ...] = ()
) -> Derivation:
    declarations = replace(declare(parse_spec(text, name)), restricted=restricted)
    model = lower(declarations)
    check_reports(declarations)
    check_sparse_tables(model)
    findings = check_spec(declarations)
    derivation = maximize(_expectation(model.with_sizes_at_most(findings.pinned)))
    derivation = replace(derivation, notes=findings.conditioned)
    if not check:
        return derivation
    derivation = replace(derivation, code=generate(derivation, whole_tables=True))
    return replace(derivation, checks=verify(derivation))


def _expectation(model: Model) -> Expectation:
    if model.layout.approximation == VARIATIONAL:
        return mean_field(model, TIERS)
    try:
        return expect(model, TIERS)
    except SpecError as refusal:
        raise with_factors_to_add(refusal, model, TIERS) from None


@_refusing_the_unmanageable()
def restrict(text: str, name: str, held: Collection[str]) -> str:
    """The spec for REML. Its last line is a comment that names the fixed effects."""
    declarations = declare(parse_spec(text, name))
    effects = [effect for effect in fixed_effects(lower(declarations)) if effect not in held]
    return f"{restricted_text(declarations.spec, effects)}# {' '.join(effects)}\n"


@_refusing_the_unmanageable()
def with_print_checked(derivation: Derivation) -> Derivation:
    """A fit prints nothing, so this is left until the derivation is shown."""
    check = check_printed_bound if derivation.model.layout.approximation == VARIATIONAL else check_print
    return replace(derivation, checks=derivation.checks + check(derivation))


@_refusing_the_unmanageable()
def generate_textbook(derivation: Derivation) -> str:
    try:
        if derivation.model.layout.approximation == VARIATIONAL:
            return VariationalTextbook(derivation).source()
        return textbook_of(derivation).source()
    except NotCovered as step:
        cause = f"this derivation has {step}, which has no short formula to write as a textbook module"
        raise SpecError(cause, "generate the fast module, which serves every spec", None) from None


@_refusing_the_unmanageable()
def generate(derivation: Derivation, sparse: tuple[str, ...] = (), whole_tables: bool = False) -> str:
    """`sparse` names the data whose sums are to run over its filled cells."""
    if derivation.code and not sparse and (whole_tables or not sparse_tables(derivation.model)):
        return derivation.code
    formulas, derivation = update_texts(derivation), derivation if whole_tables else _on_cells(derivation)
    if sparse:
        model = replace(derivation.model, layout=replace(derivation.model.layout, sparse=sparse))
        derivation = replace(derivation, expectation=replace(derivation.expectation, model=model))
    return module.generate(derivation, formulas)


@_refusing_the_unmanageable()
def generate_for_parts(derivation: Derivation, joins: tuple[Join, ...]) -> str:
    model = in_parts(derivation.expectation.written, joins)
    found = replace(maximize(expect(model, TIERS)), notes=derivation.notes)
    return module.generate(_on_cells(found), update_texts(derivation))


def generate_grids(derivation: Derivation) -> str:
    """Empty if no integral of the model suits a shared grid."""
    with suppress(SpecError), _refusing_the_unmanageable():
        if model := on_grids(derivation.expectation):
            return generate_on_grids(maximize_without_margins(expect(model, TIERS)))
    return ""


@_refusing_the_unmanageable()
def generate_predictor(derivation: Derivation) -> str:
    return module.generate_predictor(_on_cells(derivation))


@_refusing_the_unmanageable()
def generate_summing(derivation: Derivation) -> str:
    assert isinstance(derivation.expectation, MeanField)
    return module.generate_bare(maximize(derivation.expectation.summing()))


def _on_cells(derivation: Derivation) -> Derivation:
    """The same derivation, with each sparse parameter as the vector of its reached cells."""
    if not (tables := sparse_tables(derivation.model)):
        return derivation
    found = maximize(expect(on_reached_cells(derivation.expectation.written), TIERS))
    for name in (table.name for table in tables):
        if not isinstance(found.step_of(found.model.tensors[name]), SimplexStep):
            cause = f"{name} is sparse, but its update is not a ratio of expected counts"
            raise SpecError(cause, "leave out `sparse`", found.model.declarations.spans[name])
    return replace(found, notes=derivation.notes)
