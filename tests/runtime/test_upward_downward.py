"""The recursions on a forest, in NumPy and compiled, against enumeration and closed forms."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from symem.kernels import replacements
from symem.runtime.chains.forest import Forest, ForestIn
from symem.runtime.chains.upward_downward import UpwardDownward
from symem.runtime.layout import LOG_ZERO
from symem.runtime.replaceable import with_kernels


@pytest.fixture(params=["numpy", "numba"])
def solve(request):
    kernels = replacements() if request.param == "numba" else None

    @np.errstate(all="ignore")
    def solved(emission, transition, parent, **options):
        forest = Forest(np.asarray(parent))
        return with_kernels(kernels, lambda: UpwardDownward(emission.copy(), transition, forest, **options))

    return solved


@pytest.mark.parametrize("spread", [1, 900])
@pytest.mark.parametrize(("states", "varies"), [(3, False), (3, True), (5, False)])
def test_against_enumeration(solve, spread, states, varies):
    rng, parent, nodes = np.random.default_rng(states), np.array([3, 1, 0, 1, 3]), np.arange(5)
    parent[2] = 2 if varies else 0
    emission = rng.normal(0, spread, (states, 2, 5))
    transition = rng.normal(0, spread, (states, states, 1, 5 if varies else 1))
    transition[0, 1] = LOG_ZERO if spread > 1 else 0.0
    found, weight = solve(emission, transition, parent, at_roots=varies), np.array([[2.0], [0.5]])
    worlds, counted = np.array([*product(range(states), repeat=5)]), (parent != nodes) | varies
    edges = transition[worlds[:, parent], worlds, 0, nodes * varies] * counted
    scores = (emission[worlds, :, nodes] + edges[..., None]).sum(1)
    chances, is_in = special.softmax(scores, 0), np.eye(states)[worlds]
    pairs = np.einsum("wb,wvi,wvj->ijbv", chances, is_in[:, parent], is_in) * counted * weight
    assert_allclose(found.log_total.sum(-1), special.logsumexp(scores, 0))
    assert_allclose(found.shares().sum(-1), special.logsumexp(scores, 0))
    assert_array_equal(found.shares()[:, 0], found.shares()[:, 4])
    assert_allclose(found.posterior, np.einsum("wb,wvj->jbv", chances, is_in), atol=1e-11)
    for summed in [(), (-1,), (-2,), (-2, -1)]:
        assert_allclose(found.pairs(weight, summed), pairs.sum(summed), atol=1e-11)
    assert_array_equal(found.likeliest(1, 2)[0], worlds[scores.argmax(0)])


@pytest.mark.parametrize("is_deep", [True, False])
def test_a_state_that_falls_far_behind_and_recovers_is_kept(solve, is_deep):
    """Every node copies its parent, or nearly so, and the two halves of the data disagree."""
    count = 3000
    parent = np.maximum(np.arange(count + 1) - 1, 0) * is_deep
    emission = np.zeros((2, count + 1))
    emission[0, 1 : count // 2 + 1] = emission[1, count // 2 + 1 :] = -40.0
    emission[:, 0] = np.log([0.3, 0.7])
    copying = np.where(np.eye(2), 0.0, LOG_ZERO) if is_deep else np.log([[0.9, 0.1], [0.1, 0.9]])
    found = solve(emission, copying[..., None], parent)
    assert_allclose(found.posterior[:, 0], [0.3, 0.7], 1e-8)
    assert_allclose(found.log_total.sum(), count / 2 * (-40 if is_deep else np.log(0.09)))


def test_a_cycle_is_refused():
    with pytest.raises(ValueError, match="Row 1 leads to a cycle"):
        Forest(np.array([0, 2, 1]))


def test_blocks_with_the_same_parents_share_a_forest():
    first, same, other = (
        ForestIn("up")(SimpleNamespace(arrays={"up": up})) for up in ([0, 0, 1], [0.0, 0.0, 1.0], [0, 0, 0])
    )
    assert first is same and other.most_children == 2
