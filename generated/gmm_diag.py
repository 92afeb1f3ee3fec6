"""EM for this model, derived and written by symem. It needs only NumPy and SciPy.

    # A Gaussian mixture whose coordinates are independent within a component.
    size   K = 2
    data   x[n, d]: real
    latent z[n]: category(K)
    param  w: simplex(K)
    param  mu[K, d]: real
    param  sigma2[K, d]: positive

    for j in range(n):
        z[j] ~ Categorical(w)
        for i in range(d):
            x[j, i] ~ Normal(mu[z[j], i], var=sigma2[z[j], i])

`data` and `params` are dicts of arrays, keyed by these names. Categories are codes, and a missing cell is NaN.

    data   x: (n, d), real
    latent z: (n), category
    param  w: (K), simplex
    param  mu: (K, d), real
    param  sigma2: (K, d), positive

The options of `e_step` and `fit` are `weights` (one for each row), `lengths` (of sequences that lie end to end)
and `sizes` (for a size that no array shows). `prepare(data, params, **options)` checks the data once, and its
result serves as `data` for any number of steps.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import combinations, pairwise, takewhile
from typing import Any, NamedTuple
from weakref import proxy

import numpy as np
from numpy.typing import ArrayLike, NDArray


def e_step(data, params, **options):
    """The expected sufficient statistics, and the log-likelihood at `params`."""
    return FITTER.e_step(data, params, **options)


def m_step(stats, params, free=None):
    """The next parameters. `free` may give a parameter a mask, which is False at the elements to hold."""
    return FITTER.m_step(stats, params, free)


def fit(data, init, max_iter=None, tol=None, **options):
    """EM from `init`. The result has `params`, `loglik`, `history`, `n_iter` and `converged`.

    `tol=0` makes exactly `max_iter` plain iterations. Further options are `stop` (loglik, params or q),
    `accelerate`, and `fixed` (values to hold, NaN where free).
    """
    return FITTER.fit(data, init, max_iter=max_iter, tol=tol, **options)


def expect_centred(data, params, anchor):
    """The E-step as two matrix products a block: scores from features, then their totals."""
    mu = params["mu"]
    centre_x = data.centres["centre_x"]
    centre_minus_mu = centre_x - mu
    sigma2 = params["sigma2"]
    w = params["w"]
    log_w = safe_log(w)
    terms_mu_sigma2 = log_w - 0.5 * (centre_minus_mu ** 2 / sigma2).sum(1) - 0.5 * safe_log(sigma2).sum(1)
    term_sigma2_mu = -centre_minus_mu / sigma2
    K = data.sizes["K"]
    natural = stack_coefficients((K,), terms_mu_sigma2, -0.5 / sigma2, term_sigma2_mu)

    def from_data(block):
        x = block["x"]
        x_minus_centre = x - centre_x[:, None]
        features = stack_features(block.rows, 1, Squares(x_minus_centre), x_minus_centre)
        return (features,)

    def visit(block):
        (features,) = block.keep(from_data)
        return softmax_totals(natural, features, block.weights)

    d = data.sizes["d"]
    loglik, totals = data.total(visit, width=max(K, d))
    total_0, total_1, total_2 = unstack(totals, [(), (d,), (d,)])
    full = spread(total_0[:, None], (K, d))
    origin_mu = spread(centre_x, (K, d))
    statistics = Statistics(
        data,
        {
            "count_z": total_0,
            "count_z_seen_x": full,
            "sum_z_x": total_2,
            "sum_z_x_x": total_1,
        },
        {"origin_mu": origin_mu},
    )
    return statistics, loglik + data.once(constant_terms)


def maximise(stats, params, free):
    """The M-step. Each update sees the new values of those before it."""
    params = params | update_w(stats, params, free)
    params = params | update_mu(stats, params, free)
    return params | update_sigma2(stats, params, free)


def update_w(stats, params, free):
    """wₖ⁽ⁱ⁺¹⁾ = (1/n) ∑ⱼ γⱼₖ"""
    w = params["w"]
    count_z = stats.sums["count_z"]
    return {"w": on_simplex(count_z, w, free.get("w"))}


def update_mu(stats, params, free):
    """μₖ⁽ⁱ⁺¹⁾ = ∑ⱼ γⱼₖ xⱼ / ∑ⱼ γⱼₖ"""
    mu = params["mu"]
    origin_mu = stats.anchors["origin_mu"]
    count_z_seen_x = stats.sums["count_z_seen_x"]
    sum_z_x = stats.sums["sum_z_x"]
    slope = (origin_mu - mu) * count_z_seen_x + sum_z_x
    return {"mu": settle(mu + ratio(slope, count_z_seen_x), mu, DOMAINS["mu"], free.get("mu"))}


def update_sigma2(stats, params, free):
    """(σₖᵣ²)⁽ⁱ⁺¹⁾ = ∑ⱼ γⱼₖ (xⱼᵣ − μₖᵣ⁽ⁱ⁺¹⁾)² / ∑ⱼ γⱼₖ"""
    sigma2 = params["sigma2"]
    sum_z_x_x = stats.sums["sum_z_x_x"]
    mu = params["mu"]
    origin_mu = stats.anchors["origin_mu"]
    origin_minus_mu = origin_mu - mu
    sum_z_x = stats.sums["sum_z_x"]
    count_z_seen_x = stats.sums["count_z_seen_x"]
    term_mu = 0.5 * origin_minus_mu ** 2 * count_z_seen_x
    top = 0.5 * sum_z_x_x + origin_minus_mu * sum_z_x + term_mu
    bottom = 0.5 * count_z_seen_x
    return {"sigma2": settle(ratio(top, bottom), sigma2, DOMAINS["sigma2"], free.get("sigma2"))}


def q_terms(stats, params):
    """Q, without its terms that hold no parameter."""
    sigma2 = params["sigma2"]
    mu = params["mu"]
    origin_mu = stats.anchors["origin_mu"]
    origin_minus_mu = origin_mu - mu
    sum_z_x = stats.sums["sum_z_x"]
    total_sigma2_mu = (origin_minus_mu * sum_z_x / sigma2).sum()
    sum_z_x_x = stats.sums["sum_z_x_x"]
    term_sigma2 = 0.5 * (sum_z_x_x / sigma2).sum()
    count_z_seen_x = stats.sums["count_z_seen_x"]
    term_sigma2_2 = 0.5 * (floored(np.log(sigma2)) * count_z_seen_x).sum()
    term_mu_sigma2 = 0.5 * (origin_minus_mu ** 2 * count_z_seen_x / sigma2).sum()
    w = params["w"]
    count_z = stats.sums["count_z"]
    total_w = (floored(np.log(w)) * count_z).sum()
    return total_w - total_sigma2_mu - term_sigma2 - term_sigma2_2 - term_mu_sigma2


def q_slopes(stats, params):
    """The gradient of Q."""
    w = params["w"]
    count_z = stats.sums["count_z"]
    sigma2 = params["sigma2"]
    sum_z_x = stats.sums["sum_z_x"]
    mu = params["mu"]
    origin_mu = stats.anchors["origin_mu"]
    origin_minus_mu = origin_mu - mu
    count_z_seen_x = stats.sums["count_z_seen_x"]
    power = sigma2 ** 2
    sum_z_x_x = stats.sums["sum_z_x_x"]
    term_sigma2 = 0.5 * count_z_seen_x / sigma2
    term_sigma2_mu = origin_minus_mu * sum_z_x / power
    term_mu_sigma2 = 0.5 * origin_minus_mu ** 2 * count_z_seen_x / power
    by_w = count_z / w
    K = stats.data.sizes["K"]
    by_mu = sum_z_x / sigma2 + origin_minus_mu * count_z_seen_x / sigma2
    d = stats.data.sizes["d"]
    by_sigma2 = 0.5 * sum_z_x_x / power + term_sigma2_mu + term_mu_sigma2 - term_sigma2
    return {
        "w": spread(by_w, (K,)),
        "mu": spread(by_mu, (K, d)),
        "sigma2": spread(by_sigma2, (K, d)),
    }


def moved_far(stats, params):
    """Whether the parameters are so far from the anchors that the statistics must be taken again."""
    mu = params["mu"]
    origin_mu = stats.anchors["origin_mu"]
    origin_minus_mu = origin_mu - mu
    count_z_seen_x = stats.sums["count_z_seen_x"]
    sum_z_x = stats.sums["sum_z_x"]
    sum_z_x_x = stats.sums["sum_z_x_x"]
    squares = origin_minus_mu ** 2 * count_z_seen_x + 2 * origin_minus_mu * sum_z_x + sum_z_x_x
    return has_cancelled(squares, sum_z_x_x)


def cancellation(data, params):
    """The largest square in the centred scores, in variances: their rounding grows with it."""
    sigma2 = params["sigma2"]
    mu = params["mu"]
    centre_x = data.centres["centre_x"]
    centre_x_x = data.centres["centre_x_x"]
    squares = -0.5 * ((centre_x - mu) ** 2 + centre_x_x) / sigma2
    return largest_size(squares)


def expect(data, params, anchor):
    """The E-step: the expected statistics, with residuals about `anchor`, and the log-likelihood."""
    sigma2 = params["sigma2"]
    w = params["w"]
    K = data.sizes["K"]
    natural = stack_coefficients((K,), safe_log(w) - 0.5 * safe_log(sigma2).sum(1))
    mu = params["mu"]
    factor = 1 / sigma2
    origin_mu = anchor["mu"]

    def from_data(block):
        features = stack_features(block.rows, 1)
        x = block["x"]
        return features, x, block.weight

    def visit(block):
        features, x, weight = block.keep(from_data)
        term_mu_x = -0.5 * contract("kdj,kd->kj", (x - mu[:, :, None]) ** 2, factor)
        score_z = added(scores_of(natural, features), term_mu_x)
        gamma_z, log_total_z = normalise(score_z)
        weight_z = block.weighted(gamma_z)
        x_minus_origin = x - origin_mu[:, :, None]
        total_x = contract("kdj,kj->kd", x_minus_origin, weight_z)
        total_x_2 = contract("kdj,kj->kd", x_minus_origin ** 2, weight_z)
        return weight @ log_total_z, totals_of(weight_z, features), total_x, total_x_2

    d = data.sizes["d"]
    loglik, totals, sum_z_x, sum_z_x_x = data.total(visit, width=K * d)
    total_0 = unstack(totals, [()])[0]
    full = spread(total_0[:, None], (K, d))
    statistics = Statistics(
        data,
        {
            "count_z": total_0,
            "count_z_seen_x": full,
            "sum_z_x": sum_z_x,
            "sum_z_x_x": sum_z_x_x,
        },
        {"origin_mu": origin_mu},
    )
    return statistics, loglik + data.once(constant_terms)


def count(data, params, anchor):
    """The statistics of data that gives every latent a value."""
    K = data.sizes["K"]
    origin_mu = anchor["mu"]

    def from_data(block):
        weight = block.weight
        z = block["z"]
        seen_x = block.seen("x")
        totals = scatter_add(weight * seen_x, (z,), (K,))
        x = block["x"]
        return weight, z, scatter_add(weight, (z,), (K,)), seen_x, totals, x

    def visit(block):
        weight, z, totals_2, seen_x, totals, x = block.keep(from_data)
        x_minus_origin = x - take(origin_mu, z, 0).T
        totals_z_x = scatter_add(weight * x_minus_origin * seen_x, (z,), (K,))
        totals_z_x_2 = scatter_add(weight * x_minus_origin ** 2 * seen_x, (z,), (K,))
        return 0, totals_2, totals.T, totals_z_x.T, totals_z_x_2.T

    d = data.sizes["d"]
    loglik, count_z, count_z_seen_x, sum_z_x, sum_z_x_x = data.total(visit, width=d)
    statistics = Statistics(
        data,
        {
            "count_z": count_z,
            "count_z_seen_x": count_z_seen_x,
            "sum_z_x": sum_z_x,
            "sum_z_x_x": sum_z_x_x,
        },
        {"origin_mu": origin_mu},
    )
    return statistics, loglik


def expect_with_gaps(data, params, anchor):
    """The E-step with missing cells or known labels."""
    w = params["w"]
    sigma2 = params["sigma2"]
    K = data.sizes["K"]
    natural = stack_coefficients((K,), safe_log(w), -0.5 * safe_log(sigma2))
    mu = params["mu"]
    factor = 1 / sigma2
    range_K = np.arange(K)
    origin_mu = anchor["mu"]

    def from_data(block):
        seen_x = block.seen("x")
        features = stack_features(block.rows, 1, seen_x)
        x = block["x"]
        known_z = block.known("z")
        require = np.where((range_K[:, None] == known_z) | np.isnan(known_z), 0.0, LOG_ZERO)
        return seen_x, features, x, require, block.weight

    def visit(block):
        seen_x, features, x, require, weight = block.keep(from_data)
        term_mu_x = -0.5 * contract("kdj,kd->kj", seen_x * (x - mu[:, :, None]) ** 2, factor)
        score_z = added(scores_of(natural, features), term_mu_x, require)
        gamma_z, log_total_z = normalise(score_z)
        weight_z = block.weighted(gamma_z)
        x_minus_origin = x - origin_mu[:, :, None]
        total_x = contract("kdj,kj->kd", seen_x * x_minus_origin, weight_z)
        total_x_2 = contract("kdj,kj->kd", seen_x * x_minus_origin ** 2, weight_z)
        return weight @ log_total_z, totals_of(weight_z, features), total_x, total_x_2

    d = data.sizes["d"]
    loglik, totals, sum_z_x, sum_z_x_x = data.total(visit, width=K * d)
    total_0, total_1 = unstack(totals, [(), (d,)])
    statistics = Statistics(
        data,
        {
            "count_z": total_0,
            "count_z_seen_x": total_1,
            "sum_z_x": sum_z_x,
            "sum_z_x_x": sum_z_x_x,
        },
        {"origin_mu": origin_mu},
    )
    return statistics, loglik + data.once(constant_terms_with_gaps)


def describe_with_gaps(data, params, kind):
    """For each block, what the data says of the latents and of the missing cells."""
    w = params["w"]
    sigma2 = params["sigma2"]
    K = data.sizes["K"]
    natural = stack_coefficients((K,), safe_log(w), -0.5 * safe_log(sigma2))
    mu = params["mu"]
    factor = 1 / sigma2
    range_K = np.arange(K)

    def visit(block):
        seen_x = block.seen("x")
        features = stack_features(block.rows, 1, seen_x)
        x = block["x"]
        term_mu_x = -0.5 * contract("kdj,kd->kj", seen_x * (x - mu[:, :, None]) ** 2, factor)
        known_z = block.known("z")
        require = np.where((range_K[:, None] == known_z) | np.isnan(known_z), 0.0, LOG_ZERO)
        score_z = added(scores_of(natural, features), term_mu_x, require)
        gamma_z, log_total_z = normalise(score_z)
        terms = log_total_z - 0.5 * (math.log(2 * math.pi) * seen_x.sum(0))
        return {"probabilities": {"z": gamma_z}, "units": {"loglik": by_unit(block, rows=terms)}}

    d = data.sizes["d"]
    return list(data.each(visit, data.fitting(width=K * d)))


def find_centres(data):
    """Typical values of the data, from its first rows. They affect nothing but rounding."""
    def visit(block):
        x = block["x"]
        centre = typical(x)
        return {"centre_x": centre, "centre_x_x": typical((x - centre[:, None]) ** 2)}

    return visit(data.head())


def constant_terms(data):
    """The part of the log-likelihood that holds no parameter and no latent."""
    d = data.sizes["d"]
    total = math.log(2 * math.pi) * d

    def visit(block):
        return (-0.5 * (total * block.weight.sum()),)

    return data.total(visit, width=1)[0]


def constant_terms_with_gaps(data):
    """The part of the log-likelihood that holds no parameter and no latent."""
    def visit(block):
        seen_x = block.seen("x")
        return (-0.5 * (math.log(2 * math.pi) * (block.weight * seen_x).sum()),)

    d = data.sizes["d"]
    return data.total(visit, width=d)[0]


# What follows is the same for every model.


Array = NDArray[Any]
Arrays = dict[str, Array]
Axis = str | int  # a named size, or a number


# The logarithm of zero is finite here, so that 0 * log 0 is 0 inside a matrix product.
LOG_ZERO = -1e200


IMPOSSIBLE = -1e150  # a log probability below this one is a sum that holds LOG_ZERO
SEQUENCES = "#sequences"  # the axis of sequences, under a name that no spec can write


class PastLimit(ValueError):
    """The sizes ask for more than the runtime can hold."""


@dataclass(frozen=True)
class Domain:
    """Where each element lies. `size` belongs to a category, a simplex or a covariance."""

    kind: str  # real positive nonnegative probability interval binary count category simplex covariance
    low: float = -np.inf
    high: float = np.inf
    size: Axis | None = None  # 2 for binary
    labels: tuple[str, ...] = ()

    @property
    def finite(self) -> bool:
        return self.kind in ("binary", "category")

    @property
    def discrete(self) -> bool:
        return self.finite or self.kind == "count"

    @property
    def trailing_axes(self) -> int:
        return {"simplex": 1, "covariance": 2}.get(self.kind, 0)


@dataclass(frozen=True)
class Variable:
    name: str
    role: str  # data, latent or param
    shape: tuple[Axis, ...]  # with the trailing axes of a simplex or a covariance
    domain: Domain


@dataclass(frozen=True)
class Layout:
    variables: dict[str, Variable]
    defaults: dict[str, int] = field(default_factory=dict)  # of sizes
    rows: Axis | None = None  # the axis along which data is a table
    observed: tuple[str, ...] = ()  # data that has a distribution
    gaps: dict[str, str] = field(default_factory=dict)  # what may be missing: any "cell", or a whole "vector"
    group: str | None = None  # data whose equal values keep rows together
    outer_groups: tuple[str, ...] = ()  # data that puts those groups in larger ones, and so on outwards
    sequential: bool = False  # the order of the rows matters, and a weight belongs to a sequence
    row_chains: tuple[str, ...] = ()  # finite latents that are a chain within each row
    per_sequence: tuple[str, ...] = ()  # variables of which each sequence has its own copy
    whole: bool = False  # the rows cannot be cut into blocks
    by_quadrature: bool = False  # some latent has no exact posterior
    truncated: bool = False  # some rows were never recorded
    conditioned: dict[str, Axis] = field(default_factory=dict)  # first rows that have no distribution
    drawn_from_later: tuple[str, ...] = ()  # variables of which a step depends on a later step's latent
    open_ended: tuple[str, ...] = ()  # data that only bounds a latent, and so may be infinite
    numbered: tuple[str, ...] = ()  # category variables whose codes meet a number or a table
    size_limits: dict[str, tuple[int, int | None]] = field(default_factory=dict)  # the least and the most
    bare_sizes: tuple[str, ...] = ()  # those in no shape, such as the length of a season

    @property
    def size_names(self) -> list[str]:
        axes = [axis for v in self.variables.values() for axis in (*v.shape, v.domain.size)]
        return list(dict.fromkeys([*(axis for axis in axes if isinstance(axis, str)), *self.bare_sizes]))

    @property
    def nested_groups(self) -> tuple[str, ...]:
        """Innermost first. The last names the parts of the data that are independent."""
        return (self.group, *self.outer_groups) if self.group else ()

    @property
    def group_axis(self) -> Axis | None:
        return self.variables[self.group].domain.size if self.group else None

    @property
    def has_sequences(self) -> bool:
        return self.sequential or bool(self.per_sequence)

    def of_role(self, role: str) -> dict[str, Variable]:
        return {name: variable for name, variable in self.variables.items() if variable.role == role}


Shape = tuple[int, ...]
SMALL_CONTRACTION = 4096  # products; below this, planning costs more than it saves


def contract(subscripts: str, *arrays: Array) -> Array:
    """`np.einsum`, taken two arrays at a time and through matrix products."""
    operands = list(arrays)
    for places, operation in contraction_steps(subscripts, tuple([array.shape for array in arrays])):
        operands.append(operation(*[operands.pop(place) for place in places]))
    return operands[0]


@lru_cache(maxsize=1024)
def contraction_steps(subscripts: str, shapes: tuple[Shape, ...]) -> list[tuple[Shape, Callable[..., Array]]]:
    inputs, output = subscripts.split("->")
    terms = inputs.split(",")
    size = dict(zip("".join(terms), sum(shapes, ()), strict=True))
    if len(terms) == 2 and math.prod(size.values()) <= SMALL_CONTRACTION:
        return [((0,) * len(terms), partial(np.einsum, subscripts))]

    def result_of(pair: tuple[int, int]) -> str:
        needed = output + "".join(term for place, term in enumerate(terms) if place not in pair)
        letters = [
            letter for letter in size if letter in needed and letter in terms[pair[0]] + terms[pair[1]]
        ]
        return output if len(terms) == 2 else "".join(sorted(letters, key=lambda letter: size[letter] > 255))

    steps: list[tuple[Shape, Callable[..., Array]]] = []
    while len(terms) > 1:
        pair = min(
            combinations(range(len(terms)), 2), key=lambda p: math.prod(map(size.__getitem__, result_of(p)))
        )
        result = result_of(pair)
        steps.append((pair[::-1], pair_product(terms.pop(pair[1]), terms.pop(pair[0]), result, size)))
        terms.append(result)
    return steps


def pair_product(left: str, right: str, result: str, size: dict[str, int]) -> Callable[[Array, Array], Array]:
    if result and result[-1] not in right:
        swapped = pair_product(right, left, result, size)
        return lambda first, second: swapped(second, first)
    inner = [letter for letter in left if letter in right and letter not in result]
    batch, rows, columns = (
        [letter for letter in result if (letter in left, letter in right) == where]
        for where in ((True, True), (True, False), (False, True))
    )
    count, height, depth, width = (
        math.prod(size[letter] for letter in part) for part in (batch, rows, inner, columns)
    )
    is_matrix_product = len(left + right) == len(rows + columns) + 2 * len(batch + inner)
    if (
        not is_matrix_product
        or depth == 1
        or count > height * depth * width
        or (height * width == 1 and batch)
    ):
        return partial(np.einsum, f"{left},{right}->{result}", order="C")
    first_order, second_order = (
        [*map(left.index, batch + rows + inner)],
        [*map(right.index, batch + inner + columns)],
    )
    letters = batch + rows + columns
    shape, order = [size[letter] for letter in letters], [*map(letters.index, result)]

    def multiply(first: Array, second: Array) -> Array:
        first = first.transpose(first_order).reshape(count, height, depth)
        second = second.transpose(second_order).reshape(count, depth, width)
        return (first @ second).reshape(shape).transpose(order)

    return multiply


def take(array: Array, index: ArrayLike, axis: int) -> Array:
    """An index can leave its axis only where a guard discards the result, so it is clipped."""
    return array.take(np.asarray(index, np.intp), axis, mode="clip")


def flat_places(indices: Sequence[ArrayLike], shape: Shape) -> Array:
    places = np.zeros((), np.intp)
    for index, size in zip(indices, shape, strict=True):
        places = places * size + np.minimum(np.maximum(np.asarray(index, np.intp), 0), size - 1)
    return places


def scatter_add(values: ArrayLike, indices: Sequence[Array], shape: Shape) -> Array:
    """Sum `values` (*lead, *cells) into (*lead, *shape), each cell at the place that `indices` give it."""
    places = flat_places(indices, shape)
    lead = np.shape(values)[: max(np.ndim(values) - places.ndim, 0)]
    lines = spread(values, lead + places.shape).reshape(math.prod(lead), places.size)
    return sums_by_place(lines, places.ravel(), math.prod(shape)).reshape(lead + shape)


def sums_by_place(values: Array, places: Array, size: int) -> Array:
    """(lines, size), from `values` (lines, n) and `places` (n,)."""
    cells = np.add.outer(size * np.arange(len(values)), places)
    return np.bincount(cells.ravel(), values.ravel(), len(values) * size).reshape(len(values), size)


def rows_last(array: Array) -> Array:
    return np.ascontiguousarray(array.transpose(*range(1, array.ndim), 0))


def spread(array: ArrayLike, shape: Shape) -> Array:
    array = np.asarray(array)
    if array.shape == shape:
        return array
    if math.prod(shape) > SMALL_CONTRACTION:
        return np.broadcast_to(array, shape)
    full = np.empty(shape, array.dtype)  # a small copy is made sooner than a view
    full[...] = array
    return full


def added(score: Array, *parts: ArrayLike) -> Array:
    """Adds in place."""
    for part in parts:
        score += part
    return score


def free_mask(shape: tuple[int, ...], held: Array | None) -> Array:
    return np.ones(shape, dtype=bool) if held is None else np.isnan(np.broadcast_to(held, shape))


def impose_fixed(domains: Mapping[str, Domain], params: Arrays, fixed: Arrays) -> Arrays:
    """`params` with the fixed values written over it. A simplex's free entries share what remains."""
    result = {name: np.array(params[name], dtype=float) for name in domains}
    for name, held in fixed.items():
        value = result[name]
        free = free_mask(value.shape, held)
        if np.all(free | (value == held)):
            continue
        if domains[name].kind == "simplex":
            shares = value * free
            shares = np.where(shares.any(axis=-1, keepdims=True), shares, free)
            remains = np.maximum(1 - np.where(free, 0, held).sum(axis=-1, keepdims=True), 0)
            value = remains * shares / np.maximum(shares.sum(axis=-1, keepdims=True), np.finfo(float).tiny)
        result[name] = np.where(free, value, held)
    return result


def covariance_coordinates(matrices: Array) -> Array:
    """(..., d, d) Cholesky factors with each row divided by its last entry, whose log is the diagonal."""
    try:
        factor = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return np.full(matrices.shape, np.nan)
    pivots = np.diagonal(factor, axis1=-2, axis2=-1)[..., None]
    return np.where(np.eye(factor.shape[-1], dtype=bool), np.log(pivots), factor / pivots)


class ParameterChart:
    """Coordinates for the elements of one parameter that are neither fixed nor on a boundary."""

    def __init__(self, domain: Domain, value: Array, held: Array | None) -> None:
        self.kind, self.base = domain.kind, np.asarray(value, dtype=float)
        self.low = domain.low if domain.kind == "interval" else -np.inf if domain.kind == "real" else 0.0
        self.high = (
            domain.high if domain.kind == "interval" else 1.0 if self.kind == "probability" else np.inf
        )
        free = free_mask(self.base.shape, held)
        if self.kind == "covariance":
            # A Cholesky factor cannot hold single entries, so a partly fixed matrix keeps its own.
            self.factored = free.all(axis=(-2, -1), keepdims=True)
            free = np.tril(free)
        if self.kind == "simplex":
            self.sharing = free & (self.base > 0)
            self.reference = np.argmax(self.base * self.sharing, axis=-1, keepdims=True)
            self.mass = np.sum(self.base * self.sharing, axis=-1, keepdims=True)
            free = self.sharing & (np.arange(self.base.shape[-1]) != self.reference)
        self.origin = self.unconstrain(self.base)
        self.moving = free & np.isfinite(self.origin)

    def unconstrain(self, value: Array) -> Array:
        if self.kind == "simplex":
            return np.log(value) - np.log(np.take_along_axis(value, self.reference, axis=-1))
        if self.kind == "covariance":
            return np.where(self.factored, covariance_coordinates(value), value)
        if self.low == -np.inf:
            return np.asarray(value if self.high == np.inf else -np.log(self.high - value))
        above = np.log(value - self.low)
        return np.asarray(above if self.high == np.inf else above - np.log(self.high - value))

    def constrain(self, coordinates: Array) -> Array:
        """The parameter whose moving elements have these coordinates."""
        full = self.origin.copy()
        full[self.moving] = coordinates
        if self.kind == "simplex":
            full = np.where(self.sharing, full, -np.inf)
            odds = np.exp(full - full.max(axis=-1, keepdims=True))
            return np.where(self.sharing, self.mass * odds / odds.sum(axis=-1, keepdims=True), self.base)
        if self.kind == "covariance":
            below = np.tril(full, -1)
            pivots = np.exp(np.diagonal(full, axis1=-2, axis2=-1))[..., None]
            factor = (below + np.eye(full.shape[-1])) * pivots
            value = np.tril(np.where(self.factored, factor @ factor.swapaxes(-2, -1), full))
            value = value + np.tril(value, -1).swapaxes(-2, -1)
            return np.where(self.moving.any(axis=(-2, -1), keepdims=True), value, self.base)
        if self.low == -np.inf:
            value = full if self.high == np.inf else self.high - np.exp(-full)
        elif self.high == np.inf:
            value = self.low + np.exp(full)
        else:
            value = np.minimum(self.low + (self.high - self.low) / (1 + np.exp(-full)), self.high)
        return np.where(self.moving, value, self.base)

    def pull_back(self, value: Array, gradient: Array) -> Array:
        """A gradient at `value`, as one in the coordinates."""
        if self.kind == "simplex":
            slope = np.where(self.sharing & (value > 0), value * gradient, 0)
            slope = slope - value * slope.sum(axis=-1, keepdims=True) / self.mass
        elif self.kind == "covariance":
            full, diagonal = self.unconstrain(value), np.eye(value.shape[-1], dtype=bool)
            pivots = np.exp(np.diagonal(full, axis1=-2, axis2=-1))[..., None]
            factor, both = np.where(diagonal, 1, full) * pivots, gradient + gradient.swapaxes(-2, -1)
            slope = both @ factor
            slope = np.where(diagonal, np.sum(slope * factor, axis=-1, keepdims=True), slope * pivots)
            slope = np.where(self.factored, slope, np.where(diagonal, gradient, both))
        elif self.low == -np.inf and self.high == np.inf:
            slope = gradient
        else:
            slope = gradient / (1 / (value - self.low) + 1 / (self.high - value))
        return np.asarray(slope)[self.moving]


class Chart:
    """A one-to-one map between the parameters near `params` and a vector of `size` real numbers.

    Fixed elements, and elements that lie on a boundary in `params`, have no coordinate and keep
    their values to the bit.
    """

    def __init__(self, domains: Mapping[str, Domain], params: Arrays, fixed: Arrays) -> None:
        self.parts = {name: ParameterChart(domains[name], params[name], fixed.get(name)) for name in domains}
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, part in self.parts.items():
            self.slices[name] = slice(self.size, self.size + int(part.moving.sum()))
            self.size = self.slices[name].stop

    def flatten(self, params: Arrays) -> Array:
        pieces = [part.unconstrain(params[name])[part.moving] for name, part in self.parts.items()]
        return np.concatenate([np.empty(0), *pieces])

    def restore(self, vector: Array) -> Arrays:
        return {name: part.constrain(vector[self.slices[name]]) for name, part in self.parts.items()}

    def pull_back(self, params: Arrays, gradient: Arrays) -> Array:
        pieces = [part.pull_back(params[name], gradient[name]) for name, part in self.parts.items()]
        return np.concatenate([np.empty(0), *pieces])

    def of_kind(self, *kinds: str) -> Array:
        """Which coordinates belong to parameters with one of these kinds of domain."""
        chosen = np.zeros(self.size, dtype=bool)
        for name, where in self.slices.items():
            chosen[where] = self.parts[name].kind in kinds
        return chosen


def safe_log(value: ArrayLike) -> Array:
    return np.maximum(np.log(value), LOG_ZERO)


def floored(logarithm: Array) -> Array:
    """For Q, where an update has rounded to the edge of its domain against a count that is all but 0."""
    return np.maximum(logarithm, -745.0)


def typical(feature: Array) -> Array:
    """The mean over the rows of the values that are numbers, or 0."""
    usable = np.abs(feature) < -LOG_ZERO
    return np.where(usable, feature, 0.0).sum(-1) / np.maximum(usable.sum(-1), 1)


def find_sizes(layout: Layout, arrays: Mapping[str, ArrayLike], given: Mapping[str, int]) -> dict[str, int]:
    """From `given`, then the shapes, then the spec's defaults, then the largest codes."""
    sizes = dict(given)
    for name, array in arrays.items():
        if name not in layout.variables:
            raise ValueError(f"The model has no variable {name}. It has {', '.join(layout.variables)}.")
        declared, shape = layout.variables[name].shape, np.shape(array)
        if name in layout.per_sequence and len(shape) > len(declared):
            shape = shape[1:]
        found = [
            sizes.setdefault(a, n) if isinstance(a, str) else a for a, n in zip(declared, shape, strict=False)
        ]
        if len(shape) != len(declared) or tuple(found) != shape or 0 in shape:
            wanted = ", ".join(f"{a}={sizes[a]}" if a in sizes else str(a) for a in declared)
            raise ValueError(f"{name} has the shape {shape}, but it must be ({wanted}) and not empty.")
    sizes = layout.defaults | sizes
    for variable in layout.variables.values():
        if variable.role == "data" and variable.name not in arrays:
            raise ValueError(f"The data has no entry for {variable.name}.")
        size = variable.domain.size
        if variable.role == "data" and isinstance(size, str) and size not in sizes:
            sharing = [
                v.name for v in layout.of_role("data").values() if v.domain.size == size and v.name in arrays
            ]
            sizes[size] = int(max(np.nanmax(np.asarray(arrays[name], float)) for name in sharing)) + 1
    for axis in layout.size_names:
        if axis not in sizes:
            raise ValueError(f"No array shows the size {axis}. Give it, as in sizes={{{axis!r}: 2}}.")
    check_size_limits(layout, sizes)
    return sizes


def check_size_limits(layout: Layout, sizes: Mapping[str, int]) -> None:
    for axis, (least, most) in layout.size_limits.items():
        if not least <= sizes.get(axis, least) <= (most or np.inf):
            limit = f"at least {least}" if sizes[axis] < least else f"at most {most}"
            raise ValueError(f"The spec needs {axis} to be {limit}, but it is {sizes[axis]}.")


def checked_lengths(lengths: ArrayLike | None, rows: int) -> Array:
    counts = np.array([rows] if lengths is None else lengths)
    if lengths is not None and (
        counts.ndim != 1 or counts.sum() != rows or (counts < 1).any() or (counts % 1).any()
    ):
        raise ValueError(f"The lengths must be positive whole numbers that add up to the {rows} rows.")
    return counts.astype(np.intp)


def checked_weights(weights: ArrayLike | None, rows: int, lengths: Array | None) -> Array | None:
    """With `lengths`, a weight belongs to a sequence, and may be given once for each."""
    if weights is None:
        return None
    values = np.asarray(weights, float)
    if lengths is not None and values.shape == lengths.shape:
        values = np.repeat(values, lengths)
    if values.shape != (rows,) or not (values.min() >= 0 and 0 < values.max() < np.inf):
        raise ValueError(f"The weights must be {rows} finite numbers, none negative and not all 0.")
    if lengths is not None and (values != np.repeat(values[np.cumsum(lengths) - 1], lengths)).any():
        raise ValueError("A weight belongs to a whole sequence here, so its rows must all have the same one.")
    return values


def with_sequence_axes(layout: Layout, data: Mapping[str, ArrayLike], sequences: int) -> Arrays:
    arrays = {name: np.asarray(value) for name, value in data.items()}
    for name in arrays.keys() & layout.per_sequence:
        own = arrays[name].shape[arrays[name].ndim - len(layout.variables[name].shape) :]
        arrays[name] = np.broadcast_to(arrays[name], (sequences, *own))
    return arrays


def split_gaps(layout: Layout, data: Arrays, sizes: dict[str, int]) -> tuple[Arrays, Arrays]:
    """The arrays with a harmless value in each missing cell, and a mask for each that has one."""
    arrays, gaps = {}, {}
    for name, array in data.items():
        variable = layout.variables[name]
        are_codes = variable.domain.finite and array.dtype.kind in "iu"
        array = array if are_codes else array.astype(float, copy=False)
        if not array.min() >= (0 if are_codes else -np.inf):
            gaps[name] = missing = array == -1 if are_codes else np.isnan(array)
            check_gaps(layout, variable, missing)
            array = filled(array, missing, variable)
        if variable.domain.finite:
            array = checked_codes(array, variable, sizes)
        elif variable.role == "data" and name not in layout.open_ended:
            check_bounds(array, variable)
        arrays[name] = array
    return arrays, gaps


def checked_codes(array: Array, variable: Variable, sizes: dict[str, int]) -> Array:
    size = variable.domain.size
    count = sizes[size] if isinstance(size, str) else size or 0
    is_whole = array.dtype.kind in "iu" or (np.floor(array) == array).all()
    if array.min() < 0 or array.max() >= count or not is_whole:
        raise ValueError(f"{variable.name} must hold the codes 0 to {count - 1}.")
    return array.astype(float if variable.domain.kind == "binary" else np.intp, copy=False)


def check_bounds(array: Array, variable: Variable) -> None:
    """The derivation takes the declared domain on trust."""
    low, high = variable.domain.low, variable.domain.high
    if (low > -np.inf and array.min() < low) or (high < np.inf and array.max() > high):
        raise ValueError(f"{variable.name} has a value outside its domain, {low:g} to {high:g}.")


def check_gaps(layout: Layout, variable: Variable, missing: Array) -> None:
    allowed = "cell" if variable.role == "latent" else layout.gaps.get(variable.name)
    refused = missing & ~missing.all(-1, keepdims=True) if allowed == "vector" else missing
    if allowed != "cell" and refused.any():
        place = ", ".join(map(str, np.argwhere(refused)[0]))
        raise ValueError(
            f"{variable.name}[{place}] is missing, and cannot be summed out. Fill it in, or drop its row."
        )


def filled(array: Array, missing: Array, variable: Variable) -> Array:
    """A real cell gets its column's mean, and any other a value that was seen."""
    domain = variable.domain
    if domain.kind == "covariance":
        return np.where(missing, np.eye(array.shape[-1]), array)
    if domain.kind == "simplex":
        return np.where(missing, 1 / array.shape[-1], array)
    if missing.all():  # away from the edges, where a density need not be a number
        inner = (domain.low + domain.high) / 2 if domain.high < np.inf else max(domain.low + 1, 1.0)
        return np.full(array.shape, 0.0 if domain.discrete else inner)
    value = array.flat[missing.argmin()]
    if domain.kind == "real":
        count = (~missing).sum(0)
        value = np.where(count > 0, np.where(missing, 0, array).sum(0) / np.maximum(count, 1), value)
    return np.where(missing, value, array)


NEAR_ENOUGH = 1e-3  # a tenth of the promised distance from the maximum, because the gain to come is estimated
ROUNDING = 2.0**-52
SCORE_NOISE = 1e-13  # of the objective's: a promised gain is a product of two errors


def rounding_noise(objective: float, weight: float) -> float:
    return 4 * ROUNDING * (abs(objective) + weight)


def gain_to_come(history: list[float], noise: float, horizon: float) -> float:
    """Extrapolates the gains of the last two stretches of iterations as a geometric series.

    A fast direction that is dying out can hide a slow one, so the estimate is never less than
    `horizon` more iterations would gain at the present pace.
    """
    stretch = min(max(2, len(history) // 10), 8)
    if len(history) <= stretch:
        return np.inf
    recent = history[-1] - history[-1 - stretch]
    if recent <= noise:
        return 0.0
    earlier = history[-1 - stretch] - history[max(-1 - 2 * stretch, -len(history))]
    # A saddle takes a few iterations to show, so until then only gains that vanish fast are believed.
    shrinking = 0.01 if len(history) < 7 else 1
    if recent >= earlier or history[-1] - history[-2] > shrinking * (history[-2] - history[-3]) + noise:
        return np.inf
    return recent * max(recent / (earlier - recent), horizon / stretch)


def near_maximum(history: list[float], weight: float) -> bool:
    """The default stopping rule. While it costs little (few rows, few iterations) it asks for more."""
    wanted = min(NEAR_ENOUGH, 1e-16 * min(weight, 1e9) ** 3 * 1.2 ** min(len(history), 500))
    noise = rounding_noise(history[-1], weight)
    return gain_to_come(history, noise, horizon=min(50 * len(history), 3000)) <= wanted


def has_died_out(promises: list[float], enough: float, noise: float) -> bool:
    """Whether the gains that the score promises are small and falling. Beside a saddle they rise."""
    small = list(takewhile(lambda promise: promise <= enough, reversed(promises)))[::-1]
    if not small:
        return False
    falls = sum(later <= earlier for earlier, later in pairwise(small))
    return falls >= 3 or small[-1] <= max(max(small) / 10, SCORE_NOISE * noise)


def within_noise(fall: float, objective: float, weight: float) -> bool:
    """Whether rounding, or the error of a quadrature, can explain a fall of the objective."""
    size = abs(objective) + weight
    return fall <= min(1e-6 * size, 10 * NEAR_ENOUGH) + 1e-12 * size


def singular_to_rounding(matrices: Array) -> Array:
    """For covariances (..., d, d), whether each is singular as far as its digits can tell."""
    sd = np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1))
    correlations = np.nan_to_num(matrices / sd[..., None] / sd[..., None, :], posinf=0, neginf=0)
    return np.linalg.eigvalsh(correlations)[..., 0] < 256 * ROUNDING * matrices.shape[-1]


def widen_singular(domains: dict[str, Domain], params: Arrays) -> Arrays:
    """The covariances that are singular to rounding, with their variances a hair larger."""
    widened = {}
    for name, value in params.items():
        if domains[name].kind == "covariance" and (singular := singular_to_rounding(value)).any():
            widened[name] = value * (1 + 1e-10 * singular[..., None, None] * np.eye(value.shape[-1]))
    return widened


def nudge(domains: dict[str, Domain], params: Arrays, ulps: int) -> Arrays:
    """Changes the last digits, by unequal amounts so that two parameters cannot make up for one another."""
    return {
        name: value * (1 + ulps * (1 + place % 4 / 2) * ROUNDING)
        if domains[name].kind in ("real", "positive", "nonnegative")
        else value
        for place, (name, value) in enumerate(params.items())
    }


LOG_UNDERFLOW = -700.0  # below this exp is slow, and soon gives denormal numbers
NEGLIGIBLE = 1e-300  # added to a divisor, so that 0 / 0 gives 0


def exponentiate(score: Array, axis: int) -> Array:
    """Overwrite `score` with exp(score - peak), and return the peak along `axis`, which keeps length 1."""
    peak = score.max(axis, keepdims=True, initial=LOG_ZERO)
    score -= peak
    score += 1e-16  # lost in rounding, but exp has a branch for 0 that the processor cannot predict
    if score.min(initial=0.0) > LOG_UNDERFLOW:
        np.exp(score, out=score)
    else:
        kept = score > LOG_UNDERFLOW
        np.exp(np.maximum(score, LOG_UNDERFLOW, out=score), out=score)
        score *= kept
    return peak


def normalise(score: Array) -> tuple[Array, Array]:
    """Turn log scores (K, *batch), which may be overwritten, into probabilities and log totals (*batch)."""
    score = np.require(score, float, ["C", "W"])
    peak = exponentiate(score, 0)
    total = score.sum(0, keepdims=True, initial=NEGLIGIBLE)
    peak += np.log(total)
    score *= np.reciprocal(total, out=total)
    return score, peak[0]


MIXING_DEPTH = 5
LONGEST_LOG_LEAP = 2.0  # a longer one can strand a variance or a probability next to 0
BOUNDARY_LOG_ODDS = 8.0


def mixing_weights(starts: Array, moves: Array) -> Array:
    """The mix of the differences of `starts` at which EM's `moves` vanish. Both are (steps, coordinates).

    Within the span of the starts, the move shrinks at some rate along each eigenvector. Where it grows
    instead, plain mixing would lead back to a saddle, so that direction is turned round.
    """
    spans = np.diff(starts, axis=0)
    lengths = np.linalg.norm(spans, axis=1, keepdims=True) + 1e-300
    try:
        basis, extents, turns = np.linalg.svd((spans / lengths).T, full_matrices=False)
        kept = extents > 1e-6 * extents.max(initial=0)
        basis, to_mix = basis[:, kept], turns[kept].T / extents[kept] / lengths
        rates, modes = np.linalg.eig(-basis.T @ np.diff(moves, axis=0).T @ to_mix)
        rates = np.where(rates.real < 0, -rates, rates) + 1e-12
        return to_mix @ (modes @ (np.linalg.solve(modes, moves[-1] @ basis) / rates)).real
    except np.linalg.LinAlgError:
        return np.zeros(len(spans))


class AndersonMixer:
    """Extrapolates in unconstrained coordinates, and measures them by Q so that units do not matter."""

    chart: Chart
    points: Array  # (steps, 2, coordinates): where each remembered EM step began and ended

    def __init__(self, domains: Mapping[str, Domain], fixed: Arrays) -> None:
        self.domains, self.fixed = domains, fixed
        self.steps: deque[tuple[Arrays, Arrays]] = deque(maxlen=MIXING_DEPTH + 1)
        self.longest_moves: Arrays = {}  # of each element of the real parameters
        self.n_steps, self.next_survey = 0, 3
        self.reach, self.length = 4.0, 0.0  # the longest trusted leap and the last one, in EM steps
        self.longest = 0.0  # of the leaps that paid
        self.escaping = False  # from a saddle or a boundary, which the objective does not show yet

    def propose(self, params: Arrays, updated: Arrays, q_value: Callable[[Arrays], float]) -> Arrays | None:
        """A point to try in place of the EM step from `params` to `updated`."""
        self.steps.append((params, updated))
        self.n_steps += 1
        self.escaping = self.n_steps < 3  # too early to tell
        if self.n_steps < 3:
            return None
        if self.n_steps == self.next_survey:
            self.next_survey += min(self.n_steps, 20)
            self.survey(q_value)
        else:
            latest = [self.chart.flatten(params), self.chart.flatten(updated)]
            self.points = np.concatenate([self.points[-MIXING_DEPTH:], [latest]])
        starts, ends = np.where(np.isfinite(self.points).all(axis=(0, 1)), self.points, 0).swapaxes(0, 1)
        moves, relevance = ends - starts, self.relevance(ends[-1])
        scale = relevance * self.scale
        leap = mixing_weights(starts * scale, moves * scale) @ np.diff(ends, axis=0)
        length = np.nan_to_num(np.linalg.norm(leap * scale) / np.linalg.norm(moves[-1] * scale), posinf=0)
        inward, depth = -np.sign(ends[-1]), np.abs(ends[-1]) - BOUNDARY_LOG_ODDS
        leaving = self.odds & (depth > 0) & np.all(moves[-3:] * inward > 1e-3, axis=0)
        self.escaping = bool(leaving.any() or length > self.reach)
        if length < 1e-3 and not self.escaping:
            return None
        farthest = np.abs(leap * relevance)[~self.real].max(initial=1e-300)
        share = min(1, self.reach / length, LONGEST_LOG_LEAP / farthest)
        self.length = float(share * length)
        leap = np.where(self.real, share * leap, np.clip(share * leap, -LONGEST_LOG_LEAP, LONGEST_LOG_LEAP))
        # EM needs ages to bring a probability back from 1e-100, so lift it to where the objective feels it.
        lift = np.maximum(
            np.minimum(depth / 2, 3 * self.reach * np.abs(moves[-1])), depth - BOUNDARY_LOG_ODDS
        )
        leap = np.where(leaving, inward * np.maximum(np.abs(leap), lift), leap)
        return self.chart.restore(self.points[-1, 1] + leap)

    def learn(self, accepted: bool) -> None:
        """Takes note of whether the last proposal raised the objective."""
        self.escaping &= accepted
        self.longest = max(self.longest, self.length * accepted)
        self.reach = max(self.reach, 3 * self.length) if accepted else max(self.length / 4, 1)

    def relevance(self, point: Array) -> Array:
        """Log odds matter less and less towards 0 and 1."""
        return np.where(self.odds, 1 / np.cosh(point / 2), 1)

    def survey(self, q_value: Callable[[Arrays], float]) -> None:
        """Lays a chart about the latest update, in which each parameter's move counts as it does in Q."""
        params, updated = self.steps[-1]
        chart = self.chart = Chart(self.domains, updated, self.fixed)
        self.points = np.array([[chart.flatten(end) for end in step] for step in self.steps])
        self.real, self.odds = chart.of_kind("real"), chart.of_kind("simplex", "probability")
        target = self.points[-1, 1]
        moves = np.nan_to_num(self.points[:, 1] - self.points[:, 0], posinf=0, neginf=0)
        longest = np.abs(moves).max(axis=0) + 1e-13 * np.abs(target) + 1e-150
        scale, relevant_move, peak = np.ones(chart.size), moves[-1] * self.relevance(target), q_value(updated)
        for name, where in chart.slices.items():
            if self.domains[name].kind == "real":
                # Each element may have a unit of its own, for which its longest move stands.
                moving = chart.parts[name].moving
                unit = self.longest_moves.setdefault(name, np.zeros(moving.shape))
                unit[moving] = np.maximum(unit[moving], longest[where])
                scale[where] = 1 / unit[moving]
            gain = np.fmax(peak - q_value({**updated, name: params[name]}), 1e-15 * abs(peak))
            scale[where] *= np.sqrt(gain) / np.linalg.norm(relevant_move[where] * scale[where])
        self.scale = np.nan_to_num(scale, posinf=0)


BLOCK_ELEMENTS = 1 << 17  # in the widest array of a block
FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 64, 1 << 15
HEAD_ROWS = 4096
BUFFER_ELEMENTS = 1024  # to broadcast, NumPy copies lines that are under half its buffer, at twice the cost
KEPT_BYTES = 16 << 20  # of what does not change between iterations; more is computed again
MOST_BLOCK_ELEMENTS = 1 << 29
GAP_PAIRS = "#gap pairs"  # a size: of the covariance between the missing cells of a row


class Blocks:
    """Data for one model, checked once and used by every iteration."""

    def __init__(
        self,
        layout: Layout,
        data: Mapping[str, ArrayLike],
        params: Mapping[str, ArrayLike] | None = None,
        sizes: Mapping[str, int] | None = None,
        weights: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> None:
        self.layout = layout
        self.sizes = find_sizes(layout, {**(params or {}), **data}, sizes or {})
        self.rows = self.size_of(layout.rows)
        self.lengths = checked_lengths(lengths, self.rows)
        self.sizes[SEQUENCES] = len(self.lengths)
        self.weights = checked_weights(weights, self.rows, self.lengths if layout.sequential else None)
        self.weight = float(self.rows if self.weights is None else self.weights.sum())
        given = with_sequence_axes(layout, data, len(self.lengths))
        self.arrays, self.gaps = split_gaps(layout, given, self.sizes)
        self.sizes[GAP_PAIRS] = max([1, *map(pairs_of_gaps, self.gaps.values())])
        self.has_gaps = bool(self.gaps) or any(layout.variables[name].role == "latent" for name in given)
        self.group_axis = layout.group_axis
        self.order: Array | None = None
        if layout.group and not layout.whole:
            self.sort_by(self.arrays[layout.group])
        self.map: Callable[..., Iterable[Any]] = map
        self.fewest_rows = 1 << 17 if layout.sequential else FEWEST_BLOCK_ROWS  # a recursion pays by the call
        self.stretch = 1  # times the usual rows of a block
        self.centres: Arrays = {}
        self.room = KEPT_BYTES
        self.cuts: dict[int, list[Block]] = {}
        self.results: dict[Callable[[Blocks], Any], Any] = {}

    def size_of(self, axis: Axis | None) -> int:
        return self.sizes[axis] if isinstance(axis, str) else axis or 1

    def leading_axis(self, name: str) -> Axis | None:
        shape = self.layout.variables[name].shape
        return SEQUENCES if name in self.layout.per_sequence else shape[0] if shape else None

    def sort_by(self, groups: Array) -> None:
        self.order = order = np.argsort(groups, kind="stable")
        for arrays in (self.arrays, self.gaps):
            arrays.update(
                {n: a[order] for n, a in arrays.items() if self.leading_axis(n) == self.layout.rows}
            )
        self.weights = None if self.weights is None else self.weights[order]

    @cached_property
    def units(self) -> tuple[Axis | None, Array] | None:
        """The axis of what must stay in one block, and the row at which each of those starts."""
        if self.layout.group and not self.layout.whole:
            count = self.size_of(self.group_axis)
            return self.group_axis, np.searchsorted(self.arrays[self.layout.group], np.arange(count + 1))
        if self.layout.sequential or self.layout.per_sequence:
            return SEQUENCES, np.concatenate([[0], np.cumsum(self.lengths)])
        return None

    def blocks_of(self, rows: int) -> Iterator[Block]:
        """Blocks of about that many rows, and of about one length."""
        count = 1 if self.layout.whole else -(-self.rows // rows)
        count += count > 1 and count % 2  # so that two threads finish together
        stops = np.arange(count + 1) * self.rows // count
        axis, starts = self.units or (None, stops)
        inner = np.unique(np.searchsorted(starts, stops[1:-1]))
        for first, last in pairwise([0, *inner[starts[inner] < self.rows].tolist(), len(starts) - 1]):
            rows_of_units = slice(int(starts[first]), int(starts[last]))
            yield Block(
                self, {**({axis: slice(first, last)} if axis else {}), self.layout.rows: rows_of_units}
            )

    def head(self) -> Block:
        """The first rows, enough for typical values."""
        return next(self.blocks_of(HEAD_ROWS))

    def fitting(self, width: int) -> list[Block]:
        """The blocks for a pass whose widest array has `width` elements to a row."""
        rows = self.stretch * min(1 << max(BLOCK_ELEMENTS // width, 1).bit_length() - 1, MOST_BLOCK_ROWS)
        rows = max(rows, min(self.fewest_rows, 64 * BLOCK_ELEMENTS // width), 1)
        if rows not in self.cuts:
            self.cuts[rows] = list(self.blocks_of(rows))
        blocks = self.cuts[rows]
        if width * max([block.rows for block in blocks]) > MOST_BLOCK_ELEMENTS:
            raise PastLimit(
                f"The E-step needs {width:,} numbers for each row of a block, which is past the limit of "
                f"{MOST_BLOCK_ELEMENTS:,} in all. Use smaller sizes, or shorter sequences or groups."
            )
        return blocks

    def each(self, visit: Callable[..., Any], *arguments: Iterable[Any]) -> Iterable[Any]:
        @np.errstate(all="ignore")  # a thread has a state of its own, and the buffer's size is part of it
        def run(*values: Any) -> Any:
            np.setbufsize(BUFFER_ELEMENTS)
            return visit(*values)

        return self.map(run, *arguments)

    def total(self, visit: Callable[[Block], tuple[Any, ...]], width: int) -> tuple[Any, ...]:
        """Each of the values that `visit` returns, added over the blocks."""
        blocks = self.fitting(width)
        is_small = len(blocks) == 1 and self.rows <= MOST_BLOCK_ROWS
        return visit(blocks[0]) if is_small else add_up(self.each(visit, blocks))

    def revisit(
        self, visit: Callable[..., tuple[Any, ...]], rows: list[tuple[Block, Arrays]]
    ) -> tuple[Any, ...]:
        """Like `total`, over the blocks of an earlier pass and what that pass saved for each."""
        return visit(*rows[0]) if len(rows) == 1 else add_up(self.each(visit, *zip(*rows, strict=True)))

    def once(self, compute: Callable[[Blocks], Any]) -> Any:
        if compute not in self.results:
            self.results[compute] = compute(self)
        return self.results[compute]


def pairs_of_gaps(missing: Array) -> int:
    """How many pairs of missing cells lie in the same vector, on average over some of the rows."""
    if missing.ndim < 2:
        return 0
    counts = missing[:: -(-len(missing) // HEAD_ROWS)].sum(-1)
    return int((counts**2).sum()) // (2 * len(counts))


def add_up(results: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Place by place, and in order, so that threads do not change the rounding."""
    total: tuple[Any, ...] = ()
    for result in results:
        total = tuple([a + b for a, b in zip(total, result, strict=True)]) if total else result
    return total


class Block:
    """Some rows, with their groups or sequences. Each array has its first axis moved to the end."""

    def __init__(self, data: Blocks, parts: dict[Axis | None, slice]) -> None:
        self.data: Blocks = proxy(data)  # a cycle would keep the arrays until the collector comes
        self.parts = parts
        self.span = parts[data.layout.rows]
        self.rows = self.span.stop - self.span.start
        self.sizes: dict[Any, int] = data.sizes | {
            axis: part.stop - part.start for axis, part in parts.items()
        }
        self.weights = None if data.weights is None else data.weights[self.span]
        self.kept: dict[str, Any] = {}

    def part_of(self, name: str, array: Array) -> Array:
        if not array.ndim:
            return array
        return rows_last(array[self.parts.get(self.data.leading_axis(name) or 0, slice(None))])

    def __getitem__(self, name: str) -> Array:
        """A missing cell holds a harmless value."""
        array = self.part_of(name, self.data.arrays[name])
        if name == self.data.layout.group and self.data.group_axis in self.parts:
            return array - self.parts[self.data.group_axis].start
        return array

    def size_of(self, axis: Axis | None) -> int:
        return self.sizes.get(axis) or self.data.size_of(axis)

    def shape_of(self, name: str) -> tuple[int, ...]:
        layout = self.data.layout
        axes = (SEQUENCES,) * (name in layout.per_sequence) + layout.variables[name].shape
        return tuple(map(self.size_of, axes[1:] + axes[:1]))

    def seen(self, name: str) -> Array:
        if name in self.data.gaps:
            return 1.0 - self.part_of(name, self.data.gaps[name])
        return np.full(self.shape_of(name), float(name in self.data.arrays))

    def known(self, name: str) -> Array:
        """NaN where no value is given."""
        if name in self.data.gaps:
            return np.where(self.part_of(name, self.data.gaps[name]), np.nan, self[name])
        return 1.0 * self[name] if name in self.data.arrays else np.full(self.shape_of(name), np.nan)

    def keep(self, compute: Callable[[Block], tuple[Any, ...]]) -> tuple[Any, ...]:
        """What `compute` makes of this block's data: remembered, if there is room for that of all blocks."""
        values = self.kept.get(compute.__qualname__)
        if values is None:
            values = compute(self)
            size = sum(getattr(value, "nbytes", 0) for value in values)
            fits = size <= self.data.room and size * self.data.rows <= KEPT_BYTES * self.rows
            if fits or self.data.layout.sequential:
                self.data.room -= size
                self.kept[compute.__qualname__] = values
        return values

    def weighted(self, posterior: Array) -> Array:
        return posterior if self.weights is None else posterior * self.weights

    @property
    def weight(self) -> Array:
        return np.ones(self.rows) if self.weights is None else self.weights

    @cached_property
    def lengths(self) -> Array:
        return self.data.lengths[self.parts.get(SEQUENCES, slice(None))]

    @cached_property
    def sequence(self) -> Array:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def position(self) -> Array:
        return np.arange(self.rows) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)

    @property
    def length(self) -> Array:
        return self.lengths[self.sequence]

    @property
    def sequence_weight(self) -> Array:
        return self.weight[self.position == 0]


class Products(NamedTuple):
    """The features vector[a] * vector[b], of which only a <= b are kept."""

    vector: Array  # (d, rows)


class Squares(NamedTuple):
    """The features values ** 2."""

    values: Array  # (..., rows)


def stack_features(rows: int, *features: Array | Products | Squares | float) -> Array:
    """(features, rows), from arrays (..., rows)."""
    counts = [count_features(feature) for feature in features]
    stack, start = np.empty((sum(counts), rows)), 0
    for feature, count in zip(features, counts, strict=True):
        if isinstance(feature, Products):
            write_products(feature.vector, stack[start : start + count])
        elif isinstance(feature, Squares):
            np.square(feature.values.reshape(count, -1), out=stack[start : start + count])
        else:
            stack[start : start + count] = np.reshape(feature, (count, -1))
        start += count
    return stack


def count_features(feature: Array | Products | Squares | float) -> int:
    if isinstance(feature, Products):
        return math.comb(len(feature.vector) + 1, 2)
    return math.prod(np.shape(feature.values if isinstance(feature, Squares) else feature)[:-1])


def write_products(vector: Array, out: Array) -> None:
    start = 0
    for first in range(len(vector)):
        stop = start + len(vector) - first
        np.multiply(vector[first:], vector[first], out=out[start:stop])
        start = stop


def stack_coefficients(states: Shape, *coefficients: Array | float) -> Array:
    """(*states, features), from arrays (*states, ...)."""
    full = [spread(part, states + part.shape[len(states) :]) for part in map(np.asarray, coefficients)]
    return np.concatenate([part.reshape(*states, -1) for part in full], axis=-1, dtype=float)


def scores_of(coefficients: Array, features: Array) -> Array:
    """(*states, rows)"""
    if len(features) == 1:  # NumPy's matrix product is slow on a single term
        return coefficients * features[0]
    return (coefficients.reshape(-1, len(features)) @ features).reshape(*coefficients.shape[:-1], -1)


def totals_of(posterior: Array, features: Array) -> Array:
    """(*states, features)"""
    return (posterior.reshape(-1, features.shape[-1]) @ features.T).reshape(*posterior.shape[:-1], -1)


def softmax_totals(coefficients: Array, features: Array, weights: Array | None) -> tuple[float, Array]:
    """The log-likelihood and the totals (K, features) of a mixture whose scores are all in the features."""
    score = coefficients @ features
    peak = exponentiate(score, 0)[0]
    total = score.sum(0, initial=NEGLIGIBLE)
    if weights is None:  # no total is above K, so one logarithm serves the product of many
        loglik = peak.sum() + np.log(np.multiply.reduceat(total, np.arange(0, len(total), 32))).sum()
    else:
        loglik = weights @ (peak + np.log(total))
    score *= np.divide(1.0 if weights is None else weights, total, out=total)
    return loglik, score @ features.T


def unstack(totals: Array, shapes: Sequence[Shape]) -> list[Array]:
    """The totals (*states, features), as one array (*states, *shape) for each feature."""
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts.append(totals[..., start:stop].reshape(totals.shape[:-1] + shape))
        start = stop
    return parts


MOST_REMEMBERED_STEPS, REMEMBERED_NUMBERS = 30, 10_000_000
MOST_STRETCHES = 20  # of one step, by a factor of 4


class Foothold(NamedTuple):
    """A point, the score there and EM's move from there, all (coordinates,) in one chart."""

    point: Array
    score: Array
    move: Array
    objective: float


def quasi_newton_direction(here: Foothold, steps: Sequence[tuple[Array, Array, Array]]) -> Array:
    """The two-loop recursion over earlier steps, each with the fall of the score and of EM's move."""
    score, direction, shares = here.score, here.move, []
    for step, score_fall, move_fall in reversed(steps):
        shares.append(step @ score / (step @ score_fall))
        score, direction = score - shares[-1] * score_fall, direction - shares[-1] * move_fall
    for step, score_fall, _ in steps:
        direction = direction + step * (shares.pop() - score_fall @ direction / (step @ score_fall))
    return direction


def stride(
    here: Foothold, direction: Array, limits: Array, noise: float, visit: Callable[[Array], Foothold | None]
) -> Foothold | None:
    """Shortens a step while the objective falls, or lengthens it while the slope holds.

    `limits` bounds the step in each coordinate. `visit` gives None where the objective has no value.
    """
    found, overshot = None, False
    for _ in range(MOST_STRETCHES):
        step = np.clip(direction, -limits, limits)
        trial, rises = visit(here.point + step), here.score * step
        if trial and trial.objective >= here.objective - noise:
            found, is_clipped = trial, np.any(rises[step != direction] > rises.sum() / 10)
            if overshot or is_clipped or trial.score @ step <= 0.9 * rises.sum():
                break
            direction = 4 * direction
        elif found or rises.sum() < noise:
            break
        else:
            direction, overshot = direction / 4, True
    return found


def promised_gains(
    here: Foothold, limits: Array, noise: float, visit: Callable[[Array], Foothold | None]
) -> Iterator[float]:
    """Climbs by calling `visit`, for as long as it is asked. Before each step, gives the gain in sight."""
    depth = min(MOST_REMEMBERED_STEPS, MIXING_DEPTH + REMEMBERED_NUMBERS // (3 * len(limits) + 1))
    steps: deque[tuple[Array, Array, Array]] = deque(maxlen=depth)
    while True:
        direction, found = quasi_newton_direction(here, steps), None
        if (promise := float(here.score @ direction)) > 0:
            yield promise
            found = stride(here, direction, limits, noise, visit)
        if found:
            step, score_fall = found.point - here.point, here.score - found.score
            if step @ score_fall > 0:
                steps.append((step, score_fall, here.move - found.move))
            here = found
        elif steps:
            steps.clear()
        else:
            return


# By topic and name, each array of one block, with the axis that blocks divide last.
Report = dict[str, Arrays]


def joined_posteriors(data: Blocks, reports: list[Report]) -> dict[str, Any]:
    def joined(topic: str, name: str, axis: Axis | None) -> Array:
        parts = [np.asarray(report[topic][name]) for report in reports]
        if axis is None:
            return parts[0]
        array = np.moveaxis(np.concatenate(parts, -1), -1, 0)
        return array[np.argsort(data.order)] if data.order is not None and axis == data.layout.rows else array

    axis = unit_axis(data)
    found: dict[str, Any] = {
        topic: {name: joined(topic, name, data.leading_axis(name)) for name in reports[0].get(topic, {})}
        for topic in ("probabilities", "means", "variances", "path")
    }
    found["loglik"] = joined("units", "loglik", axis or 1)
    found["units"] = "rows" if axis == data.layout.rows else "sequences" if axis == SEQUENCES else "groups"
    found["unseen"] = float(sum(report["units"].get("unseen", 0.0) for report in reports))
    return found


def unit_axis(data: Blocks) -> Axis | None:
    """The axis of the parts of the data that are independent."""
    if data.group_axis is not None:
        return data.group_axis
    return SEQUENCES if data.layout.sequential or data.layout.per_sequence else data.layout.rows


def by_unit(
    block: Block, rows: Any = 0.0, groups: Any = 0.0, sequences: Any = 0.0, rest: Any = 0.0, **outer: Any
) -> Array:
    """Each unit's log-likelihood, from its parts. What belongs to no unit is shared among them.

    The parts of groups of groups are `outer_0`, `outer_1` and so on.
    """
    layout, axis = block.data.layout, unit_axis(block.data)
    units = np.zeros(block.rows) + rows
    if layout.group:
        units = np.bincount(block[layout.group], units * block.weight, block.size_of(axis)) + groups
        for level, name in enumerate(layout.outer_groups):
            count = block.size_of(layout.variables[name].domain.size)
            units = np.bincount(block[name], units, count) + outer.get(f"outer_{level}", 0.0)
    elif axis == SEQUENCES:
        units = np.bincount(block.sequence, units * (1.0 if layout.sequential else block.weight)) + sequences
    return units + (rest + (np.sum(sequences) if layout.group else 0.0)) / len(units)


def refuse_filtering(
    kind: str, reason: str, remedy: str = "Smooth the data up to the step that you want."
) -> None:
    if kind == "filtered":
        raise ValueError(f"This model has no filtered posterior, since {reason}. {remedy}")


def on_simplex(counts: Array, old: Array, free: Array | None) -> Array:
    """Maximise sum(counts * log p) along the last axis. The free entries share what the held ones leave."""
    if np.shape(counts) != old.shape:
        counts = np.broadcast_to(counts, old.shape)
    if free is not None:
        counts = np.where(free, counts, 0.0)
    total = counts.sum(-1, keepdims=True)
    if free is None and counts.min() > 0:
        return counts / total
    if (counts < -1e-14 * np.abs(total)).any():  # more than rounding
        raise ArithmeticError(
            "The prior makes the objective unbounded: it grows without limit as a probability goes to 0. "
            "Use a prior whose concentrations are at least 1."
        )
    shares = np.maximum(counts, 0.0) / total
    if free is None:
        return np.where(total == 0, old, shares)
    left = np.maximum(1 - np.where(free, 0.0, old).sum(-1, keepdims=True), 0.0)
    return np.where(free & (total != 0), left * shares, old)


def ratio(top: ArrayLike, bottom: ArrayLike) -> Array:
    """The u that maximises a function whose slope has the sign of top - bottom * u. NaN for 0/0."""
    return np.divide(top, np.maximum(bottom, 0.0) + 0.0)  # adding 0 turns -0 into 0


def settle(value: ArrayLike, old: Array, domain: Domain, free: Array | None) -> Array:
    """The nearest point of the domain to a maximiser. NaN means that the data says nothing."""
    new = np.maximum(value, domain.low, out=np.empty(np.shape(old)))
    np.minimum(new, domain.high, out=new)
    if free is None and np.isfinite(new).all():
        return new
    np.copyto(new, old, where=np.isnan(new) if free is None else np.isnan(new) | ~free)
    if np.isinf(new).any():
        raise ArithmeticError(
            "The objective has no maximum: it keeps rising as a parameter goes to infinity. "
            "Give that parameter a prior, or hold it fixed."
        )
    return new


DEFAULT_MAX_ITER = 10_000
STOPPING_RULES = ("loglik", "params", "q")
SLOW_CLIMB, LONG_LEAP = 60, 1000  # in iterations and in EM steps; after either, a `tol` is not trusted
MOST_FINISHING_PASSES = 1000
PETTY_GAIN = 1e-7  # a gain that is not worth another pass of a slow climb


@dataclass(frozen=True)
class Problem:
    """A model bound to its data."""

    e_step: Callable[[Arrays], tuple[Any, float]]  # params -> statistics, log-likelihood
    m_step: Callable[[Any, Arrays], Arrays]  # honours `fixed`; raises ArithmeticError where Q is unbounded
    q_value: Callable[[Any, Arrays], float]
    log_prior: Callable[[Arrays], float]
    domains: dict[str, Domain]
    fixed: Arrays  # only parameters with a held element; NaN where free
    weight: float  # of all the rows
    q_gradient: Callable[[Any, Arrays], Arrays] | None = None


@dataclass(frozen=True)
class Result:
    params: Arrays
    loglik: float  # at `params`, without the prior
    history: list[float]  # the objective at the start and after each iteration
    n_iter: int
    n_passes: int  # E-steps
    outcome: str  # converged, cap, collapsed, fell, invalid (the start) or interrupted
    refused: Arrays | None = None  # the update that made the objective fall, or left it without a value
    reason: str = ""  # why the M-step found no maximum

    @property
    def converged(self) -> bool:
        return self.outcome == "converged"

    @property
    def objective(self) -> float:
        return self.history[-1]

    def unless_interrupted(self) -> Result:
        """For a climb that is only a step of a larger job, which Ctrl-C must stop too."""
        if self.outcome == "interrupted":
            raise KeyboardInterrupt
        return self


class Iterate(NamedTuple):
    params: Arrays
    stats: Any
    loglik: float
    objective: float


class Climb:
    """EM from one start. It can be paused, so that several starts can race."""

    def __init__(
        self,
        problem: Problem,
        init: Arrays,
        *,
        tol: float | None = None,
        stop: str = "loglik",
        accelerate: bool = True,
    ) -> None:
        if stop not in STOPPING_RULES:
            raise ValueError(f"stop must be one of {', '.join(STOPPING_RULES)}, not {stop!r}")
        self.problem, self.tol, self.stop = problem, tol, stop
        self.mixer = AndersonMixer(problem.domains, problem.fixed) if accelerate else None
        self.n_passes, self.calm_steps, self.reason = 0, 0, ""
        self.refused: Arrays | None = None
        self.finishing_budget = np.inf  # passes in all; without any left, the climb cannot converge
        self.summit = -np.inf  # what acceleration reaches, for a plain climb to measure itself by
        with np.errstate(all="ignore"):
            self.point = self.evaluate(impose_fixed(problem.domains, init, problem.fixed))
        self.history = [self.point.objective]
        self.outcome = "cap"  # for as long as the climb can go on
        if not np.isfinite(self.point.objective):
            self.outcome = "collapsed" if self.point.objective > 0 else "invalid"

    def advance(self, max_iter: int, observer: Callable[[int, Arrays, float], None] | None = None) -> Result:
        """Goes on until the climb ends, or has made `max_iter` iterations in all."""
        before = len(self.history)
        try:
            with np.errstate(all="ignore"):
                while self.outcome == "cap" and len(self.history) <= max_iter:
                    done = len(self.history)
                    self.outcome = self.iterate()
                    if observer and len(self.history) > done:
                        observer(done, self.point.params, self.point.objective)
                if len(self.history) > before and self.outcome != "collapsed" and self.held_by_rounding():
                    self.outcome = "collapsed"
        except KeyboardInterrupt:
            self.outcome = "interrupted"
        params, _, loglik, objective = self.point
        history = [*self.history[:-1], objective]
        return Result(
            params, loglik, history, len(history) - 1, self.n_passes, self.outcome, self.refused, self.reason
        )

    def evaluate(self, params: Arrays) -> Iterate:
        self.n_passes += 1
        stats, loglik = self.problem.e_step(params)
        objective = float(loglik + self.problem.log_prior(params))
        if abs(objective) > -IMPOSSIBLE:
            objective *= np.inf
        return Iterate(params, stats, float(loglik), objective)

    def iterate(self) -> str:
        """One iteration, and the outcome so far."""
        old, weight = self.point, self.problem.weight
        try:
            updated = self.problem.m_step(old.stats, old.params)
        except ArithmeticError as error:
            self.reason = str(error)
            return "collapsed"
        new = self.leap(updated) or self.evaluate(updated)
        fall = old.objective - new.objective
        if not -np.inf < fall < np.inf:
            self.refused = updated
            return "collapsed"
        if fall > 0 and not within_noise(fall, old.objective, weight):
            self.refused = updated
            return "fell"
        if fall > 0 and self.tol != 0:
            new = old
        self.point = new
        self.history.append(new.objective)
        if self.tol == 0 or (self.tol is None and self.mixer and self.mixer.escaping):
            return "cap"
        if new is not old and not self.settled(old, updated):
            return "cap"
        is_slow = self.mixer and (len(self.history) >= SLOW_CLIMB or self.mixer.longest >= LONG_LEAP)
        if self.mixer and (is_slow or self.tol is None) and self.problem.q_gradient:
            passes = self.n_passes
            if self.finishing_budget > 0:
                self.finish(self.problem.q_gradient)
            self.finishing_budget -= self.n_passes - passes
            if self.finishing_budget <= 0:
                return "cap"
        # After a real gain EM has the last word: the way may have led to a collapse.
        return "converged" if self.point.objective - new.objective <= NEAR_ENOUGH else "cap"

    def leap(self, updated: Arrays) -> Iterate | None:
        """An extrapolation past the EM step that raises the objective, if the mixer finds one."""
        if not self.mixer:
            return None
        params, stats, _, objective = self.point
        proposal = self.mixer.propose(params, updated, partial(self.problem.q_value, stats))
        if proposal is None:
            return None
        trial = self.evaluate(proposal)
        accepted = objective < trial.objective < np.inf
        self.mixer.learn(accepted)
        return trial if accepted else None

    def settled(self, old: Iterate, updated: Arrays) -> bool:
        """Whether the iteration from `old`, whose plain EM step was `updated`, meets the stopping rule."""
        problem, new = self.problem, self.point
        if self.tol is None:
            return near_maximum(self.history, problem.weight) and (bool(self.mixer) or self.near_summit())
        if self.stop == "loglik":
            change = (new.objective - old.objective) / problem.weight
        elif self.stop == "q":
            change = problem.q_value(old.stats, updated) - problem.q_value(old.stats, old.params)
        else:
            change = np.sqrt(sum(np.sum((new.params[name] - old.params[name]) ** 2) for name in old.params))
        self.calm_steps = self.calm_steps + 1 if change < self.tol else 0
        # One extrapolation may gain little by bad luck.
        return self.calm_steps >= (2 if self.mixer else 1)

    def near_summit(self) -> bool:
        """Plain EM can be too slow for its gains to tell what is left, so a faster climb scouts ahead."""
        reach = self.point.objective + 5 * NEAR_ENOUGH
        if reach >= self.summit:
            scout = run_em(self.problem, self.point.params).unless_interrupted()
            self.summit = scout.objective if scout.converged else self.summit
        return reach >= self.summit or self.history[-1] <= self.history[len(self.history) * 3 // 4 - 1]

    def finish(self, q_gradient: Callable[[Any, Arrays], Arrays]) -> None:
        """Adds quasi-Newton steps to the last iteration, until the score too shows nothing to gain."""
        problem, chart = self.problem, Chart(self.problem.domains, self.point.params, self.problem.fixed)

        def foothold(point: Array, at: Iterate) -> Foothold | None:
            if not np.isfinite(at.objective):
                return None
            try:
                move = chart.flatten(problem.m_step(at.stats, at.params)) - point
            except ArithmeticError:
                return None
            if at.objective > self.point.objective:
                self.point, self.history[-1] = at, at.objective
            score = chart.pull_back(at.params, q_gradient(at.stats, at.params))
            score, move = np.nan_to_num([score, move], posinf=0, neginf=0)
            return Foothold(point, score, move, at.objective)

        def visit(point: Array) -> Foothold | None:
            return foothold(point, self.evaluate(chart.restore(point)))

        if not (start := foothold(chart.flatten(self.point.params), self.point)):
            return
        limits = np.where(chart.of_kind("real"), np.inf, LONGEST_LOG_LEAP)
        noise, promises = rounding_noise(start.objective, problem.weight), []
        petty = PETTY_GAIN if len(self.history) >= SLOW_CLIMB else 0
        enough = max(noise, petty, (self.tol or 0) * problem.weight)
        most = self.n_passes + min(MOST_FINISHING_PASSES, self.finishing_budget)
        for promise in promised_gains(start, limits, noise, visit):
            promises.append(promise)
            if self.n_passes >= most or has_died_out(promises, enough, noise):
                return

    def held_by_rounding(self) -> bool:
        """Whether the likelihood hangs on the last digits of a parameter, as it does after a collapse."""
        problem, (params, stats, loglik, _) = self.problem, self.point
        widened = widen_singular(problem.domains, params)
        if widened and not abs(problem.e_step(params | widened)[1] - loglik) <= 0.5:
            return True
        slack = 0.01 + problem.weight / 1000
        nudged = [nudge(problem.domains, params, ulps) for ulps in (7, -9, 12)]
        # Q spares the passes. It cannot convict: it is as sharp where only a latent's variance vanishes.
        sparing = self.outcome == "cap" or (self.outcome == "converged" and problem.weight > 1e4)
        if sparing and abs(problem.q_value(stats, nudged[-1]) - problem.q_value(stats, params)) <= slack:
            return False
        return not all(abs(problem.e_step(each)[1] - loglik) <= slack for each in nudged)


def run_em(
    problem: Problem,
    init: Arrays,
    *,
    max_iter: int | None = None,
    tol: float | None = None,
    stop: str = "loglik",
    accelerate: bool = True,
    observer: Callable[[int, Arrays, float], None] | None = None,
) -> Result:
    """Climbs from `init`, calling `observer(iteration, params, objective)` after each iteration.

    With no `tol`, it ends within 0.01 of the maximum. Otherwise `tol` bounds the gain of the objective
    per observation ("loglik"), the Euclidean length of the step ("params") or the gain of Q ("q"),
    and `tol=0` runs exactly `max_iter` iterations.
    """
    climb = Climb(problem, init, tol=tol, stop=stop, accelerate=accelerate)
    return climb.advance(DEFAULT_MAX_ITER if max_iter is None else max_iter, observer)


Given = Mapping[str, ArrayLike]
MOST_RETAKES = 2


# Sums of squares about one centre lose about this factor of the machine's precision, and no more.
LARGEST_CANCELLATION = 1e5


@dataclass
class Statistics:
    """What the E-step hands to the M-step.

    `sums` add over any split of the data, given the same centres. Their residuals are about `anchors`.
    `rows` holds, for each block, what terms that do not separate need of the posterior.
    """

    data: Blocks
    sums: Arrays
    anchors: Arrays = field(default_factory=dict)
    rows: list[tuple[Block, Arrays]] = field(default_factory=list)
    retake: Callable[[Arrays], Statistics] | None = None  # the same posterior, about other parameters

    def over_rows(self, visit: Callable[[Block, Arrays], tuple[Any, ...]]) -> tuple[Any, ...]:
        return self.data.revisit(visit, self.rows)


def as_arrays(params: Given) -> Arrays:
    return {name: np.asarray(value, float) for name, value in params.items()}


def largest_size(values: Array) -> float:
    return float(np.abs(values).max())


def has_cancelled(result: Array, start: Array) -> bool:
    """Whether a sum of squares has shrunk so far from its value at the anchor that rounding shows in it."""
    return bool((result * (10 * LARGEST_CANCELLATION) < start).any())


def not_derived(*arguments: Any) -> Any:
    raise NotImplementedError("This module was written without that routine.")


Expect = Callable[[Blocks, Arrays, Arrays], tuple[Statistics, float]]  # data, parameters, anchor


@dataclass(frozen=True)
class Fitter:
    layout: Layout
    expect: Expect = not_derived
    expect_with_gaps: Expect = not_derived
    count: Expect = not_derived  # with every latent given
    describe_with_gaps: Callable[[Blocks, Arrays, str], Any] = not_derived
    maximise: Callable[[Statistics, Arrays, Arrays], Arrays] = not_derived
    value: Callable[[Statistics, Arrays], float] = not_derived
    gradient: Callable[[Statistics, Arrays], Arrays] = not_derived
    expect_centred: Expect | None = None  # the fast one, which serves while `cancellation` is small
    cancellation: Callable[[Blocks, Arrays], float] | None = None
    describe: Callable[[Blocks, Arrays, str], Any] | None = None
    moved_far: Callable[[Statistics, Arrays], bool] | None = None
    find_centres: Callable[[Blocks], Arrays] | None = None
    prior: Callable[[Blocks, Arrays], float] | None = None
    fixes: Callable[[Blocks], Arrays] | None = None

    @np.errstate(all="ignore")
    def prepare(self, data: Given | Blocks, params: Given | None = None, **options: Any) -> Blocks:
        """Checks the data once, for many steps. The options are `sizes`, `weights` and `lengths`."""
        if not isinstance(data, Mapping):
            return data
        blocks = Blocks(self.layout, data, params, **options)
        blocks.centres = self.find_centres(blocks) if self.find_centres else {}
        return blocks

    @np.errstate(all="ignore")
    def e_step(self, data: Given | Blocks, params: Given, **options: Any) -> tuple[Statistics, float]:
        return self.statistics(self.prepare(data, params, **options), self.complete(params))

    def complete(self, params: Given) -> Arrays:
        if absent := [name for name in self.layout.of_role("param") if name not in params]:
            raise ValueError(f"No value is given for {', '.join(absent)}.")
        return as_arrays(params)

    def statistics(self, data: Blocks, params: Arrays) -> tuple[Statistics, float]:
        careful = self.expect_with_gaps if data.has_gaps else self.expect
        is_safe = (
            self.cancellation and not data.has_gaps and self.cancellation(data, params) < LARGEST_CANCELLATION
        )
        stats, loglik = (self.expect_centred if is_safe and self.expect_centred else careful)(
            data, params, params
        )
        stats.retake = lambda anchor: careful(data, params, anchor)[0]
        return stats, -np.inf if loglik < IMPOSSIBLE else float(loglik)

    @np.errstate(all="ignore")
    def complete_statistics(self, data: Blocks, params: Given) -> Statistics:
        """The statistics of data that gives a value for every latent."""
        stats = self.count(data, values := self.complete(params), values)[0]
        stats.retake = lambda anchor: self.count(data, values, anchor)[0]
        return stats

    @np.errstate(all="ignore")
    def m_step(self, stats: Statistics, params: Given, free: Arrays | None = None) -> Arrays:
        values, masks = self.complete(params), dict(free or {})
        for name, held in self.held(stats.data).items():
            values[name] = np.where(np.isnan(held), values[name], held)
            masks[name] = np.isnan(held) & masks.get(name, True)
        return self.updated(stats, values, masks)

    def updated(self, stats: Statistics, params: Arrays, free: Arrays) -> Arrays:
        new, retake = self.maximise(stats, params, free), stats.retake
        for _ in range(MOST_RETAKES):
            if not (retake and self.moved_far and self.moved_far(stats, new)):
                break
            stats = retake(new)
            new = self.maximise(stats, params, free)
        return new

    @np.errstate(all="ignore")
    def q_value(self, stats: Statistics, params: Given) -> float:
        """Q and the log prior, less a constant that depends on `stats` alone."""
        return float(self.value(stats, as_arrays(params)))

    @np.errstate(all="ignore")
    def q_gradient(self, stats: Statistics, params: Given) -> Arrays:
        """By each element, as if all were free. At the E-step's parameters it is the score."""
        slopes = self.gradient(stats, as_arrays(params))
        matrices = (name for name in slopes if self.layout.variables[name].domain.kind == "covariance")
        return slopes | {name: (slopes[name] + slopes[name].swapaxes(-1, -2)) / 2 for name in matrices}

    @np.errstate(all="ignore")
    def log_prior(self, data: Blocks, params: Given) -> float:
        return float(self.prior(data, as_arrays(params))) if self.prior else 0.0

    @np.errstate(all="ignore")
    def held(self, data: Blocks) -> Arrays:
        """What the spec's `fix` lines say, with NaN for each free element."""
        return data.once(self.fixes) if self.fixes else {}

    @np.errstate(all="ignore")
    def posteriors(self, data: Blocks, params: Given, kind: str = "smoothed") -> dict[str, Any]:
        """Of the latents and the missing cells. `kind` is smoothed, filtered or path."""
        if not (self.layout.sequential or self.layout.row_chains):
            refuse_filtering(
                kind,
                "it has no chain along its rows, and no finite one within them",
                "Write each step as a row of a long table.",
            )
        describe = self.describe if self.describe and not data.has_gaps else self.describe_with_gaps
        return joined_posteriors(data, describe(data, self.complete(params), kind))

    def em_problem(self, data: Blocks, fixed: Given | None = None) -> Problem:
        held = as_arrays(fixed or {})
        for name, values in self.held(data).items():
            if (np.abs(held.get(name, values) - values) > 0).any():
                raise ValueError(
                    f"The spec fixes {name} at other values. Change its fix line, or leave those free."
                )
            held[name] = np.where(np.isnan(values), held.get(name, np.nan), values)
        held = {name: values for name, values in held.items() if not np.isnan(values).all()}
        return Problem(
            partial(self.statistics, data),
            partial(self.updated, free={name: np.isnan(values) for name, values in held.items()}),
            self.q_value,
            partial(self.log_prior, data) if self.prior else lambda params: 0.0,
            {name: variable.domain for name, variable in self.layout.of_role("param").items()},
            held,
            data.weight,
            self.q_gradient,
        )

    def fit(
        self,
        data: Given | Blocks,
        init: Given,
        *,
        max_iter: int | None = None,
        tol: float | None = None,
        stop: str = "loglik",
        accelerate: bool | None = None,
        fixed: Given | None = None,
        **options: Any,
    ) -> Result:
        problem = self.em_problem(self.prepare(data, init, **options), fixed)
        accelerate = tol != 0 if accelerate is None else accelerate
        result = run_em(
            problem, self.complete(init), max_iter=max_iter, tol=tol, stop=stop, accelerate=accelerate
        )
        if result.outcome == "invalid":
            raise ValueError(
                "The data has no likelihood at the start. Check that all values are in their domains."
            )
        return result


NOTES = ()
LAYOUT = Layout(
    {
        'x': Variable('x', 'data', ('n', 'd'), Domain('real')),
        'z': Variable('z', 'latent', ('n',), Domain('category', low=0.0, size='K')),
        'w': Variable('w', 'param', ('K',), Domain('simplex', low=0.0, high=1.0, size='K')),
        'mu': Variable('mu', 'param', ('K', 'd'), Domain('real')),
        'sigma2': Variable('sigma2', 'param', ('K', 'd'), Domain('positive', low=0.0)),
    },
    defaults={'K': 2},
    rows='n',
    observed=('x',),
    gaps={'x': 'cell'},
)
DOMAINS = {name: variable.domain for name, variable in LAYOUT.variables.items()}
FITTER = Fitter(
    LAYOUT,
    cancellation=cancellation,
    count=count,
    describe_with_gaps=describe_with_gaps,
    expect=expect,
    expect_centred=expect_centred,
    expect_with_gaps=expect_with_gaps,
    find_centres=find_centres,
    gradient=q_slopes,
    maximise=maximise,
    moved_far=moved_far,
    value=q_terms,
)
prepare, posteriors, complete_statistics = FITTER.prepare, FITTER.posteriors, FITTER.complete_statistics
q_value, q_gradient, log_prior = FITTER.q_value, FITTER.q_gradient, FITTER.log_prior
held, em_problem = FITTER.held, FITTER.em_problem
