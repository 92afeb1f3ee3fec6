"""Modules from specs, and random values and small moves inside the declared domains."""

from functools import cache, cached_property
from textwrap import dedent

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

import symem
from symem import pipeline
from symem.backends.loading import load_module
from tests.engine.spec_table import THOROUGH


@cache
def derivation_of(text):
    """Without the machine check, so that the tests' own oracles are the judge."""
    return pipeline.derive(dedent(text), check=False)


@cache
def source_of(text):
    return pipeline.generate(derivation_of(text))


@cache
def module_of(text):
    return load_module(source_of(text))


class UncheckedModel(symem.Model):
    @cached_property
    def _derivation(self):
        return derivation_of(self.text)


def parse(text):
    """`symem.parse` for tests with an oracle of their own. Only the thorough run adds the machine check."""
    return symem.parse(text) if THOROUGH else UncheckedModel(text, "<spec>").checked()


def spec(*lines):
    """Each > is one level of indentation."""
    return "".join("    " * (len(line) - len(line.lstrip(">"))) + line.lstrip(">") + "\n" for line in lines)


def arrays(**values):
    return {name: np.asarray(value, float) for name, value in values.items()}


def shape_of(variable, sizes):
    return tuple(sizes.get(axis, axis) for axis in variable.shape)


def sizes_in(layout, sizes):
    """Those of the sizes that the model has."""
    return {axis: size for axis, size in sizes.items() if axis in layout.size_names}


def random_value(domain, shape, sizes, rng):
    match domain.kind:
        case "real":
            return np.asarray(rng.normal(0, 0.7, shape))
        case "positive" | "nonnegative":
            return np.asarray(rng.uniform(0.4, 2.5, shape))
        case "probability" | "interval":
            return np.asarray(domain.low + (domain.high - domain.low) * rng.uniform(0.1, 0.9, shape))
        case "count":
            return np.asarray(rng.choice([0, 0, 0, 1, 1, 2, 3, 5, 8], shape), float)
        case "simplex":
            return rng.dirichlet(np.full(shape[-1], 4.0), shape[:-1])
        case "covariance":
            root = rng.normal(0, 0.5, shape)
            return root @ root.swapaxes(-1, -2) + 0.5 * np.eye(shape[-1])
    return np.asarray(rng.integers(0, sizes.get(domain.size, domain.size), shape), float)


def random_values(layout, role, sizes, rng, sequences=1):
    values = {}
    for name, variable in layout.of_role(role).items():
        shape = (sequences,) * (name in layout.per_sequence) + shape_of(variable, sizes)
        values[name] = random_value(variable.domain, shape, sizes, rng)
    return values


def with_held(layout, params, held):
    """The parameters with the held elements in place. A simplex shares what mass is left."""
    params = dict(params)
    for name, values in held.items():
        free, value = np.isnan(values), params[name]
        if layout.variables[name].domain.kind == "simplex":
            with np.errstate(all="ignore"):
                left = 1 - np.nansum(values, -1, keepdims=True)
                value = value * left / (value * free).sum(-1, keepdims=True)
        params[name] = np.where(free, value, values)
    return params


def moved(layout, params, directions, step, held):
    """The parameters after a step along a curve that stays in their domains."""
    new = dict(params)
    for name, direction in directions.items():
        value, domain, change = params[name], layout.variables[name].domain, step * direction
        if domain.kind == "real":
            new[name] = value + change
        elif domain.kind == "covariance":
            scale = np.linalg.eigvalsh(value)[..., :1, None]
            new[name] = value + (change + change.swapaxes(-1, -2)) * scale
        elif domain.kind in ("probability", "interval"):
            width = domain.high - domain.low
            new[name] = domain.low + width * special.expit(
                special.logit((value - domain.low) / width) + change
            )
        else:
            new[name] = value * np.exp(change)
            if domain.kind == "simplex":
                new[name] /= new[name].sum(-1, keepdims=True)
    return with_held(layout, new, held)


def assert_fit_is_maximum(text, data, init, objective, tolerance=1e-9, **options):
    """The fit agrees with an independent objective at both ends, and no small move raises that objective."""
    module, init = module_of(text), arrays(**init)
    result = module.fit(data, init, **options)
    assert_allclose(result.history[0], objective(**init), tolerance, err_msg="objective at the start")
    assert result.converged, f"{result.outcome} after {result.n_iter} iterations {result.reason}"
    top = objective(**result.params)
    assert_allclose(result.objective, top, tolerance, err_msg="objective at the end")
    held = module.held(module.prepare(data, init, lengths=options.get("lengths"))) | options.get("fixed", {})
    rng = np.random.default_rng(0)
    for name, value in result.params.items():
        direction = {name: rng.normal(size=value.shape)}
        for step in (3e-4, -3e-4):
            gain = objective(**moved(module.LAYOUT, result.params, direction, step, held)) - top
            assert gain < 3e-7, f"a move of {name} from {value} raises the objective by {gain}"
    return result.params


def assert_likelihood_and_score(text, data, params, loglik):
    """The module has the value and the slopes of an independent log-likelihood."""
    module, params = module_of(text), arrays(**params)
    statistics, found = module.e_step(data, params)
    assert_allclose(found, loglik(**params), 1e-7)
    for name, slope in module.q_gradient(statistics, params).items():
        step = 1e-5 * np.cos(np.arange(slope.size)).reshape(slope.shape)
        if module.LAYOUT.variables[name].domain.kind == "simplex":
            step -= step.mean(-1, keepdims=True)
        up, down = (loglik(**params | {name: params[name] + sign * step}) for sign in (1, -1))
        assert_allclose((slope * step).sum(), (up - down) / 2, 1e-4, 1e-9, err_msg=name)
