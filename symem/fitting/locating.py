"""A profile likelihood on a grid, for peaks, bends and periods: no climb finds them from far away."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.features import standardised
from symem.fitting.formulas import on_data
from symem.fitting.positions import positions_to_try
from symem.fitting.sites import Position, Site, find_sites, is_free
from symem.fitting.structure import count_rows, plain_blocks, size_of
from symem.runtime.em.driver import Problem, objective_at, run_em
from symem.runtime.fitter import Fitter
from symem.runtime.layout import LAPLACE, Array, Arrays

CLIMBS = 3  # from the best points of a profile
MOST_SWEEPS, MOST_SCANS = 4, 40
CLEAR_CONTRAST = 25  # in the objective: more than the best of many positions gains by chance
MOST_REFINED = 16  # kinks of groups
GAIN = 1e-3  # less is the same maximum


class Trial(NamedTuple):
    objective: float
    params: Arrays


class Locator:
    """For a model and a sample of its data. `rows` counts those of all the data."""

    def __init__(
        self, fitter: Fitter, sample: Dataset, blocks: Any, response: Array, rows: int, problem: Problem
    ) -> None:
        self.fitter, self.sample, self.blocks, self.problem = fitter, sample, blocks, problem
        self.response, self.rows = response, rows
        self.contrasts: dict[Site, float] = {}  # by how much the best position beats the usual one
        found = find_sites(fitter.layout, sample)
        self.by_location = [
            free
            for sites in found
            if (free := [s for s in sites if any(is_free(cell, problem.fixed) for cell in s.cells)])
        ]
        self.sites = [site for sites in self.by_location for site in sites]

    @property
    def has_rivals(self) -> bool:
        """Whether several sites can share out the same rows, in ways that moving one at a time may miss."""
        return sum(not site.location.groups and site.location.kind != "wave" for site in self.sites) > 1

    @property
    def is_in_doubt(self) -> bool:
        """Whether a scan has found nothing that stands out from the noise in this sample."""
        return any(
            gain < CLEAR_CONTRAST for site, gain in self.contrasts.items() if site.location.kind != "ratio"
        )

    def spread(self, params: Arrays, rng: np.random.Generator | None = None) -> Arrays:
        """`params` with the sites spread over their covariates: evenly, or at random."""
        rivals = [site for site in self.sites if not site.location.groups]
        for site in self.sites:
            alike = [other for other in rivals if np.array_equal(other.distinct[0], site.distinct[0])]
            count, place = (len(alike), alike.index(site)) if site in alike else (1, 0)
            if rng:
                position = site.at_quantiles(rng.random(len(site.distinct)), rng.uniform(0.05, 0.3) / count)
                position = position._replace(angle=rng.uniform(-np.pi, np.pi))
            else:
                position = site.at_quantiles((place + 0.5) / count, 0.2 / count)._replace(angle=0.5)
            params = site.placed(params, position, self.problem.fixed)
        return params

    def shifts(self, params: Arrays, guess: Arrays) -> Arrays:
        """The guessed latents that shift a site, now about their prior mean and in the covariate's unit."""
        found = {}
        for site, *_ in self.by_location:
            spread = site.at_quantiles(0.5, 0.02).width[0]
            for name, mean in site.location.latents.items():
                if name in guess and name not in self.sample.arrays:
                    scores = standardised(guess[name].reshape(-1, 1)).reshape(guess[name].shape)
                    found[name] = on_data(mean, self.sample, params, {}) + spread * scores
        return found

    def holding(self, params: Arrays, sites: Sequence[Site] | None = None) -> Arrays:
        """The fixed values, and the sites (by default all) as in `params`. Other elements are NaN."""
        held = {
            name: np.full(np.shape(value), self.problem.fixed.get(name, np.nan))
            for name, value in params.items()
        }
        for site in self.sites if sites is None else sites:
            for name, index in site.cells:
                if np.isnan(held[name][index]):
                    held[name][index] = params[name][index]
        return held

    def free_elsewhere(self, params: Arrays) -> Arrays:
        return {name: np.isnan(held) for name, held in self.holding(params).items()}

    def astray(self, params: Arrays) -> list[Site]:
        """The sites that coincide, lie outside their covariates, or are too narrow or wide for the rows."""
        firsts = [site.cells[0] for site in self.sites if not site.location.groups]
        values = [params[name][index] for name, index in dict.fromkeys(firsts)]
        coincide = len(set(values)) < len(values)
        return [site for site in self.sites if coincide or not site.is_within_reach(params)]

    def improved(self, params: Arrays, sites: Sequence[Site] | None = None) -> Arrays | None:
        """A higher maximum, from moving these sites (by default all) one at a time. None if there is none."""
        units: list[list[Site]] = []
        for own in self.by_location:
            chosen = [site for site in own if sites is None or site in sites]
            units += [chosen] if self._owners(chosen) is not None else [[site] for site in chosen]
        if not units:
            return None
        first = best = Trial(objective_at(self.problem, params), params)
        idle = 0
        for turn, unit in enumerate((units * MOST_SWEEPS)[: max(MOST_SCANS, len(units))]):
            # A site that has had no turn yet fits only noise, and would run off in a climb.
            waiting = [site for later in units[turn + 1 :] for site in later]
            found = self._scanned(unit, best, self.problem_holding(best.params, waiting))
            # A site that has just moved needs no second scan until another one has.
            idle = idle + 1 if found.objective < best.objective + GAIN else int(len(unit) == 1)
            best = found
            if idle >= len(units):
                break
        return best.params if best.objective > first.objective + GAIN else None

    def problem_holding(self, params: Arrays, sites: Sequence[Site] | None = None) -> Problem:
        """With these sites held, and with no gradient, which spares a climb its finishing steps."""
        if not self.sites:
            return self.problem
        held = self.holding(params, sites)
        problem = self.fitter.em_problem(self.blocks, held)
        return problem if self.fitter.layout.joint else replace(problem, q_gradient=None)

    def _scanned(self, sites: list[Site], best: Trial, problem: Problem) -> Trial:
        """Moves one site, or the sites of all groups at once."""
        base, residuals = best.params, [self.response[:, :8], self._row_scores(best.params)]
        choices = [positions_to_try(site, residuals, self.rows) for site in sites]
        moves = [[own[turn % len(own)] for own in choices] for turn in range(max(map(len, choices)))]
        moved = _distinct([self._placed(base, sites, positions) for positions in moves])
        # Moving all groups alike only serves to find the parameters that they share.
        profile = self._profile(base, moved if len(sites) == 1 else moved[::3])
        usual = profile[len(profile) // 2].objective
        if len(sites) == 1:
            least = usual + 0.3 * (profile[0].objective - usual)
            starts = [trial.params for trial in profile[:CLIMBS] if not trial.objective < least]
        else:
            shared = max(best, profile[0], key=lambda trial: trial.objective)
            starts = [self._best_by_group(sites, shared.params, moves)]
        best = self._climbed(problem, starts, best)
        for site in sites[:MOST_REFINED]:
            best = self._refined(site, best, problem)
        self.contrasts[sites[0]] = (best.objective - usual) / len(sites)
        return best

    def _refined(self, site: Site, best: Trial, problem: Problem) -> Trial:
        """Tries the maxima that lie closer together than any grid."""
        if not is_free(site.cells[0], problem.fixed):
            return best
        if site.location.kind == "kink" and len(site.distinct) == 1:
            nearby = self._profile(best.params, site.at_nearby_values(best.params))
            return self._climbed(problem, [trial.params for trial in nearby[:CLIMBS]], best)
        while site.location.kind == "wave":
            turned = [Trial(objective_at(problem, each), each) for each in site.whole_turns_away(best.params)]
            highest = max([best, *turned], key=lambda trial: trial.objective)
            if not highest.objective > best.objective + GAIN:
                break
            best = self._climbed(problem, [highest.params], highest)
        return best

    def _profile(self, base: Arrays, moved: list[Arrays]) -> list[Trial]:
        """The other parameters fitted to each move, under the posterior at `base`. The best come first."""
        stats, free = self._statistics(base), self.free_elsewhere(base)
        return sorted(
            (self._refitted(stats, each, free) for each in moved), key=lambda trial: -trial.objective
        )

    def _best_by_group(self, sites: list[Site], base: Arrays, moves: list[list[Position]]) -> Arrays:
        """With the shared parameters held, the groups are independent, and each takes its own best move."""
        owners, axis = self._owners(sites), sites[0].location.sizes[sites[0].location.copies[0]]
        assert owners is not None
        variables = self.fitter.layout.variables
        own = {name: variables[name].shape.index(axis) for name in base if axis in variables[name].shape}
        free = {name: mask & (name in own) for name, mask in self.free_elsewhere(base).items()}
        stats, count = self._statistics(base), size_of(axis, self.sample)
        placed = (self._placed(base, sites, positions) for positions in moves)
        trials = [base, *_distinct([base | {name: each[name] for name in own} for each in placed])]
        if any(mask.any() for mask in free.values()):
            trials[1:] = [self._refitted(stats, each, free).params for each in trials[1:]]
        totals = [np.bincount(owners, self._unit_logliks(each), count) for each in trials]
        winners = np.argmax(np.nan_to_num(totals, nan=-np.inf), axis=0)
        mixed = dict(base)
        for name, place in own.items():
            slices = [trials[winner][name].take(group, place) for group, winner in enumerate(winners)]
            mixed[name] = np.stack(slices, place)
        return mixed

    def _owners(self, sites: list[Site]) -> Array | None:
        """The group of each independent unit of the data, if each group has one of these sites."""
        layout = self.fitter.layout
        if len(sites) < 2 or len((location := sites[0].location).copies) != 1 or layout.has_sequences:
            return None
        (index,) = location.copies
        if layout.group:
            is_own = location.sizes[index] == layout.group_axis
            return np.arange(self.blocks.size_of(layout.group_axis)) if is_own else None
        if location.sizes[index] == layout.rows:
            return np.arange(count_rows(self.sample))
        if index not in location.groups or sites[0].rows is None:
            return None
        owners = np.zeros(count_rows(self.sample), np.intp)
        for site in sites:
            owners[site.rows] = site.copy[index]
        return owners

    def _placed(self, params: Arrays, sites: list[Site], positions: list[Position]) -> Arrays:
        for site, position in zip(sites, positions, strict=True):
            params = site.placed(params, position, self.problem.fixed)
        return params

    def _statistics(self, params: Arrays) -> Any:
        """Laplace's method has no M-step of its own, so the latents' mode serves as complete data."""
        fitter = self.fitter
        if fitter.layout.approximation == LAPLACE:
            found = fitter.posteriors(self.blocks, params)
            values = found["means"] | {name: each.argmax(-1) for name, each in found["probabilities"].items()}
            latents = {name: values[name] for name in fitter.layout.of_role("latent") if name in values}
            if all(np.isfinite(each).all() for each in (found["loglik"], *latents.values())):
                return fitter.complete_statistics(plain_blocks(fitter, self.sample, latents), params)
        return self.problem.e_step(params)[0]

    def _refitted(self, stats: Any, params: Arrays, free: Arrays) -> Trial:
        try:
            # A latent that shifts a site has to move with it.
            if any(site.location.latents for site in self.sites):
                stats = self._statistics(params)
            params = self.fitter.m_step(stats, params, free)
        except ArithmeticError:
            return Trial(-np.inf, params)
        return Trial(objective_at(self.problem, params), params)

    def _climbed(self, problem: Problem, starts: list[Arrays], best: Trial) -> Trial:
        """The best of `best` and short climbs from the starts."""
        iterations = 15 if self.fitter.layout.of_role("latent") else 2
        for start in starts:
            result = run_em(problem, start, max_iter=iterations, tol=1e-6).unless_interrupted()
            if result.outcome in ("cap", "converged") and result.objective > best.objective + GAIN:
                best = Trial(result.objective, result.params)
        return best

    def _unit_logliks(self, params: Arrays) -> Array:
        return np.asarray(self.fitter.posteriors(self.blocks, params)["loglik"])

    def _row_scores(self, params: Arrays) -> Array:
        """(rows, some): the slopes of each row's log-likelihood in a few parameters, like residuals."""
        columns, layout = [self.response[:, :0]], self.fitter.layout
        if layout.group or layout.has_sequences or not self.response.size:
            return columns[0]
        fits, domains = self._unit_logliks(params), self.problem.domains
        free = [name for name, mask in self.free_elsewhere(params).items() if mask.any()]
        for name in [name for name in free if domains[name].kind in ("real", "positive")][:6]:
            nudged = params | {name: params[name] * (1 + 1e-6) + 1e-12 * (params[name] == 0)}
            columns.append(np.nan_to_num(self._unit_logliks(nudged) - fits, posinf=0, neginf=0)[:, None])
        return np.hstack(columns)


def _distinct(trials: list[Arrays]) -> list[Arrays]:
    return list({b"".join(value.tobytes() for value in each.values()): each for each in trials}.values())
