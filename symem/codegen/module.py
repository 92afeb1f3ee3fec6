"""A derivation as the text of a standalone module: the model's own steps first, the shared helpers below."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from importlib.resources import files
from string import Template
from textwrap import indent
from typing import Any

from symem.codegen import m_step, rounding
from symem.codegen.bundling import bundle
from symem.codegen.context import Context
from symem.codegen.describe import describe_function
from symem.codegen.e_step import NO_PLAN, StatisticsPass, constant_function, is_constant
from symem.codegen.program import laid_out
from symem.codegen.updates import ARGUMENTS, update_functions
from symem.expectation.plan import Plan
from symem.maximization.derivation import Derivation
from symem.maximization.steps import NumericStep, Step
from symem.runtime.layout import Variable


def generate(derivation: Derivation, formulas: Mapping[str, str]) -> str:
    """`formulas` has each parameter's update as plain text, to stand above its code."""
    code = Routines(derivation)
    code.write_fitter(formulas)
    imports, helpers = bundle(f"{code.steps}\n{code.wiring}")
    spec = derivation.model.declarations.spec
    return Template(
        files("symem.codegen").joinpath("module.template").read_text(encoding="utf-8")
    ).substitute(
        spec=indent(_as_text(spec.source.text.strip()), "    "),
        shapes=indent("\n".join(map(_shape_line, derivation.model.layout.variables.values())), "    "),
        imports=imports,
        steps=code.steps,
        helpers=helpers,
        wiring=code.wiring,
    )


def generate_predictor(derivation: Derivation) -> str:
    """A module with just `prepare` and `posteriors`, which also describes the cells that a fit leaves out."""
    code = Routines(derivation)
    plan = derivation.expectation.predictive_plan()
    code.finish(
        [code.named("describe", "describe", lambda name: describe_function(code.context, plan, name))]
    )
    imports, helpers = bundle(f"{code.steps}\n{code.wiring}")
    return "\n\n".join(
        [
            imports,
            code.steps,
            helpers,
            code.wiring,
            "prepare, posteriors = FITTER.prepare, FITTER.posteriors\n",
        ]
    )


class Routines:
    """The functions of a module in the order of its text, and what the runtime's `Fitter` calls them."""

    def __init__(self, derivation: Derivation) -> None:
        self.context = Context(derivation)
        self.roles: dict[str, str] = {}
        self.steps = ""

    def write_fitter(self, formulas: Mapping[str, str], complete_data_only: bool = False) -> None:
        context = self.context
        # The readers of statistics come first: the E-step then takes just those that are read.
        updates = self.updates(formulas)
        terms = m_step.q_terms(context)
        others = [
            self.named("value", "q_terms", lambda name: m_step.value_function(context, terms, name)),
            self.named("gradient", "q_slopes", lambda name: m_step.gradient_function(context, terms, name)),
            self.named("prior", "prior_terms", lambda name: m_step.prior_function(context, name)),
            self.named("fixes", "fixed_by_spec", lambda name: m_step.fixes_function(context, name)),
            self.named("moved_far", "moved_far", lambda name: rounding.moved_far_function(context, name)),
        ]
        main, *variants = self.expectations(complete_data_only)
        self.finish([main, *updates, *variants, *others])

    def finish(self, functions: list[str | None]) -> None:
        centres = self.named(
            "find_centres", "find_centres", lambda name: rounding.centres_function(self.context, name)
        )
        self.steps = "\n\n\n".join(filter(None, [*functions, centres]))

    def named(self, role: str, name: str, write: Callable[[str], str | None]) -> str | None:
        text = write(name := self.context.function_names.new(name))
        if text:
            self.roles[role] = name
        return text

    def updates(self, formulas: Mapping[str, str]) -> list[str]:
        def steps_of(step: Step) -> tuple[Step, ...]:
            return (step, *step.partners) if isinstance(step, NumericStep) else (step,)

        lines, functions = [], []
        for step in (own for merged in self.context.derivation.steps for own in steps_of(merged)):
            summary = "\n".join(
                dict.fromkeys(_as_text(formulas.get(p.name, p.name)) for p in step.block.params)
            )
            name, texts = update_functions(self.context, step, summary)
            lines.append(f"    params = params | {name}({ARGUMENTS})\n")
            functions += texts
        self.roles["maximise"] = name = self.context.function_names.new("maximise")
        summary = '    """Each update sees the new values of those before it."""\n'
        return [f"def {name}({ARGUMENTS}):\n{summary}{''.join(lines)}    return params", *functions]

    def expectations(self, complete_data_only: bool) -> list[str | None]:
        context, expectation = self.context, self.context.expectation
        cheap = rounding.cheap_plan(context)
        complete = expectation.planned(context.terms, with_gaps=False)
        texts, constants = [], {}

        def statistics_pass(role: str, plan: Plan, summary: str, **options: bool) -> None:
            key = tuple(term for term in plan.rest if is_constant(term))
            if key not in constants:
                name = context.function_names.new("constant_terms")
                text = constant_function(context, plan, name)
                constants[key] = (name if text else None, text)
            write = StatisticsPass(context, plan, **options).function
            texts.append(self.named(role, role, lambda name: write(name, summary, constants[key][0])))

        if cheap:
            summary = (
                "The E-step as two matrix products on each block: scores from features, then their totals."
            )
            statistics_pass("expect_centred", cheap, summary, cheap=True)
        summary = "The E-step from each row's own residuals, for where sums about one centre would cancel."
        statistics_pass(
            "expect",
            complete,
            summary if cheap else "The E-step: the expected statistics, and the log-likelihood.",
        )
        statistics_pass(
            "count", NO_PLAN, "The statistics of data that gives every latent a value.", with_gaps=True
        )
        if not complete_data_only:
            gaps = expectation.planned(context.terms, with_gaps=True)
            statistics_pass(
                "expect_with_gaps", gaps, "The E-step with missing cells or known labels.", with_gaps=True
            )
            texts.append(
                self.named("describe", "describe", lambda name: describe_function(context, gaps, name))
            )
        if cheap:
            texts.append(
                self.named(
                    "cancellation", "cancellation", lambda name: rounding.cancellation_function(context, name)
                )
            )
        return texts + [text for _, text in constants.values()]

    @property
    def wiring(self) -> str:
        derivation = self.context.derivation
        roles = ", ".join(f"{role}={name}" for role, name in sorted(self.roles.items()))
        values = {
            "NOTES": _code_of(derivation.notes),
            "LAYOUT": _code_of(derivation.model.layout),
            "FITTER": f"Fitter(LAYOUT, {roles})",
        }
        return "\n".join(f"{name} = {laid_out(code)}" for name, code in values.items())


def _code_of(value: Any) -> str:
    """Like repr, without the fields that are at their defaults."""
    if is_dataclass(value):
        parts = []
        for field in fields(value):
            own = getattr(value, field.name)
            default = field.default if field.default_factory is MISSING else field.default_factory()
            parts += [] if own == default else [f"{field.name}=" * (default is not MISSING) + _code_of(own)]
        return f"{type(value).__name__}({', '.join(parts)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_code_of(item)}" for key, item in value.items()) + "}"
    return repr(value)


def _as_text(text: str) -> str:
    """Safe inside a docstring."""
    escaped = text.replace("\\", "\\\\").replace('"""', '\\"\\"\\"').expandtabs(4)
    lines = ("".join(c if c.isprintable() else " " for c in line).rstrip() for line in escaped.splitlines())
    plain = "\n".join(lines)
    return plain + " " * plain.endswith('"')


def _shape_line(variable: Variable) -> str:
    shape = ", ".join(map(str, variable.shape))
    return f"{variable.role:7}{variable.name}: {f'({shape})' if shape else 'scalar'}, {variable.domain.kind}"
