"""Starting values for any model: guess the latents, and fit the parameters to the completed data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.continuous import Manner
from symem.fitting.effects import suited
from symem.fitting.effort import needs_one_start
from symem.fitting.features import centred, numeric_cells
from symem.fitting.guesses import Guesser
from symem.fitting.locating import Locator
from symem.fitting.options import Options
from symem.fitting.rearranging import Rearranger
from symem.fitting.structure import plain_blocks, shape_of
from symem.fitting.symmetries.invariance import Invariance
from symem.runtime.domains.kinds import space_of
from symem.runtime.em.driver import Climb, Result, objective_at, run_em
from symem.runtime.em.saddles import natural_units, starts_off_saddle
from symem.runtime.fitter import Fitter
from symem.runtime.layout import IMPOSSIBLE, Arrays, Domain, PastLimit
from symem.runtime.optimize.chart import Chart, impose_fixed

SHARES = ("simplex", "sparse_simplex", "probability")
RANDOM_LOCATIONS = 3  # starts, in a model with no latent and several peaks
FAR_BEHIND = 3  # in the objective, for each row
FEW_ELEMENTS = 200  # of the parameters: further starts cost little, even where they should all agree
COUNT_SIZES = 2.5 ** np.arange(12)  # means that are tried for a latent count

Pooled = tuple[Manner, Arrays, float]  # a fit to a guess, and its objective


def softened(
    domains: dict[str, Domain], params: Arrays, typical: Arrays, share: float, smallest: float = 1e-24
) -> Arrays:
    """Moves `params` off the boundaries, which EM could never leave, by a step towards `typical`."""
    result = {}
    for name, domain in domains.items():
        value = space_of(domain).repaired(np.asarray(params[name]), typical[name], smallest)
        result[name] = (1 - share) * value + share * typical[name] if domain.kind in SHARES else value
    return result


class Starts:
    """Start number 0, 1, 2... for a model and a sample of its data."""

    def __init__(
        self,
        fitter: Fitter,
        sample: Dataset,
        options: Options,
        rng: np.random.Generator,
        rows: int = 0,
        prepared: Any = None,
    ) -> None:
        """`rows` counts those of all the data. `prepared` has the sample's blocks, if the fit has them."""
        self.fitter, self.sample, self.rng = fitter, sample, rng
        self.guesser = Guesser(fitter.layout, sample, rng)
        needs_rows = self.guesser.latents or fitter.layout.locations  # each in its place
        self.blocks = plain_blocks(fitter, sample) if needs_rows or prepared is None else prepared
        self.problem = fitter.em_problem(self.blocks, options.fixed)
        domains, fixed = self.problem.domains, self.problem.fixed
        given = given_values(options.init, fixed)
        overruled = {name: held for name, held in fixed.items() if name in options.init}
        given = impose_fixed({name: domains[name] for name in given}, given, overruled)
        self.held = fitter.em_problem(self.blocks, given)  # with the starting values held too
        self.given = bool(options.init or options.fixed)
        self.domains: dict[str, Domain] = self.held.domains
        self.shapes = {name: shape_of(fitter.layout.variables[name], sample) for name in self.domains}
        self.rearranger: Rearranger | None = None
        response = self.guesser.features.response if fitter.layout.locations else np.empty((0, 0))
        self.locator_for = partial(Locator, fitter, sample, self.blocks, response, rows)
        self.locator = self.locator_for(self.held)
        self.must_differ = options.restarts is not None
        self.is_single = needs_one_start(fitter, sample, options)
        self.objectives: list[float] = []  # of the starts so far, if they must differ

    def make(self, number: int, leader: Arrays | None = None) -> Arrays | None:
        """A start, or None if there is none of this kind. Some rearrange `leader`, the best fit so far."""
        with np.errstate(all="ignore"):
            try:
                start = self._make(number, leader)
                start = start and self.held.feasible(start)
            except ArithmeticError:
                start = None
            return self._unlike_the_others(start or self.pooled) if self.must_differ else start

    def _unlike_the_others(self, start: Arrays) -> Arrays:
        """Guesses often agree, if only up to the order of their labels. The objective shows that."""
        trial = start
        for size in (1, 2, 0.3, 0.03, 0.003):
            objective = objective_at(self.held, trial)
            is_new = not np.isclose(objective, self.objectives, rtol=1e-9, atol=0).any()
            if is_new and (trial is start or objective > IMPOSSIBLE):
                break
            trial = self.held.feasible(self._perturbed(start, size * self.rng.uniform(0.5, 3)))
        self.objectives.append(objective)
        return trial

    def _perturbed(self, params: Arrays, size: float) -> Arrays:
        chart = Chart(self.domains, params, self.held.fixed)
        units = natural_units(self.held, chart, params, self.held.e_step(params)[0], self.rng)
        return chart.restore(chart.flatten(params) + size * units * self.rng.normal(size=chart.size))

    def _make(self, number: int, leader: Arrays | None) -> Arrays | None:
        if self.is_single and self.guesser.latents and number == 0:
            return self.without_e_step()
        if not self.guesser.latents:
            return self._without_latents(number)
        if self.given and number == 0:
            start = self.scanned  # the given values alone tell the components apart
        else:
            number -= bool(self.given)
            labels = self._rearranged(leader, number // 2) if leader and number % 2 else {}
            soft = number % 2 == 1 and not labels
            # Beside finite latents, which need many guesses, the manner that did best serves most often.
            turn = (number % 4 == 2) * (1 + number // 4) if self.guesser.finite else number
            manner, pooled = self.pooled_fits[turn % len(self.pooled_fits)]
            if self.locator.sites:
                is_random = self.locator.has_rivals and number % 4 == 2
                pooled = self._located(pooled, leader if labels else None if is_random else self.scanned)
            guess = self.guesser.guess(number, manner, soft, labels)
            fitted = self._fit_to(guess if manner.source else self._suited(guess), pooled, 2, roughly=True)
            start = softened(self.domains, fitted, pooled, 0.1)
            if number == 0 and not self.given and self._neutral_beats(pooled, start):
                start = self.neutrals[0]
        start = self.held.feasible(impose_fixed(self.domains, start, self.held.fixed))
        if self.given:
            settled = self._settled(start).params
            return impose_fixed(self.domains, softened(self.domains, settled, start, 0.02), self.held.fixed)
        return start

    def _neutral_beats(self, *fits: Arrays) -> bool:
        """Labels that are guessed one by one show no link between them, and its fit lies on a plateau."""
        if len(self.guesser.finite) < len(self.guesser.latents):
            return False
        least = objective_at(self.held, self.neutrals[0]) - self.problem.weight / 50
        return all(objective_at(self.held, each) < least for each in fits)

    @np.errstate(all="ignore")
    def without_e_step(self) -> Arrays | None:
        """The fit to one guess at random effects: the means of their groups, if the outcome has a unit."""
        manners = self.guesser.manners
        manner = next((each for each in manners if each.kind == "deviations"), Manner("noise"))
        neutral = self._neutral(0.0, 1.0)
        try:
            return self.held.feasible(
                self._fit_to(self._suited(self.guesser.shapeless(manner)), neutral, rounds=2)
            )
        except ArithmeticError:
            return None

    def _suited(self, guess: Arrays) -> Arrays:
        def fit_to(latents: Arrays, params: Arrays, held: Arrays) -> Arrays:
            problem = self.fitter.em_problem(self.blocks, held | self.held.fixed)
            blocks = plain_blocks(self.fitter, self.sample, latents)
            for _ in range(2):
                params = problem.m_step(self.fitter.complete_statistics(blocks, params), params)
            return params

        try:
            return suited(self.fitter, self.guesser, guess, self._neutral(0.0, 1.0), fit_to)
        except ArithmeticError:
            return guess

    @property
    def pooled(self) -> Arrays:
        """Parameters in the data's units, inside their domains, with all components much alike."""
        return self.pooled_fits[0][1]

    @cached_property
    @np.errstate(all="ignore")
    def pooled_fits(self) -> list[tuple[Manner, Arrays]]:
        """Such parameters for each manner of guessing the continuous latents, the likeliest first."""
        fits: list[Pooled] = []
        guesses = {manner: self.guesser.shapeless(manner) for manner in self.guesser.manners}
        guesses |= {manner: self._suited(guess) for manner, guess in guesses.items() if not manner.source}
        for neutral in self.neutrals:
            # The first fits are given up only if the best of them does clearly better from here.
            tried = {manner: self._pool(guesses[manner], neutral) for manner, *_ in fits[:1]}
            if fits and not tried[fits[0][0]][1] > fits[0][2] + self.problem.weight / 50:
                continue
            pooled = [
                (manner, *(tried.get(manner) or self._pool(guess, neutral)))
                for manner, guess in guesses.items()
            ]
            fits = sorted((fit for fit in pooled if fit[2] > IMPOSSIBLE), key=lambda fit: -fit[2]) or fits
        fits = sorted(fits + self._resized(), key=lambda fit: -fit[2])
        if not fits:
            return [(self.guesser.manners[0], self.neutrals[0])]
        # One that is far behind has the wrong unit, and would only waste starts or break down.
        least = fits[0][2] - FAR_BEHIND * self.problem.weight
        return [(manner, params) for manner, params, objective in fits if objective >= least]

    def _resized(self) -> list[Pooled]:
        """Fits to counts of another size than the data's, if one does better.

        No parameter can absorb the unit of a count, so a spec may state one, as in k / 10.
        """
        counts = [latent.name for latent in self.guesser.latents if latent.domain.kind == "count"]
        manner = next((each for each in self.guesser.manners if each.source), None)
        if not (counts and manner):
            return []
        own = np.abs(COUNT_SIZES - self.guesser.shapeless(manner)[counts[0]].mean()).argmin()
        objectives: dict[float, float] = {}
        for sizes in (COUNT_SIZES[own:], COUNT_SIZES[:own][::-1]):
            for size in sizes.tolist():
                guess = self.guesser.shapeless(manner._replace(size=size))
                try:
                    objectives[size] = np.fmax(self._pool(guess, self.neutrals[0], False)[1], IMPOSSIBLE)
                except PastLimit:
                    break
                if objectives[size] < max(objectives.values()) - self.problem.weight / 2:
                    break
        best = max(objectives, key=objectives.__getitem__, default=COUNT_SIZES[own])
        if best == COUNT_SIZES[own]:
            return []
        # Other effects make up for a count that is too small or too large, and each may lead elsewhere.
        near = [manner._replace(size=size) for size in objectives if best / 3 < size < 3 * best]
        fits = [(each, *self._pool(self.guesser.shapeless(each), self.neutrals[0])) for each in near]
        return [fit for fit in fits if fit[2] > IMPOSSIBLE]

    def _pool(self, guess: Arrays, neutral: Arrays, settle: bool = True) -> tuple[Arrays, float]:
        try:
            fitted = self._fit_to(guess, neutral, rounds=3)
        except ArithmeticError:
            return neutral, -np.inf
        pooled = softened(self.domains, fitted, neutral, 0.01, smallest=0)
        pooled = self.held.feasible(impose_fixed(self.domains, pooled, self.held.fixed))
        if not settle or len(self.guesser.finite) == len(self.guesser.latents):
            return pooled, self.held.e_step(pooled)[1]
        # A guess's noise weighs more in some manners than in others, and a few steps take it out.
        return pooled, self._settled(pooled).objective

    def _settled(self, params: Arrays) -> Result:
        return run_em(self.held, params, max_iter=2, tol=0, accelerate=False).unless_interrupted()

    def _without_latents(self, number: int) -> Arrays | None:
        """Q is the objective here, so only a numeric step can go astray: most often onto a saddle,
        which shows as parameters that are equal, or still 0. Later starts shake those apart.
        """
        if self.locator.sites:
            if number and (self.must_differ or (self.locator.has_rivals and number <= RANDOM_LOCATIONS)):
                return self._fit_to({}, self._located(self.pooled), rounds=1)
            return None if number else self.scanned
        if self.fitter.layout.has_bounds or self.fitter.layout.joined:
            return self._for_plain_em(number)
        if number < 2:
            return self.neutrals[-1] if number else self.pooled
        return next(self.off_saddle, None)

    def _for_plain_em(self, number: int) -> Arrays | None:
        """EM keeps equal components equal, so they start apart. With none, the neutral start leads."""
        data = self.fitter.layout.of_role("data").values()
        shown = {axis for variable in data for axis in (*variable.shape, variable.domain.size)}
        dense = self.domains.keys() - self.fitter.layout.tables  # the data shows the cells of the others
        axes = {axis for name in dense for axis in self.fitter.layout.variables[name].shape}
        if axes <= shown and (number == 0 or sum(map(math.prod, self.shapes.values())) > FEW_ELEMENTS):
            uniform = {name: self.neutrals[0][name] for name in self.fitter.layout.tables}  # beyond a sample
            return None if number else self.pooled | uniform
        chart = Chart(self.domains, self.pooled, self.held.fixed)
        noise = self.rng.normal(0, 0.5, chart.size) * ~chart.of_kind("real")
        start = self._perturbed(chart.restore(chart.flatten(self.pooled) + noise), 1.0)
        return self._settled(start).params

    @cached_property
    def off_saddle(self) -> Iterator[Arrays]:
        point = Climb(self.held, self.pooled, accelerate=False).point
        return starts_off_saddle(self.held, point, self.rng) if np.isfinite(point.objective) else iter(())

    @cached_property
    def scanned(self) -> Arrays:
        """The pooled fit, with its peaks and bends where a scan of the likelihood puts them."""
        return self.locator.improved(self.pooled) or self.pooled

    @property
    def is_scan_in_doubt(self) -> bool:
        return bool(self.locator.sites and self.scanned) and self.locator.is_in_doubt

    def _located(self, params: Arrays, like: Arrays | None = None) -> Arrays:
        """`params` with its peaks and bends where they are in `like`, or else at random."""
        held = self.locator.holding(like or self.locator.spread(params, self.rng))
        return impose_fixed(self.domains, params, held)

    @cached_property
    def neutrals(self) -> list[Arrays]:
        """Values that favour nothing: of size 1, then with the data's scale, then about its centre too."""
        features, places = self.guesser.features, [(0.0, 1.0)]
        names = [name for name in features.numeric if name in features.outcomes]
        if names and not self.fitter.layout.has_bounds:  # whose first update finds the scale
            cells = numeric_cells(self.sample, names[0])
            if scale := float(centred(cells).std()):
                places += [(0.0, scale)] if abs(np.log10(scale)) > 1 else []
                places += [(float(np.nanmedian(cells)), scale)]
        first, *others = (self._neutral(*place) for place in places)
        # From a hopeless point, a numeric step takes long and arrives nowhere.
        least = np.fmax(self.held.e_step(first)[1], IMPOSSIBLE) - FAR_BEHIND * self.problem.weight
        return [first, *(other for other in others if self.held.e_step(other)[1] >= least)]

    def _neutral(self, centre: float, scale: float) -> Arrays:
        neutral = {
            name: space_of(self.domains[name]).neutral(shape, centre, scale)
            for name, shape in self.shapes.items()
        }
        neutral = impose_fixed(self.domains, neutral, self.held.fixed)
        if not self.locator.sites:
            return neutral
        spread = self.locator.spread(neutral)
        return spread if objective_at(self.held, self.held.feasible(spread)) > IMPOSSIBLE else neutral

    def _fit_to(self, latents: Arrays, params: Arrays, rounds: int, roughly: bool = False) -> Arrays:
        """The complete-data fit, with peaks and bends held: they would run off before the rest fits.

        Conditional steps need several rounds to find one another.
        """
        given = latents | self.locator.shifts(params, latents)
        blocks = plain_blocks(self.fitter, self.sample, given) if given else self.blocks
        problem = self.locator.problem_holding(params)
        m_step = (roughly and problem.partial_m_step) or problem.m_step
        # A joined latent's posterior serves better than a guess, and lists of pairs are dear to make again.
        layout = self.fitter.layout
        takes_e_step = layout.joined or (self.fitter.methods.pairs and not (given or layout.truncated))
        for _ in range(rounds):
            if takes_e_step:
                fitted = m_step(self.fitter.statistics(blocks, params)[0], params)
            else:
                fitted = m_step(self.fitter.complete_statistics(blocks, params), params)
            params = self._mended(fitted, params)
        return fitted

    def _mended(self, params: Arrays, valid: Arrays) -> Arrays:
        return impose_fixed(
            self.domains, softened(self.domains, params, valid, 0, smallest=0), self.held.fixed
        )

    def _rearranged(self, leader: Arrays, turn: int) -> Arrays:
        if not self.guesser.finite:
            return {}
        if not self.rearranger or self.rearranger.params is not leader:
            found = self.fitter.posteriors(self.blocks, leader)
            invariance = Invariance(self.fitter, self.sample, self.problem)
            self.rearranger = Rearranger(self.guesser, invariance, leader, found)
        return self.rearranger.labels(turn)


def given_values(init: Arrays, fixed: Arrays) -> Arrays:
    """The starting values, with the fixed ones where none is given, and NaN elsewhere."""
    given = dict(init)
    for name, held in fixed.items():
        given[name] = np.where(np.isnan(init[name]), held, init[name]) if name in init else held
    return given
