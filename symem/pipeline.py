"""From the text of a spec to its derivation and its module, one call a stage."""

from __future__ import annotations

from dataclasses import replace

from symem.codegen import module
from symem.codegen.module import generate_predictor
from symem.codegen.verification import verify
from symem.expectation.expectation import expect
from symem.language.parser import parse_spec
from symem.maximization.derivation import Derivation, maximize
from symem.model.checks import check_spec
from symem.model.declare import declare
from symem.model.lowering import lower
from symem.render.document import update_texts

__all__ = ["derive", "generate", "generate_predictor"]


def derive(text: str, name: str = "<spec>", check: bool = True) -> Derivation:
    declarations = declare(parse_spec(text, name))
    model = lower(declarations)
    findings = check_spec(declarations)
    derivation = maximize(expect(model.with_sizes_at_most(findings.pinned)))
    return replace(derivation, notes=findings.conditioned, checks=verify(derivation) if check else ())


def generate(derivation: Derivation) -> str:
    return module.generate(derivation, update_texts(derivation))
