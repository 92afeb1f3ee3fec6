"""The functions that a textbook module may need. It gets a copy of those that it calls, less annotations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, special

Function = Callable[..., Any]
logsumexp = np.logaddexp.reduce


def log_normal_density(x: Any) -> Any:
    return -(np.square(x) + np.log(2 * np.pi)) / 2


def normal_mass(a: Any, b: Any) -> Any:
    """Φ(b) - Φ(a), from the nearer tail."""
    return np.where(a > 0, special.ndtr(-a) - special.ndtr(-b), special.ndtr(b) - special.ndtr(a))


def log_normal_mass(a: Any, b: Any) -> Any:
    """log(Φ(b) - Φ(a)), from the nearer tail."""
    less, more = special.log_ndtr(np.minimum(a, -b)), special.log_ndtr(np.minimum(b, -a))
    return np.where(a < b, more + np.log(-np.expm1(less - more)), -np.inf)


def log_besselk(order: Any, x: Any) -> Any:
    """By Debye's series where SciPy's function overflows."""
    v, r, scaled = np.abs(order), np.hypot(order, x), special.kve(order, x)
    p = (v / r) ** 2
    series = 1 - (3 - 5 * p) / (24 * r) + (81 - 462 * p + 385 * p**2) / (1152 * r**2)
    debye = v * np.log((v + r) / x) - r + np.log(series * np.sqrt(np.pi / (2 * r)))
    return np.where(np.isfinite(scaled), np.log(scaled) - x, debye)


def log_besselk_by_order(order: Any, x: Any) -> Any:
    return (log_besselk(order + 1e-4, x) - log_besselk(order - 1e-4, x)) / 2e-4


def roots_first(parent: Any) -> Any:
    """The nodes of a forest, each after its parent."""
    order = [v for v in range(len(parent)) if parent[v] == v]
    for v in order:
        order += [int(child) for child in np.flatnonzero(parent == v) if child != v]
    return order


def expect(g: Function, mean: Any, second: Any) -> Any:
    """E[g(z)] for a quadratic g, from E[z] and E[z zᵀ]. Independent cells need only their E[z²]."""
    covariance = second - np.outer(mean, mean) if second.ndim == 2 else np.diag(second - mean**2)
    variances, axes = np.linalg.eigh(covariance)
    steps = (axes * np.sqrt(np.maximum(variances, 0))).T
    return sum(g(mean + step) + g(mean - step) for step in steps) / 2 + (1 - len(steps)) * g(mean)


def expect_pair(g: Function, mean: Any, earlier: Any, second: Any, earlier_second: Any, across: Any) -> Any:
    """The same, for a function of the latent at a step and at the one before."""
    joint = np.block([[second, across], [across.T, earlier_second]])
    return expect(lambda both: g(both[: len(mean)], both[len(mean) :]), np.hstack([mean, earlier]), joint)


def weighted(points: Any, log_masses: Any) -> Any:
    """A posterior as points, their probabilities, and the logarithm of its normaliser."""
    log_masses = np.nan_to_num(log_masses, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    total = logsumexp(log_masses)
    kept = log_masses > total - 40
    return np.asarray(points)[kept], np.exp(log_masses[kept] - total), total


def log_normaliser(posterior: Any) -> Any:
    return posterior[2]


def average(g: Function, posterior: Any) -> Any:
    points, probabilities, _ = posterior
    return (values.T @ probabilities).T if np.ndim(values := g(points)) else values


def each(g: Function) -> Function:
    """g, as a function of many points."""
    return lambda points: np.array([g(point) for point in points])


def on_parts(g: Function, *shapes: Any) -> Function:
    """g, as a function of one vector that holds all its arguments."""
    return lambda point: g(*in_pieces(point, [np.zeros(shape) for shape in shapes]))


def on_sequences(g: Function, *shapes: Any) -> Function:
    """The same for many such vectors at once. They lie along the last axis of each argument."""
    like = [np.zeros(shape) for shape in shapes]
    cells = in_pieces(np.arange(sum(array.size for array in like)), like)
    return lambda points: g(
        *(points.T[own.flat[0] : own.flat[-1] + 1].reshape(*own.shape, -1) for own in cells)
    )


def normal_chain(log_f: Function, lag: int, known: Any, *shapes: Any) -> Any:
    """Points with the mean and covariance of a normal chain, from the differences of its log density."""
    like = [np.zeros(shape) for shape in shapes]
    steps = in_a_row([np.indices(array.shape)[0] for array in like], like)
    known = np.nan * steps if known is None else known  # NaN where a cell is not certain
    unit, origin, steps = np.eye(len(steps))[np.isnan(known)], np.nan_to_num(known), steps[np.isnan(known)]
    slope, precision, total = 0 * steps, 0 * unit @ unit.T, 0
    for t in range(len(like[0])):
        window = np.flatnonzero((t - lag <= steps) & (steps <= t))
        moves = [0 * origin, *unit[window]]
        at = np.array([[log_f(t, *in_pieces(origin + a + b, like)) for a in moves] for b in moves])
        curvature = at[:1, 1:] + at[1:, :1] - at[1:, 1:] - at[0, 0]
        precision[np.ix_(window, window)] += curvature
        slope[window] += at[0, 1:] - at[0, 0] + curvature.diagonal() / 2
        total += at[0, 0]
    root = np.linalg.cholesky(np.linalg.inv(precision))
    mean, spread = root @ (root.T @ slope), np.sqrt(len(root)) * root.T
    total += slope @ mean / 2 + np.log(np.sqrt(2 * np.pi) * root.diagonal()).sum()
    points = origin + np.vstack([mean + spread, mean - spread, mean]) @ unit
    return points, np.append(np.full(2 * len(root), 0.5 / max(len(root), 1)), not len(root)), total


def finite_chain(log_f: Function, lag: int, counts: Any, *shapes: Any) -> Any:
    """Forward and backward sums. Each step has a posterior of the states that its factor reads."""
    like = [np.zeros(shape) for shape in shapes]
    steps = in_a_row([np.indices(array.shape)[0] for array in like], like)
    states = np.array(list(np.ndindex(*in_a_row(counts, like)[steps == 0].astype(int))))
    forward, arrived, count = [], np.zeros(1), len(states)
    for t in range(len(like[0])):
        choices = np.array(list(np.ndindex(*[count] * (min(t, lag) + 1))))
        points = np.zeros((len(choices), len(steps)), int)
        for back, choice in enumerate(choices.T[::-1]):
            points[:, steps == t - back] = states[choice]
        factor = np.array([log_f(t, *in_pieces(point, like)) for point in points])
        forward.append((points, factor, alpha := factor + np.repeat(arrived, count)))
        arrived = logsumexp(alpha.reshape(count, -1)) if t >= lag else alpha
    posteriors, beta = [], np.zeros(1)
    for points, factor, alpha in reversed(forward):
        posteriors.append(weighted(points, alpha + (beta := np.resize(beta, len(alpha)))))
        beta = logsumexp((factor + beta).reshape(-1, count), axis=1)
    return posteriors[::-1], None, beta[0]


def at_step(posterior: Any, t: int) -> Any:
    return posterior[0][t]


def remembered(f: Function) -> Function:
    """f, which is computed once for each value of its arguments."""
    found: Any = {}

    def recalled(*arguments: Any) -> Any:
        if (key := np.hstack(arguments).tobytes()) not in found:
            found[key] = f(*arguments)
        return found[key]

    return recalled


def integrate(log_f: Function, low: float, high: float) -> Any:
    """The trapezoid rule, on a grid that moves to the mass, and grows until the sum settles."""
    centre, scale, reach, count, before = 0.0, 1.0, 3.5, 51, np.nan
    while True:
        t = np.linspace(-reach, reach, count)
        u = x = centre + scale * np.sinh(t)
        log_widths = np.log(scale * np.cosh(t) * (t[1] - t[0]))
        if np.isfinite(low) and np.isfinite(high):
            u = low + (high - low) * special.expit(x)
            log_widths += np.log(high - low) + special.log_expit(x) + special.log_expit(-x)
        elif np.isfinite(low) or np.isfinite(high):
            u, log_widths = low + np.exp(x) if np.isfinite(low) else high - np.exp(x), log_widths + x
        at, probabilities, total = weighted(np.arange(count), log_masses := log_f(u) + log_widths)
        if abs(total - before) < 1e-9 or count > 5000:
            return weighted(u, log_masses)
        if len(at):
            below, centre, above = x[at[np.searchsorted(probabilities.cumsum(), [0.16, 0.5, 0.84])]]
            scale = max((above - below) / 2, np.sort(abs(x - centre))[1] / 4)
        is_cut_short = not (len(at) and at[0] > 0 and at[-1] < count - 1)
        reach, count, before = min(reach * 1.5**is_cut_short, 80), int(1.4 * count), total


def sum_over_counts(log_f: Function, low: float, high: float) -> Any:
    """As far as the terms count."""
    for length in 4 ** np.arange(3, 10):
        counts = np.arange(np.ceil(low), min(high, low + length) + 0.5).astype(int)
        log_masses = log_f(counts) + np.zeros(len(counts))
        if low + length >= high or log_masses[length // 2 :].max() < log_masses.max() - 40:
            break
    return weighted(counts, log_masses)


def sum_over_codes(log_f: Function, *sizes: int) -> Any:
    points = np.array(list(np.ndindex(*sizes)))
    return weighted(points, log_f(points))


def integrate_vector(log_f: Function, size: int, order: int) -> Any:
    """The trapezoid rule about the mode. For a normal, order 2 is exact, and needs two points an axis."""
    centre, steps = np.zeros(size), np.eye(size)
    if order > 2:
        found = optimize.minimize(lambda u: -log_f([u])[0], centre)
        centre, steps = found.x, np.linalg.cholesky(found.hess_inv).T
    middle, up, down = log_f([centre])[0], log_f(centre + steps), log_f(centre - steps)
    curvature = np.diag(2 * middle - up - down)
    for a, b in zip(*np.triu_indices(size, 1), strict=True):
        corner = log_f([centre + steps[a] + steps[b]])[0]
        curvature[a, b] = curvature[b, a] = up[a] + up[b] - middle - corner
    covariance = np.linalg.inv(curvature)
    root = np.linalg.cholesky(steps.T @ covariance @ steps)
    nodes, weights = (
        np.kron([[1], [-1]], np.eye(size)) * size**0.5,
        (2 * np.pi * np.e) ** (size / 2) / (2 * size),
    )
    if order > 2:  # on a grid that widens towards the tails
        t, step = np.linspace(-(order**0.5) / 2, order**0.5 / 2, order, retstep=True)
        grid = t[np.array(list(np.ndindex(*[order] * size)))]
        nodes, weights = 2 * np.sinh(grid), (2 * step * np.cosh(grid)).prod(axis=1)
    points = centre + covariance @ (up - down) / 2 @ steps + nodes @ root.T
    return weighted(points, log_f(points) + np.log(weights) + np.log(root.diagonal()).sum())


def integrate_box(log_f: Function, low: Any, high: Any, order: int) -> Any:
    """The same between limits, each of which is moved to infinity. Equal limits make a cell certain."""
    free, is_above, is_below = low < high, np.isfinite(low), np.isfinite(high)

    def placed(points: Any) -> Any:
        x = np.asarray(points) @ np.eye(len(low))[free]
        kinds = [~free, is_above & is_below, is_above, is_below]
        inside = special.expit(x)
        cells = np.select(kinds, [low, low + (high - low) * inside, low + np.exp(x), high - np.exp(x)], x)
        return cells, np.select(kinds, [0, np.log((high - low) * inside * (1 - inside)), x, x], 0).sum(axis=1)

    def log_moved(points: Any) -> Any:
        return log_f(placed(points)[0]) + placed(points)[1]

    if not free.any():
        return weighted([low], log_f([low]))
    points, probabilities, total = integrate_vector(log_moved, free.sum(), order)
    return placed(points)[0], probabilities, total


def share(masses: Any, fixed: Any) -> Any:
    """Probabilities in the proportions of `masses`, but for those that are fixed."""
    free = np.where(np.isnan(fixed), masses, 0)
    left = 1 - np.nansum(fixed, axis=-1, keepdims=True)
    return np.where(np.isnan(fixed), left * free / free.sum(axis=-1, keepdims=True), fixed)


def increasing(x: Any) -> Any:
    return x if (np.diff(x) >= 0).all() else np.nan * x


def correlation(x: Any) -> Any:
    """NaN unless it is positive definite."""
    matrix = np.where(np.eye(x.shape[-1]), 1, (x + x.mT) / 2)
    return matrix if np.linalg.eigvalsh(matrix).min() > 0 else np.nan * matrix


def polar(x: Any) -> Any:
    """The nearest orthogonal matrix."""
    u, _, vt = np.linalg.svd(x)
    return u @ vt


def polar_slope(x: Any, slope: Any) -> Any:
    """A derivative by polar(x), as one by x."""
    u, s, vt = np.linalg.svd(x)
    inner = u.mT @ slope @ vt.mT
    return u @ ((inner - inner.mT) / (s[..., None] + s[..., None, :])) @ vt


def principal_axes(scatter: Any, weights: Any, old: Any) -> Any:
    """Eigenvectors, the largest for the least weight, with the signs of the old ones."""
    axes = np.linalg.eigh(scatter + scatter.mT + 0 * old)[1][..., ::-1]
    axes = np.take_along_axis(
        axes, (weights + 0 * old[..., 0]).argsort(stable=True).argsort()[..., None, :], -1
    )
    return axes * np.copysign(1, (axes * old).sum(axis=-2, keepdims=True))


def common_axes(scatters: Any, old: Any) -> Any:
    """Jacobi's method, for the least Σ dₘᵀ scatters[m] dₘ over the columns."""
    axes, size = old.copy(), old.shape[-1]
    for p, q in 100 * sorted(zip(*np.triu_indices(size, 1), strict=True), key=lambda pair: sum(pair) % size):
        plane = axes[..., [p, q]]
        form = plane.mT @ (scatters[..., p, :, :] - scatters[..., q, :, :]) @ plane
        angle = np.arctan2(-form[..., :1, 1] - form[..., 1:, 0], form[..., 1:, 1] - form[..., :1, 0]) / 2
        axes[..., p] = np.cos(angle) * plane[..., 0] + np.sin(angle) * plane[..., 1]
        axes[..., q] = np.cos(angle) * plane[..., 1] - np.sin(angle) * plane[..., 0]
    return axes


def in_pieces(vector: Any, like: Any) -> Any:
    pieces = np.split(vector, np.cumsum([np.size(array) for array in like])[:-1])
    return [piece.reshape(np.shape(array)) for piece, array in zip(pieces, like, strict=True)]


def in_a_row(arrays: Any, like: Any) -> Any:
    pairs = zip(arrays, like, strict=True)
    return np.hstack([np.broadcast_to(array, np.shape(own)).ravel() for array, own in pairs]).astype(float)


def solve(residuals: Function, start: Any) -> Any:
    """The root of linear equations. If there are many, one near `start`."""

    def at(vector: Any) -> Any:
        return in_a_row(residuals(*in_pieces(vector, start)), start)

    old = in_a_row(start, start)
    matrix = np.array([at(1e50 * unit) for unit in np.eye(len(old))]).T / 1e50  # so the constants vanish
    units = np.where(matrix.diagonal(), abs(matrix.diagonal()), 1) ** -0.5
    step = np.linalg.lstsq(matrix * np.outer(units, units), units * at(old), rcond=1e-14)[0]
    return in_pieces(old - units * step, start)


def differences(q: Function, *point: Any) -> Any:
    """The derivatives of the sum of q, of which each element changes just its own term."""
    for at, x in enumerate(point):
        step = 1e-5 * (abs(x) + 1e-3)
        yield sum(q(*point[:at], x + h, *point[at + 1 :]) / (2 * h) for h in (step, -step))


def maximise(q: Function, derivatives: Function, start: Any, low: Any, high: Any) -> Any:
    """L-BFGS-B, and again along axes on which the curvature is 1, so that units do not stop it short."""
    x, low, high = (in_a_row(arrays, start) for arrays in (start, low, high))
    x = x + 1e-12 * (x == low) - 1e-12 * (x == high)
    axes, is_open = np.eye(len(x)), np.isinf(low) & np.isinf(high)

    def loss(u: Any) -> Any:  # where q has no value, it counts as lower than at x
        point = in_pieces(np.clip(x + axes @ u, low, high), start)
        value, slope = q(*point), np.where(low < high, in_a_row(derivatives(*point), start), 0) @ axes
        return (-value, -slope) if np.isfinite(value + slope.sum()) else (1 + abs(before) - before, 0 * u)

    for attempt in range(30):
        room = np.where(is_open, [low, high], (1 - 1e-6) * ([low, high] - x) / axes.diagonal())
        before, options = q(*in_pieces(x, start)), {"ftol": 1e-15, "gtol": 1e-9, "maxcor": 50}
        found = optimize.minimize(loss, 0 * x, method="L-BFGS-B", jac=True, bounds=room.T, options=options)
        if attempt and not -found.fun - before > 1e-12 * (1 + abs(before)):
            break
        x = np.clip(x + axes @ found.x, low, high)
        steps = np.where(high - x < x - low, -1e-6, 1e-6) * (1 if attempt else np.maximum(abs(x), 1))
        curvature = (np.array([loss(u)[1] for u in np.diag(steps)]) - loss(0 * x)[1]) / steps[:, None]
        units = np.where(curvature.diagonal(), abs(curvature.diagonal()), 1) ** -0.5
        coupling = np.outer(units * is_open, units * is_open) * (curvature + curvature.T) / 2
        sizes, turn = np.linalg.eigh(np.where(np.eye(len(x)), 1, coupling))
        axes = axes * units @ (turn / np.sqrt(abs(sizes) + 1e-8)) @ turn.T
    return in_pieces(x, start)


def stacked(blocks: Any, slopes: Any) -> Any:
    """The precision, from its blocks on and above the diagonal, and the slope."""
    sizes, upper = [np.size(slope) for slope in slopes], iter(blocks)
    ends, precision = np.cumsum([0, *sizes]), np.zeros((sum(sizes), sum(sizes)))
    for a, b in zip(*np.triu_indices(len(sizes)), strict=True):
        rows, columns = slice(ends[a], ends[a + 1]), slice(ends[b], ends[b + 1])
        precision[rows, columns] = np.reshape(next(upper), (sizes[a], sizes[b]))
        precision[columns, rows] = precision[rows, columns].T
    return precision, np.hstack([np.ravel(slope) for slope in slopes])


def henderson(blocks: Any, slopes: Any) -> Any:
    """Points with the mean and covariance of a normal, and the logarithm of its normaliser."""
    precision, slope = stacked(blocks, slopes)
    root = np.linalg.cholesky(np.linalg.inv(precision))
    mean, spread = root @ (root.T @ slope), np.sqrt(len(root)) * root.T
    total = slope @ mean / 2 + np.log(np.sqrt(2 * np.pi) * root.diagonal()).sum()
    return np.vstack([mean + spread, mean - spread]), np.full(2 * len(root), 0.5 / len(root)), total


def laplace_integral(log_f: Function, start: Any) -> Any:
    """The approximate log integral, by Newton's method. log_f also gives minus its Hessian and its slope."""
    point, step, before = in_a_row(start, start), 0.0, -np.inf
    for _ in range(500):
        height, precision, slope = log_f(*in_pieces(point + step, start))
        if np.any(step) and not height >= before:
            step = step / 2
            continue
        curvatures, axes = np.linalg.eigh(precision)
        point, step = point + step, axes @ (slope @ axes / np.abs(curvatures))
        before = height - 1e-9 * abs(height)  # near the mode, rounding hides the rise
        if not slope @ step > 1e-20:
            break
    return height + np.log(2 * np.pi / curvatures).sum() / 2


def numerical_derivatives(f: Function, *arrays: Any) -> Any:
    """Those of f by each of its arguments."""
    point = in_a_row(arrays, arrays)
    steps = 1e-5 * np.diag(np.abs(point) + 1e-3)
    rises = [f(*in_pieces(point + step, arrays)) - f(*in_pieces(point - step, arrays)) for step in steps]
    return in_pieces(rises / (2 * steps.diagonal()), arrays)
