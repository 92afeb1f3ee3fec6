import numpy as np
import pytest
from scipy import integrate
from scipy.special import logsumexp, softmax

from symem.runtime.layout import IMPOSSIBLE
from symem.runtime.quadrature.power_nodes import place_at_quantiles

RANGES = [(0, np.inf), (1e-4, np.inf), (0.02, np.inf), (0.7, 3), (0, 0.01), (40, np.inf), (2, 2 + 1e-6)]


def placed(slope, scale, power, lower, upper, **options):
    def log_joint(nodes):
        return slope * np.log(nodes[0]) - scale * nodes[0] ** power

    bounds = (np.array([ends], float) for ends in (lower, upper))
    with np.errstate(all="ignore"):
        nodes, log_weights = place_at_quantiles(log_joint, *bounds, (slope, scale, power), **options)
        return nodes[0], log_joint(nodes) + log_weights


@pytest.mark.parametrize("unit", [1e-6, 1, 1e8])
@pytest.mark.parametrize("power", [0.3, 1.5, 9])
def test_against_integration_over_the_power(power, unit):
    scale, ends = unit**-power, unit * np.array(RANGES).T ** (1 / power)
    nodes, scores = placed(power - 1, scale, power, *ends)
    _, single = placed(power - 1, scale, power, *ends, for_moments=False)
    for column, (low, high) in enumerate(RANGES):

        def integral(function, low=low, high=high):
            cuts = np.unique(np.minimum(low + np.array([0, 1e-3, 0.1, 1, 8, 60]), high))
            parts = zip(cuts, cuts[1:], strict=False)
            return sum(integrate.quad(lambda v: function(v) * np.exp(low - v), *part)[0] for part in parts)

        mass = integral(np.ones_like)
        wanted = np.log(mass / (scale * power)) - low
        assert [logsumexp(scores[:, column]), single[0, column]] == pytest.approx([wanted] * 2, abs=1e-7)
        for function in (np.log, lambda v: v**1.3 * np.log(v), lambda v: v**3):
            found = softmax(scores[:, column]) @ function(scale * nodes[:, column] ** power)
            assert found == pytest.approx(integral(function) / mass, rel=1e-7)


def test_known_and_impossible_values_and_another_form():
    nodes, scores = placed(1.0, 0.5, 2.0, [3, 2], [3, 1])
    assert (nodes[:, 0] == 3).all()
    assert logsumexp(scores[:, 0]) == pytest.approx(np.log(3) - 4.5)
    assert logsumexp(scores[:, 1]) < IMPOSSIBLE
    half_normal = logsumexp(placed(0.0, 0.5, 2.0, [0], [np.inf])[1])
    assert half_normal == pytest.approx(0.5 * np.log(np.pi / 2), abs=1e-7)
