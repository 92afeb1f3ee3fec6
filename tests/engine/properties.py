"""What must hold of the module of any spec."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from symem.backends.bundling import standalone
from symem.backends.loading import load_module
from tests.engine.enumeration import enumerate_unknowns, states_of
from tests.engine.harness import moved, random_value, random_values, shape_of, sizes_in, with_held


@dataclass(frozen=True)
class Sample:
    """Data and parameters for one module."""

    module: object
    data: dict
    params: dict
    sizes: dict
    lengths: list | None = None
    weights: np.ndarray | None = None

    @property
    def layout(self):
        return self.module.LAYOUT

    @property
    def rows(self):
        return self.sizes[self.layout.rows]

    def blocks(self):
        return self.module.prepare(
            self.data, self.params, sizes=self.sizes, lengths=self.lengths, weights=self.weights
        )

    def on_rows(self, name):
        return self.layout.variables[name].shape[:1] == (self.layout.rows,)

    def taken(self, rows, sequences, lengths):
        """The sample of some rows, which make up these sequences."""

        def part(name, value):
            if name in self.layout.per_sequence:
                return value[sequences]
            return value[rows] if self.on_rows(name) else value

        data = {name: part(name, value) for name, value in self.data.items()}
        sizes = self.sizes | {self.layout.rows: len(rows)}
        return replace(self, data=data, sizes=sizes, lengths=lengths, weights=None)

    def stretches(self):
        """The rows of each sequence. Without sequences, each row is one."""
        lengths = self.lengths or [1] * self.rows
        return [np.arange(*ends) for ends in pairwise(np.cumsum([0, *lengths]))]

    def repeated(self, times):
        """Each row that many times, or each sequence where the order of the rows matters."""
        stretches, picks = self.stretches(), np.repeat(np.arange(len(times)), times)
        if self.layout.sequential:
            rows = np.concatenate([stretches[pick] for pick in picks])
            return self.taken(rows, picks, [self.lengths[pick] for pick in picks])
        lengths = self.lengths and [times[rows].sum() for rows in stretches]
        return self.taken(picks, slice(None), lengths)


def random_sample(module, sizes, rng, lengths):
    """The rows, along `n`, come in sequences of these lengths where the model has sequences."""
    layout = module.LAYOUT
    sizes = sizes_in(layout, sizes | {"n": sum(lengths)})
    lengths = lengths if layout.sequential or layout.per_sequence else None
    data = random_values(layout, "data", sizes, rng, len(lengths or [1]))
    sample = Sample(module, data, random_values(layout, "param", sizes, rng), sizes, lengths)
    return replace(sample, params=with_held(layout, sample.params, module.held(sample.blocks())))


def with_gaps(sample, rng, whole_rows=False, share=0.25):
    """Some cells go missing, of each variable that the module says may have gaps."""
    data = dict(sample.data)
    for name, unit in sample.layout.gaps.items():
        shape = data[name].shape
        if len(shape) > 1 and (whole_rows or unit == "vector"):
            shape = (*shape[:-1], 1)
        data[name] = np.where(rng.random(shape) < share, np.nan, data[name])
    return replace(sample, data=data)


def with_labels(sample, rng, share=0.3):
    """Some cells of each finite latent become known."""
    data, layout = dict(sample.data), sample.layout
    for name, variable in layout.of_role("latent").items():
        shape = (len(sample.lengths or [1]),) * (name in layout.per_sequence) + shape_of(
            variable, sample.sizes
        )
        if variable.domain.finite:
            codes = random_value(variable.domain, shape, sample.sizes, rng)
            data[name] = np.where(rng.random(shape) < share, codes, np.nan)
    return replace(sample, data=data)


def enumerated(program, sample, rows, sequence):
    part = sample.taken(rows, sequence, None)
    return enumerate_unknowns(program, part.data | part.params, part.sizes)


def assert_matches_enumeration(program, sample):
    """The likelihood, the prior and the posterior of each latent that every branch has."""
    module, blocks = sample.module, sample.blocks()
    stretches = [np.arange(sample.rows)] if sample.layout.group and not sample.lengths else sample.stretches()
    exact = [enumerated(program, sample, rows, unit) for unit, rows in enumerate(stretches)]
    loglik = sum(unit.loglik for unit in exact)
    assert_allclose(module.e_step(blocks, sample.params)[1], loglik, 1e-10, 1e-10, err_msg="likelihood")
    assert_allclose(module.log_prior(blocks, sample.params), exact[0].log_prior, 1e-10, err_msg="prior")
    if np.isfinite(loglik):
        found = module.posteriors(blocks, sample.params)
        assert_allclose(found["loglik"].sum(), loglik, 1e-10, 1e-10, err_msg="likelihoods of the units")
        for name, variable in sample.layout.of_role("latent").items():
            marginals = [unit.marginal(name, states_of(variable, sample.sizes)) for unit in exact]
            wanted = np.stack(marginals) if name in sample.layout.per_sequence else np.concatenate(marginals)
            if name != "optional":
                assert_allclose(
                    found["probabilities"][name], wanted, 0, 1e-10, err_msg=f"posterior of {name}"
                )
    return exact


def assert_fisher_identity(sample, rng, tolerance=2e-6):
    """The gradient of Q is the score. Elsewhere, it is the slope of Q."""
    module, blocks, params = sample.module, sample.blocks(), sample.params
    held, stats = module.held(blocks), module.e_step(blocks, params)[0]
    directions = {name: rng.normal(size=value.shape) for name, value in params.items()}
    other = moved(sample.layout, params, directions, 0.05, held)
    for label, point, objective in (
        ("score", params, lambda at: module.e_step(blocks, at)[1] + module.log_prior(blocks, at)),
        ("slope of Q", other, lambda at: module.q_value(stats, at)),
    ):
        gradient = module.q_gradient(stats, point)
        for name, direction in directions.items():
            up, down = (moved(sample.layout, point, {name: direction}, h, held) for h in (1e-5, -1e-5))
            change = up[name] - down[name]
            slope = np.where(change == 0, 0, gradient[name] * change).sum() / 2e-5
            wanted = (objective(up) - objective(down)) / 2e-5
            assert_allclose(slope, wanted, tolerance, 5 * tolerance, err_msg=f"{label} by {name}")


def assert_climbs(sample, steps=3):
    module, blocks, params, history = sample.module, sample.blocks(), sample.params, []
    for _ in range(steps + 1):
        stats, loglik = module.e_step(blocks, params)
        history.append(loglik + module.log_prior(blocks, params))
        params = module.m_step(stats, params)
        for name, held in module.held(blocks).items():
            assert_array_equal(params[name][~np.isnan(held)], held[~np.isnan(held)], err_msg=f"held {name}")
    assert (np.diff(history) > -1e-8).all(), f"the objective falls: {history}"


def assert_maximises_q(sample, rng):
    """Conditional steps on the same statistics come to rest where no small move raises Q."""
    module, blocks, params = sample.module, sample.blocks(), sample.params
    stats, held = module.e_step(blocks, params)[0], module.held(blocks)
    top = module.q_value(stats, params)
    for _ in range(100):
        params, before = module.m_step(stats, params), top
        top = module.q_value(stats, params)
        assert top > before - 1e-8, f"Q falls from {before} to {top}"
        if top - before < 1e-9:
            break
    for name, value in params.items():
        direction = {name: rng.normal(size=value.shape)}
        for step in (1e-3, -1e-3):
            gain = module.q_value(stats, moved(sample.layout, params, direction, step, held)) - top
            assert gain <= 1e-6, f"a move of {name} raises Q by {gain}"


def assert_same_step(one, other, blocks, label):
    """Two samples have the same likelihood and score, and their M-steps reach the same value of Q."""
    stats, loglik = one.module.e_step(one.blocks(), one.params)
    other_stats, other_loglik = other.module.e_step(blocks, one.params)
    assert_allclose(other_loglik, loglik, 1e-9, err_msg=f"{label}: likelihood")
    gradient = other.module.q_gradient(other_stats, one.params)
    for name, wanted in one.module.q_gradient(stats, one.params).items():
        gap = gradient[name] - wanted
        if one.layout.variables[name].domain.kind == "covariance":  # which moves only symmetrically
            gap = gap + gap.swapaxes(-1, -2)
        assert_allclose(gap, 0, 0, 1e-7 * (1 + np.abs(wanted).max()), err_msg=f"{label}: score by {name}")
    steps = one.module.m_step(stats, one.params), other.module.m_step(other_stats, one.params)
    assert_allclose(*(one.module.q_value(stats, new) for new in steps), 1e-6, 1e-4, err_msg=f"{label}: step")


def assert_weights_are_repeats(sample, rng):
    lengths = sample.lengths if sample.layout.sequential else [1] * sample.rows
    times = rng.integers(0, 4, len(lengths))
    times[np.cumsum([0, *sample.lengths[:-1]]) if sample.lengths and len(lengths) == sample.rows else 0] = 3
    weighted = replace(sample, weights=np.repeat(times, lengths))
    assert_same_step(sample.repeated(times), weighted, weighted.blocks(), "weights")


def assert_cut_does_not_matter(sample, source):
    module = load_module(standalone(source))
    module.BLOCK_ELEMENTS, module.MOST_BLOCK_ROWS, module.HEAD_ROWS, module.FEWEST_BLOCK_ROWS = (
        1 << 10,
        16,
        16,
        1,
    )
    cut = replace(sample, module=module)
    blocks = cut.blocks()
    blocks.fewest_rows = 1
    assert_same_step(sample, cut, blocks, "small blocks")
    wanted = sample.module.posteriors(sample.blocks(), sample.params)
    found = module.posteriors(blocks, sample.params)
    slack = 10 if sample.layout.by_quadrature else 1  # a block's rows share the number of nodes
    assert_allclose(found["loglik"], wanted["loglik"], 1e-8, 1e-10 * slack**2, err_msg="small blocks: units")
    for topic in ("probabilities", "means", "variances"):
        for name, values in wanted[topic].items():
            assert_allclose(found[topic][name], values, 1e-7 * slack, 1e-9, err_msg=f"small blocks: {name}")
