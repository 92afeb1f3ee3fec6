"""From the text of a spec to its derivation and its module, one call a stage."""

from __future__ import annotations

from dataclasses import replace

from symem.codegen import module
from symem.expectation.expectation import expect
from symem.language.parser import parse_spec
from symem.maximization.derivation import Derivation, maximize
from symem.model.checks import check_spec
from symem.model.declare import declare
from symem.model.lowering import lower


def derive(text: str, name: str = "<spec>", check: bool = True) -> Derivation:
    declarations = declare(parse_spec(text, name))
    model = lower(declarations)
    findings = check_spec(declarations)
    derivation = replace(maximize(expect(model)), notes=findings.conditioned)
    return derivation


def generate(derivation: Derivation) -> str:
    return module.generate(derivation, {})
