"""The printed formulas, run as the textbook module, against the generated code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from symem.checking.m_step import sound_update
from symem.checking.trial import LARGEST_SOUND_Q, NUDGE, TOLERANCE, Trial, agree, own_fault
from symem.checking.verification import fitter_of, trial_with_a_maximum
from symem.maximization.derivation import Derivation
from symem.model.interpreter import TooCostly, log_joint
from symem.render.textbook.helpers import Function, in_a_row, in_pieces
from symem.render.textbook.laplace import textbook_of
from symem.render.textbook.trees import NotCovered
from symem.runtime.layout import LAPLACE, Array, Arrays, PastLimit
from symem.runtime.optimize.unknowns import as_vector, by_member

POINTS_TOLERANCE = 5e-3  # the points of a posterior do not follow a kink of what is averaged
MOST_POINTS = 1500  # of an integral. One that needs more has a jump or a heavy tail
MOST_TURNS = 200_000  # of its loops, about a second. Sizes that the spec gives as numbers can ask for more
WORST_CONDITION = 1e9  # beyond it, a printed inverse does not exist for these few rows


@np.errstate(all="ignore")
def check_print(derivation: Derivation) -> tuple[str, ...]:
    """A sentence for each part that ran and agreed. One that differs is an error, and is not shown."""
    with suppress(NotCovered, PastLimit, TooCostly):
        textbook = textbook_of(derivation)
        source = textbook.trial_source()
        if not textbook.nests_integrals and (
            trial := trial_with_a_maximum(derivation, fitter_of(derivation))
        ):
            try:
                return tuple(compare_with_fitter(trial, source, bool(textbook.posteriors.points.symbols)))
            except (IndexError, NameError, TypeError, np.linalg.LinAlgError) as error:
                raise own_fault(f"the printed formulas cannot be run as code: {error}") from error
    return ()


class _Watched:
    """A library with some of its functions replaced. A new global could be hidden by a name of the spec."""

    def __init__(self, library: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _library=library)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)


class _Run:
    """The module, with a record of the steps that these few rows leave without a sound value."""

    def __init__(self, source: str) -> None:
        self.is_singular = self.is_unsettled = False
        self._turns = 0
        self.module: dict[str, Any] = {}
        exec(compile(source, "<printed formulas>", "exec"), self.module)
        linalg = _Watched(np.linalg, inv=self._inverse, solve=lambda left, right: self._inverse(left) @ right)
        self.module["np"] = _Watched(np, linalg=linalg, ndindex=self._grid)
        self._own_integrate = self.module.get("integrate")
        self.module |= {"integrate": self._integrate, "each": self._each, "range": self._range, "same": _same}

    def _spend(self, turns: int) -> None:
        self._turns += turns
        if self._turns > MOST_TURNS:
            raise TooCostly

    def _range(self, *ends: int) -> range:
        self._spend(len(range(*ends)))
        return range(*ends)

    def _grid(self, *sizes: int) -> Iterator[tuple[int, ...]]:
        self._spend(math.prod(sizes))
        return np.ndindex(*sizes)

    def _each(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda points: np.array([function(points[at]) for at in self._range(len(points))])

    def _inverse(self, matrix: Array) -> Array:
        if np.isfinite(matrix).all() and np.linalg.cond(matrix) < WORST_CONDITION:
            return np.linalg.inv(matrix)
        self.is_singular = True
        return np.nan * matrix

    def _integrate(self, log_f: Callable[[Array], Array], low: float, high: float) -> Any:
        def counted(points: Array) -> Array:
            self.is_unsettled |= len(points) > MOST_POINTS
            return log_f(points) if not self.is_unsettled else -np.abs(points)

        assert self._own_integrate is not None
        return self._own_integrate(counted, low, high)


class _Gaps:
    """The density of a row is that of its seen cells, times that of its gaps given them."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.is_checked = trial, False

    def check(self, name: str, printed: Callable[..., list[Array]]) -> None:
        trial, rng = self.trial, np.random.default_rng(0)
        cells, differences = np.arange(trial.values[name].shape[1]), []
        seen, missing = cells[1::2], cells[::2]
        for _ in range(3 * bool(len(seen))):
            x = np.array(trial.values[name], float)
            x[-1] += rng.normal(size=len(cells))
            found = printed(x, len(x) - 1, seen, missing)
            split = _log_normal(x[-1, seen], *found[:2]) + _log_normal(x[-1, missing], *found[2:])
            differences.append(
                log_joint(trial.declarations, trial.values | {name: x}, trial.sizes)[0] - split
            )
        for other in (
            differences[1:] if np.isfinite(differences).all() else ()
        ):  # the other rows are a constant
            agree("the printed formulas for missing cells give another density", other - differences[0], 0)
            self.is_checked = True


def _log_normal(x: Array, mean: Array, covariance: Array) -> float:
    return -float((x - mean) @ np.linalg.solve(covariance, x - mean) + np.linalg.slogdet(covariance)[1]) / 2


def compare_with_fitter(
    trial: Trial, source: str, has_points: bool, moments: Arrays | None = None
) -> Iterator[str]:
    fitter, (stats, loglik) = trial.fitter, trial.e_step
    if not math.isfinite(loglik):
        return
    if trial.layout.approximation == LAPLACE:
        module = _Run(source).module
        module["laplace_integral"] = partial(_with_derivatives_checked, module["laplace_integral"])
        value = module["fit"](trial.recorded | trial.sizes, trial.here)
        expected = loglik + fitter.log_prior(trial.data, trial.here)
        if fitter.methods.concave or abs(value - expected) < 1e-3:  # else it may have found another mode
            agree("the printed approximation has another value", value, expected)
            yield "The printed approximation, run as code, has the same value as the fitter's."
        return
    free = {name: np.isnan(values) for name, values in fitter.held(trial.data).items()}
    new, run, gaps = sound_update(trial, free), _Run(source), _Gaps(trial)
    solved = _packed(trial, new or trial.here)
    objective, updates, slopes = run.module["fit"](
        trial.recorded | trial.sizes,
        trial.here | {"#solved": solved, "#values": trial.values, "#gaps": gaps.check} | (moments or {}),
    )
    yield from [
        "The printed formulas for missing cells split the density of a row exactly."
    ] * gaps.is_checked
    if run.is_unsettled or (run.is_singular and not math.isfinite(objective)):
        return
    tolerance = POINTS_TOLERANCE if has_points or trial.layout.by_quadrature else TOLERANCE
    expected = loglik + fitter.log_prior(trial.data, trial.here)
    agree("the printed E-step gives another likelihood", objective, expected, tolerance)
    here, there = _packed(trial, trial.here), _packed(trial, trial.there)
    if has_points and "np.sign(" in source:  # the points of a smooth density miss the jump
        return
    if math.isfinite(slope := trial.slope(stats, trial.here, trial.there)):
        moves = {name: there[name] - here[name] for name in slopes}
        printed = sum(np.sum(np.where(moves[name], slopes[name] * moves[name], 0)) for name in slopes)
        agree("the printed E-step gives another slope of Q", float(printed), slope, tolerance)
    yield "The printed E-step, run as code, gives the same likelihood and derivatives as the fitter."
    # Where no row informs an element, its formula is 0/0, and the fitter keeps the old value.
    is_uninformed = any((np.isnan(updates[name]) & (solved[name] == here[name])).any() for name in updates)
    if new and not run.is_singular and not is_uninformed:
        found = fitter.q_value(stats, trial.here | _unpacked(trial, updates))
        before, best = (fitter.q_value(stats, point) for point in (trial.here, new))
        agree("the printed update gives another Q", found - before, best - before, tolerance)
        yield "The printed updates that have a closed form, run as code, raise Q as far as the fitter's."


def _with_derivatives_checked(laplace: Function, log_f: Function, start: Any) -> Any:
    """Another mode can excuse another value, but not a gradient or a Hessian that differences deny."""
    point, direction = np.random.default_rng(0).normal(0, 0.1, (2, len(in_a_row(start, start))))
    (height, precision, slope), (up, _, above), (down, _, below) = (
        log_f(*in_pieces(point + step * direction, start)) for step in (0, NUDGE, -NUDGE)
    )
    rise, bend = (up - down) / (2 * NUDGE), (below - above) @ direction / (2 * NUDGE)
    if abs(height) < LARGEST_SOUND_Q and math.isfinite(rise + bend):
        agree("the printed gradient has another value", slope @ direction, rise, 1e-3)
        agree("the printed Hessian has another value", direction @ precision @ direction, bend, 1e-3)
    return laplace(log_f, start)


def _packed(trial: Trial, params: Arrays) -> Arrays:
    return params | {name: as_vector(params, members) for name, members in trial.layout.packed.items()}


def _unpacked(trial: Trial, params: Arrays) -> Arrays:
    arrays = {name: np.asarray(value, float) for name, value in params.items()}
    for name, members in trial.layout.packed.items():
        arrays |= by_member(arrays.pop(name), members)
    return arrays


def _same(unscaled: list[Array], scaled: list[Array]) -> list[Array]:
    """A scale of 0 leaves no value, in a state that is impossible."""
    for one, other in zip(unscaled, scaled, strict=True):
        gap = np.abs(one - other) / (1 + np.abs(one))
        agree(
            "the printed scaled recursions give another posterior",
            float(np.max(gap, initial=0, where=gap >= 0)),
            0,
        )
    return unscaled
