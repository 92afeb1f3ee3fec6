"""What is printed is what runs: the printed formulas, evaluated, against the generated module."""

from dataclasses import replace

import numpy as np
import pytest

from symem.maximization.steps import LinearStep
from symem.model.interpreter import log_joint
from symem.render.formula import Letter, Symbol, is_op, parts
from symem.render.outline import formulas_in
from symem.render.posterior.likelihood import log_likelihood
from tests.engine.spec_table import THOROUGH, quick
from tests.render.reader import Reader, case, scalar

FINITE = [
    *("three_coin", "gmm", "gmm_hmm", "gmm_map", "hmm_categorical", "abo_alleles", "genetic_linkage"),
    *("dawid_skene", "gamma_mixture", "von_mises_mixture", "mixture_of_experts", "switching_autoregression"),
    *("zero_inflated_poisson", "second_order", "coupled_chains", "hmm_mixture", "nested_classes"),
    *("sticky_chain", "switches_read_late", "background_class", "switching_mean"),
    *("occupancy", "absorbing_state", "panel"),
]
CONTINUOUS = [
    *("factor_analysis", "student_t", "t_mixture", "linear_dynamical_system", "random_slopes"),
    *("tobit", "cure_model", "priors", "roots", "negative_binomial_mixture"),
]
SLOW = ["coupled_chains", "mixture_of_experts", "gmm_hmm", "factor_analysis"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def close(found, wanted, tolerance=1e-8):
    np.testing.assert_allclose(np.squeeze(found), np.squeeze(wanted), rtol=tolerance, atol=tolerance)


def statistics(name):
    """The reader and the module under one posterior: the true one where it is finite, else a certain one."""
    own = case(name)
    params = own.of_role("param")
    if name in FINITE:
        return own, False, own.module.e_step(own.blocks("data"), params)[0]
    return own, True, own.module.complete_statistics(own.blocks("data", "latent"), params)


@pytest.mark.parametrize("name", quick((FINITE + CONTINUOUS)[:: 1 if THOROUGH else 2], *SLOW))
def test_q_and_its_derivatives(name):
    own, knows_latents, stats = statistics(name)
    reader, params = Reader(own, knows_latents), own.of_role("param")
    # The module leaves out the terms that no parameter changes.
    between = {key: (value + params[key]) / 2 for key, value in own.module.m_step(stats, params).items()}
    gain = Reader(own, knows_latents, between, posterior=reader)(own.sections.objective) - reader(
        own.sections.objective
    )
    close(gain, own.module.q_value(stats, between) - own.module.q_value(stats, params))
    gradient = own.module.q_gradient(stats, params)
    for step in own.sections.derivation.steps:
        for element in step.block.elements:
            if element.tensor.domain.kind == "covariance":
                gradient[element.tensor.name] = (
                    gradient[element.tensor.name] + gradient[element.tensor.name].mT
                ) / 2
            derivative, value = own.sections.m_step.derivative(element).operands
            by = derivative.operands[1]
            for at in reader.places(by):
                close(reader(value, at), gradient[by.meaning.name][reader.cell(by, at)])


@pytest.mark.parametrize("name", FINITE + CONTINUOUS)
def test_updates(name):
    own, knows_latents, stats = statistics(name)
    new = own.module.m_step(stats, own.of_role("param"))
    m_step = own.sections.m_step
    for number, updates in enumerate(m_step.updates):
        for update in updates:
            left, right = m_step.equation(number, update).operands
            if update.is_solved:
                reader = Reader(own, knows_latents, {} if m_step.iterates else new, new)
                check_solution(reader, left, right, m_step.definitions(number, update))
            elif isinstance(own.sections.derivation.steps[number], LinearStep):
                solved = {param.name: new[param.name] for other in updates for param in other.params}
                reader = Reader(own, knows_latents, solved, new, posterior=Reader(own, knows_latents))
                writer, _ = m_step.writer(number, update).opening(*update.unknowns, update.left, update.right)
                for at in reader.places(Symbol(Letter(""), subscripts=tuple(writer.letters.values()))):
                    close(reader(left, at), reader(right, at))


def check_solution(reader, left, right, definitions):
    stacked = [
        formula for formula in definitions if getattr(formula.operands[0], "meaning", 0) == left.meaning
    ]
    at_new = Reader(reader.case, reader.knows_latents, reader.new, reader.new)
    for at in reader.places(left):
        found = reader(right, at)
        if stacked and len(stacked[0].operands[0].subscripts) > len(left.subscripts):
            wanted = [
                at_new(stacked[0].operands[1], row).ravel()
                for row in reader.places(stacked[0].operands[0])
                if at.items() <= row.items()
            ]
        else:
            wanted = at_new(stacked[0].operands[1], at) if stacked else reader(left, at)
        domain = left.meaning.domain
        old = Reader(reader.case, reader.knows_latents)
        was_empty = not stacked and np.array_equal(wanted, old(replace(left, iteration=None), at))
        if not was_empty:  # or else it kept its old value
            close(np.clip(found, domain.low, domain.high), wanted, 1e-6)


@pytest.mark.parametrize(
    "name",
    [
        *(
            name
            for name in FINITE
            if name not in ("gmm_hmm", "nested_classes", "coupled_chains", "switches_read_late", "panel")
        ),
        "student_t",
        "poisson_gamma",
        "regression",
    ],
)
def test_likelihood(name):
    own = case(name)
    wanted = own.module.e_step(own.blocks("data"), own.of_role("param"))[1]
    close(Reader(own, False)(log_likelihood(own.sections.e_step)), wanted, 1e-6)


@pytest.mark.parametrize("name", FINITE + CONTINUOUS)
def test_complete_data_log_likelihood_is_the_interpreters(name):
    own = case(name)
    wanted, _ = log_joint(own.sections.model.declarations, own.values, own.sizes)
    close(Reader(own, True)(own.sections.complete_data()), wanted)


@pytest.mark.parametrize("name", ["t_mixture", "factor_analyser_mixture", "spike_and_slab"])
def test_responsibilities_above_a_continuous_latent(name):
    own = case(name)
    reader = Reader(own, False)
    wanted = own.module.posteriors(own.blocks("data"), own.of_role("param"))["probabilities"]["z"]
    (weight,) = own.sections.notation.weights.values()
    wanted = wanted[..., 1] if weight.is_bare else wanted
    close([scalar(reader.defined(weight.tensor, cell)) for cell in np.ndindex(wanted.shape)], wanted.ravel())


@pytest.mark.parametrize(
    "name",
    [
        "factor_analysis",
        "random_slopes",
        "random_intercept",
        "student_t",
        "poisson_gamma",
        "linear_dynamical_system",
        "local_level",
        "driven_state",
        "two_sensors",
        "probit",
        "grouped_normal",
        "censored_exponential",
    ],
)
def test_posterior_moments(name):
    own = case(name)
    reader = Reader(own, False)
    posterior = own.module.posteriors(own.blocks("data"), own.of_role("param"))
    lines = [f for f in formulas_in(own.sections.posterior) if not is_op(f.operands[-1], "phrase")]
    equations = [parts(line, "remark")[0] for line in lines]  # less those for a latent that is certain
    moments = [f.operands for f in equations if is_op(f.operands[0], "expect")]
    latent, mean = next(
        (left.operands[0], right) for left, right in moments if isinstance(left.operands[0], Symbol)
    )
    squares = [right for left, right in moments if is_op(left.operands[0], "power", "times")][:1]
    means, variances = (posterior[key][latent.meaning.name] for key in ("means", "variances"))
    hidden = [at for at in reader.places(latent) if variances[reader.cell(latent, at)].any()]
    assert hidden
    for at in hidden:
        cell = reader.cell(latent, at)
        close(reader(mean, at), means[cell], 1e-6)
        for square in squares:
            close(np.diag(np.atleast_2d(reader(square, at))), variances[cell] + means[cell] ** 2, 1e-6)


def test_the_smoothers_moment_across_a_step_gives_the_modules_update():
    own = case("linear_dynamical_system")
    reader, params = Reader(own, False), own.of_role("param")
    moments = [f.operands for f in formulas_in(own.sections.posterior) if is_op(f.operands[0], "expect")]
    (state, _), (_, square), (_, across) = moments
    steps = reader.places(state.operands[0])
    found = sum(reader(across, at) for at in steps[1:]) @ np.linalg.inv(
        sum(reader(square, at) for at in steps[:-1])
    )
    close(found, own.module.m_step(own.module.e_step(own.blocks("data"), params)[0], params)["A"], 1e-6)
