"""The functions of a module, and the roles under which the runtime's `Fitter` calls them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import partial
from typing import Any

from symem.algebra.nodes import find_calls, has_params
from symem.algebra.terms import Term
from symem.backends.bundling import runtime_imports
from symem.backends.loading import LOOPS_HEADING
from symem.backends.loops import in_loops
from symem.backends.source import function_source, laid_out
from symem.codegen import m_step, rounding
from symem.codegen.arguments import arguments_function
from symem.codegen.context import Context, spec_names
from symem.codegen.describe import describe_function
from symem.codegen.e_step import NO_PLAN, StatisticsPass, constant_function, is_constant
from symem.codegen.score import prior_gradient_function, score_function
from symem.codegen.updates import update_functions
from symem.expectation.joint import nested_integrals
from symem.expectation.plan import Plan
from symem.maximization.derivation import Derivation
from symem.maximization.steps import NumericStep
from symem.model.description import full_layout
from symem.model.rows import has_params_by_row
from symem.posteriors.regressions import is_a_regression, spreads_of_latents
from symem.posteriors.sparse import SparseGaussian
from symem.runtime.fitter import Methods
from symem.runtime.layout import LAPLACE, Axis

SUMMARIES = {
    "expect_centred": "The E-step as two matrix products a block: scores from features, then their totals.",
    "expect": "The E-step: the expected statistics, with residuals about `anchor`, and the log-likelihood.",
    "expect_with_gaps": "The E-step with missing cells or known labels.",
    "count": "The statistics of data that gives every latent a value.",
}


class Routines:
    """With `only_climbs`, it leaves out what a climb does not run."""

    def __init__(self, derivation: Derivation, only_climbs: bool = False) -> None:
        self.context, self.is_bare = Context(derivation), only_climbs
        self.functions: dict[str, str] = {}  # by role
        self.names: dict[str, str] = {}
        self.constants: dict[tuple[Term, ...], str | None] = {}
        self.helpers: list[str] = []

    def add(self, role: str, write: Callable[..., str | None], name: str = "") -> None:
        name = self.context.function_names.new(name or role)
        if text := write(self.context, name=name):
            self.functions[role], self.names[role] = text, name

    def write_fitter(self, formulas: Mapping[str, str]) -> Routines:
        context, expectation = self.context, self.context.expectation
        # The readers of statistics come first: the E-step then takes just those that are read.
        self.add("maximise", partial(self._updates, formulas=formulas))
        terms = m_step.q_terms(context)
        self.add("value", partial(m_step.value_function, terms=terms), "q_terms")
        self.add("gradient", partial(m_step.gradient_function, terms=terms), "q_slopes")
        self.add("prior", m_step.prior_function, "prior_terms")
        if self._is_laplace:
            self.add("prior_gradient", prior_gradient_function)
        self.add("margins", m_step.margins_function, "all_margins")
        if context.margins:
            self.names["projected_step"] = "projected_score_step"
        self.add("fixes", m_step.fixes_function, "fixed_by_spec")
        self.add("moved_far", rounding.moved_far_function)

        is_closed = not (context.keeps_rows or context.labelled("anchor") or context.labelled("centre"))
        context.cuts_rows = is_closed and has_params_by_row(context.model)
        if cheap := rounding.cheap_plan(context):
            self._statistics("expect_centred", cheap, cheap=True)
            self.add("cancellation", rounding.cancellation_function)
        self._statistics("expect", complete := expectation.planned(context.joint, with_gaps=False))
        self._statistics("count", NO_PLAN, with_gaps=True)
        with_gaps = expectation.planned(context.joint, with_gaps=True)
        self._statistics("expect_with_gaps", with_gaps, with_gaps=True)
        if not self.is_bare:
            self.add("arguments", arguments_function, "faulty_arguments")
            self.add("describe_with_gaps", partial(describe_function, plan=with_gaps))
            if expectation.promoted or context.model.layout.sparse:  # gaps can make it far dearer
                self.add("describe", partial(describe_function, plan=complete))
        elif None in context.model.truncations or context.model.layout.joint:
            self.add("describe", partial(describe_function, plan=complete))
        self.add("find_centres", rounding.centres_function)
        shared = (tensor for role in ("statistic", "centre", "anchor") for tensor in context.labelled(role))
        is_added = all(set(tensor.shape).isdisjoint(context.model.joined_axes) for tensor in shared)
        assert is_added, "what its parts share has an axis that each has for itself"
        return self

    def write_predictor(self) -> Routines:
        plan = self.context.expectation.predictive_plan()
        self.add("describe_with_gaps", partial(describe_function, plan=plan))
        self.add("find_centres", rounding.centres_function)
        return self

    def _updates(self, context: Context, name: str, formulas: Mapping[str, str]) -> str:
        calls, functions = [], []
        for merged in context.derivation.steps:
            for step in (merged, *merged.partners) if isinstance(merged, NumericStep) else (merged,):
                printed = [formulas.get(context.model.members(param)[0], "") for param in step.block.params]
                summary = "\n".join(dict.fromkeys(printed))
                update, texts = update_functions(context, step, summary)
                calls.append(f"params | {update}(stats, params, free)")
                functions += texts
        lines = [
            f"def {name}(stats, params, free):",
            '"""The M-step. Each update sees the new values of those before it."""',
            *(f"params = {call}" for call in calls[:-1]),
            f"return {calls[-1]}",
        ]
        return "\n\n\n".join(["\n    ".join(lines), *functions])

    def _statistics(self, role: str, plan: Plan, **options: bool) -> None:
        terms = tuple(term for term in plan.rest if is_constant(term))
        if terms and terms not in self.constants:
            hint = "constant_terms_with_gaps" if options.get("with_gaps") else "constant_terms"
            self.constants[terms] = name = self.context.function_names.new(hint)
            self.helpers.append(constant_function(self.context, terms, name))
        if self._is_laplace and plan is not NO_PLAN:
            self.add(role, partial(score_function, plan=plan, constant=self.constants.get(terms)))
            return
        write = StatisticsPass(self.context, plan, **options).function
        self.add(role, lambda context, name: write(name, SUMMARIES[role], self.constants.get(terms)))

    @property
    def _is_laplace(self) -> bool:
        return self.context.model.layout.approximation == LAPLACE

    @property
    def steps(self) -> str:
        """The usual E-step and the M-step lead."""
        leading = ["expect_centred" if "expect_centred" in self.functions else "expect", "maximise"]
        order = dict.fromkeys(role for role in [*leading, *self.functions] if role in self.functions)
        return "\n\n\n".join([*(self.functions[role] for role in order), *self.helpers])

    @property
    def loops(self) -> str:
        """The end of a module, which puts functions with loops in the place of those that iterations run."""
        seldom = {self.names.get(role) for role in ("count", "arguments", "describe", "describe_with_gaps")}
        limits: dict[tuple[Axis, ...], int] = {}
        compilers = [
            each for each in self.context.compilers if each.program.regions[0].name.detail not in seldom
        ]
        routines = [] if self._is_laplace else [own for each in compilers if (own := in_loops(each, limits))]
        if not routines:
            return ""
        names = {routine.name.detail for routine in routines}
        roles = "".join(f", {role}={name}" for role, name in sorted(self.names.items()) if name in names)
        functions = [function_source(each, "As above.", spec_names(self.context.model)) for each in routines]
        body = "\n\n\n".join([*functions, f"LOOP_LIMITS = {limits!r}\nFITTER = replace(FITTER{roles})\n"])
        imports = "from dataclasses import replace\n\nfrom symem.kernels.loops import compact, in_one_loop"
        return f"{LOOPS_HEADING}{imports}\n\n\n{body}"

    @property
    def bare(self) -> str:
        """A module with nothing but the fitter."""
        body = f"{self.steps}\n\n\n{self.wiring}\n"
        return f"{runtime_imports(body)}\n\n\n{body}"

    @property
    def _methods(self) -> Methods:
        nodes = self.context.expectation.plan_with_gaps.nodes
        return Methods(
            softmax=any(node.enumerates for node in nodes),
            recursion=any(node.is_finite_chain for node in nodes),
            gaussian=any(node.is_normal and not any(node.lags) for node in nodes),
            pairs=any(compiler.has_pairs for compiler in self.context.compilers),
            cuts_rows=self.context.cuts_rows,
            newton=any(isinstance(step, NumericStep) for step in self.context.derivation.steps),
            nested_integrals=nested_integrals(self.context.expectation.plan),
            concave=any(isinstance(node, SparseGaussian) and node.is_concave for node in nodes[:1]),
            regression=not self.is_bare and is_a_regression(self.context.expectation.written),
            spreads=() if self.is_bare else spreads_of_latents(self.context.expectation.written),
            kinks=any(has_params(k) for term in self.context.terms for k in find_calls(term.body, "abs")),
        )

    @property
    def wiring(self) -> str:
        derivation = self.context.derivation
        roles = ", ".join(f"{role}={name}" for role, name in sorted(self.names.items()))
        layout = (
            derivation.model.layout
            if self.is_bare
            else full_layout(derivation.expectation.written, derivation.model.layout)
        )
        fitter = "LaplaceFitter" if self._is_laplace else "Fitter"
        values = {
            "LAYOUT": _code_of(layout),
            "DOMAINS": "{name: variable.domain for name, variable in LAYOUT.variables.items()}",
            "FITTER": f"{fitter}(LAYOUT, {_code_of(self._methods)}, {derivation.notes!r}, {roles})",
        }
        return "\n".join(f"{name} = {laid_out(code)}" for name, code in values.items())


def _code_of(value: Any) -> str:
    """Like repr, without the fields that are at their defaults."""
    if is_dataclass(value):
        parts = []
        for field in fields(value):
            own = getattr(value, field.name)
            default = field.default if field.default_factory is MISSING else field.default_factory()
            if default is MISSING:
                parts.append(_code_of(own))
            elif own != default:
                parts.append(f"{field.name}={_code_of(own)}")
        return f"{type(value).__name__}({', '.join(parts)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_code_of(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple):
        return f"({''.join(f'{_code_of(item)}, ' for item in value)})"
    return repr(value)
