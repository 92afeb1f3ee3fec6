"""The search over starts: race them on a sample if the data is large, and take the winner to the top."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.answers import with_absent_answers
from symem.fitting.capacity import check_capacity
from symem.fitting.diagnosis import explain_failure, refuse_overflow
from symem.fitting.effort import SAMPLE_ROWS, Effort, choose_effort, quadrature_work, sample_size
from symem.fitting.formulas import mentions
from symem.fitting.journal import Journal, Stage
from symem.fitting.occupancy import measure_occupancy, occupancy_warnings, spike_handicap, tells_of_empty
from symem.fitting.options import Options
from symem.fitting.ordering import in_canonical_form, within_one_turn
from symem.fitting.progress import Progress
from symem.fitting.race import CREEPING_RACE, LAP, LONGEST_RACE, Race, Runner
from symem.fitting.sample import draw_sample, glance
from symem.fitting.starts import Starts, given_values, softened
from symem.fitting.structure import EachPart, count_rows
from symem.fitting.symmetries.invariance import Invariance
from symem.fitting.wording import WAS_EMPTIED, ended_creeping, some_collapsed, why_unconverged
from symem.fitting.zeros import given_zeros, zero_warnings
from symem.runtime.blocks import Blocks
from symem.runtime.em.driver import Problem, Result, objective_at, run_em
from symem.runtime.em.escape import escape, higher_maximum, may_escape
from symem.runtime.em.plateaus import free_elements, rescaled
from symem.runtime.em.stopping import near_maximum
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Arrays
from symem.runtime.optimize.chart import count_free

FINALISTS = 3
VANISHED = 1e-3  # a share of the rows
LARGEST_SCAN = 100_000  # rows of a sample, from which no larger one is drawn


@dataclass(frozen=True)
class Search:
    result: Result  # of the best start
    n_params: int
    warnings: tuple[str, ...]
    starts: int
    reached: int  # starts that reached the best value
    dropped: int  # starts that collapsed
    vacant: tuple[Arrays, ...] = ()  # by parameter, elements that the warnings say have no data
    notes: tuple[str, ...] = ()


def search(
    fitter: Fitter,
    dataset: Dataset,
    options: Options,
    prepare: Callable[[Dataset], Any],
    each_part: EachPart | None = None,
    journal: Journal | None = None,
    searcher: Callable[..., Searcher] | None = None,
) -> Search:
    """The best fit that the starts reach. `prepare` turns the data, or a sample of it, into blocks.

    Where the data lies in parts, `dataset` is a sample that stands for it, and `each_part` reaches them.
    """
    each_part = each_part or (lambda task: [task(fitter, dataset)])
    check_capacity(fitter.layout, dataset)
    with Progress(options.progress) as progress, np.errstate(all="ignore"):
        found = (searcher or Searcher)(fitter, dataset, options, prepare, progress, each_part, journal).run()
    if options.callback:
        with suppress(KeyboardInterrupt):  # the fit is over, and worth keeping
            options.callback.catch_up(found.result.trace, found.result.history)
    return found


class Searcher:
    def __init__(
        self,
        fitter: Fitter,
        dataset: Dataset,
        options: Options,
        prepare: Callable[[Dataset], Any],
        progress: Progress,
        each_part: EachPart,
        journal: Journal | None,
    ) -> None:
        self.fitter, self.dataset, self.options = fitter, dataset, options
        self.prepare, self.progress, self.each_part, self.journal = prepare, progress, each_part, journal
        self.problem: Problem = fitter.em_problem(prepare(dataset), options.fixed)
        self.starts: Starts | None = None
        self.was_stuck = False  # at a saddle or on a plateau, where rounding can pass for a collapse
        self.was_emptied = False  # whether `--init` led to an empty component, and other starts did better
        self.measured: tuple[Arrays, dict[str, Arrays]] | None = None  # the last result of `occupancy`
        longest = CREEPING_RACE if self.problem.many_rates else LONGEST_RACE
        self.final = self.heats = Race(self.problem, options, self.handicap, progress, longest=longest)

    def run(self) -> Search:
        try:
            if self.journal and self.journal.saved:
                self.resume(self.journal.saved)
            elif (start := self.given_start()) is not None:
                self.final.enter(start)
            elif not self.converges_from_one_start():
                self.explore()
            self.final.observer = self.observe
            winner = self.finish()
            if self.options.init and self.may_move:
                self.leave_false_maximum(runner := winner or self.final.runners[0])
                winner = runner if runner.alive else self.final.finish() or self.final.best_fallen
            if winner:
                self.on_finer_grids(winner)
        except KeyboardInterrupt:
            winner = self.final.leader or self.promote(self.heats.leader)
            if winner is None or not winner.alive:
                raise
            self.record(winner, is_last=True)
            return self.report(replace(winner.result, outcome="interrupted"))
        if winner is None:
            failed = self.final.runners or self.heats.runners
            raise explain_failure(
                self.fitter, self.dataset, self.options, self.problem, failed, self.each_part
            )
        refuse_overflow(self.fitter, winner.result.params, self.problem.fixed)
        self.record(winner, is_last=True)
        return self.report(self.canonical(winner.result))

    def finish(self) -> Runner | None:
        return self.final.finish() or self.fall_back() or self.final.best_fallen

    def on_finer_grids(self, winner: Runner) -> None:
        """A climb can find where a shared grid errs in its favour. It then starts again from there."""
        refine, options = self.problem.refine, self.options
        while refine and winner.result.outcome in ("converged", "fell") and options.tol != 0:
            if not refine(winner.result.params, winner.result.loglik):
                return
            self.final.restart(winner)
            if options.callback:
                options.callback.calls = 0
            self.final.advance(winner, self.options.cap)

    def canonical(self, result: Result) -> Result:
        """A full start keeps its labels and signs, and textbook steps from given values are left alone."""
        options, starts = self.options, self.starts
        if options.init and (options.tol == 0 or not options.accelerate):
            return result
        invariance = Invariance(self.fitter, self.dataset, self.problem, options.init)
        if not starts:
            return _traced(invariance, replace(result, params=within_one_turn(invariance, result.params)))
        # A sample serves, unless it could miss a known label.
        if self.dataset.arrays.keys().isdisjoint(self.fitter.layout.of_role("latent")):
            invariance = replace(invariance, dataset=starts.sample, problem=starts.problem)
        climb = partial(
            run_em,
            self.problem,
            max_iter=options.cap,
            tol=options.tol,
            stop=options.stop,
            accelerate=options.accelerate,
            trace=options.trace,
        )
        return _traced(invariance, in_canonical_form(invariance, result, self.each_part, climb))

    @property
    def may_move(self) -> bool:
        """Whether the fit may leave the point at which the climb from `--init` ends."""
        options = self.options
        return may_escape(options.max_iter, options.tol, options.accelerate)

    def leave_false_maximum(self, runner: Runner) -> None:
        """Starting values that end at a saddle or on a plateau say nothing of where the maximum is."""
        if self.fitter.layout.locations and np.isfinite(runner.result.objective):
            self.relocate(runner)
        self.was_stuck = escape(runner.climb, runner.start, self.observe)
        self.final.advance(runner, self.options.cap)
        before = runner.result
        if self.was_stuck:
            self.move(runner, self.without_init())
        elif before.converged and any(map(tells_of_empty, self.occupancy(before))):
            self.move(runner, self.without_init())
            self.was_emptied = runner.result.objective > before.objective

    def relocate(self, winner: Runner) -> None:
        """Scans for the peaks and bends that `--init` leaves out, or puts where the data cannot feel them."""
        starts = self.starts or self.new_starts()
        locator, params = starts.locator_for(starts.problem), winner.result.params
        astray = locator.astray(winner.start) + locator.astray(params)
        unknown = [site for site in locator.sites if site.cells[0][0] not in self.options.init]
        if sites := astray + unknown:
            self.move(winner, locator.improved(params, sites))
        if astray:
            self.move(winner, self.without_init())

    def without_init(self) -> Arrays | None:
        """The fit from the usual starts, with the zeros of `--init` held."""
        fixed = given_values(self.problem.fixed, given_zeros(self.problem, self.options.init))
        options = replace(self.options, init={}, fixed=fixed, restarts=None, trace=False, callback=None)
        other = Searcher(
            self.fitter, self.dataset, options, self.prepare, self.progress, self.each_part, None
        )
        other.explore()
        found = other.final.finish()
        return found.result.params if found else None

    def move(self, winner: Runner, start: Arrays | None) -> None:
        if start and (found := higher_maximum(self.problem, [start], winner.result.objective)):
            winner.climb.move_to(found)
            self.final.advance(winner, self.options.cap)

    def given_start(self) -> Arrays | None:
        """The one start, if every element is given or fixed."""
        given = given_values(self.options.init, self.problem.fixed)
        complete = all(name in given and not np.isnan(given[name]).any() for name in self.problem.domains)
        return given if complete else None

    def converges_from_one_start(self) -> bool:
        """A mixed model with a linear predictor seldom has two maxima, and each of its passes is dear."""
        layout, options = self.fitter.layout, self.options
        has_rivals = layout.locations or layout.sequential or layout.symmetries.signs
        if has_rivals or not self.fitter.methods.concave or options.restarts is not None:
            return False
        if (start := self.new_starts().without_e_step()) is None:
            return False
        self.final.observer = self.observe
        self.final.enter(start)
        return self.final.finish() is not None

    def resume(self, stage: Stage) -> None:
        if self.given_start() is None:
            self.starts = self.new_starts()  # which put the components in order at the end
        runner = self.final.enter(stage.params)
        runner.climb.history[:0] = stage.history[:-1]
        runner.climb.earlier[:0] = stage.earlier
        runner.climb.n_passes += stage.n_passes
        if stage.converged:
            runner.climb.outcome = "converged"

    def observe(self, iteration: int, params: Arrays, objective: float) -> None:
        self.progress(iteration, params, objective)
        runner = next(runner for runner in self.final.runners if runner.climb.point.params is params)
        self.record(runner)
        # Otherwise the winner, its labels and its angles are known only at the end.
        if self.options.callback and not (self.starts or self.fitter.layout.symmetries.angles):
            self.options.callback.catch_up(runner.climb.trace, runner.climb.history)

    def record(self, runner: Runner, is_last: bool = False) -> None:
        if self.journal:
            climb = runner.climb
            state = (climb.point.params, climb.history, is_last and runner.result.converged, climb.n_passes)
            self.journal.record(Stage(*state, *self.tally(), climb.earlier), is_last)

    def new_starts(self, least_rows: int = 0) -> Starts:
        layout, rng = self.fitter.layout, np.random.default_rng(self.options.seed or 0)
        size = max(sample_size(layout, self.dataset, quadrature_work(self.fitter, self.dataset)), least_rows)
        rows = count_rows(self.dataset)
        if any(mentions(location.covariates, "position") for location in layout.locations):
            size = max(size, rows)  # a sample would number its rows afresh
        sample = draw_sample(layout, self.dataset, size, rng)
        prepared = self.prepare(sample) if sample is self.dataset and self.fitter.methods.pairs else None
        is_local = type(prepared) is Blocks
        return Starts(self.fitter, sample, self.options, rng, rows, prepared if is_local else None)

    def explore(self) -> None:
        fitter, dataset, options = self.fitter, self.dataset, self.options
        self.starts = self.new_starts()
        # A faint or narrow peak may not show in a sample.
        size = count_rows(self.starts.sample)
        while size < min(count_rows(dataset), LARGEST_SCAN) and self.starts.is_scan_in_doubt:
            size *= 6
            self.starts = self.new_starts(size)
        sample = self.starts.sample
        # A sample reaches too few cells of a sparse parameter to rank the starts.
        if 3 * count_rows(sample) >= count_rows(dataset) or fitter.layout.tables:
            self.run_heats(self.starts, choose_effort(fitter, dataset, dataset, options))
            return
        # With no gradient a climb goes without its finishing steps, which a sample does not repay.
        problem = self.fitter.em_problem(self.prepare(sample), options.fixed)
        problem = problem if self.fitter.layout.joint else replace(problem, q_gradient=None)
        quick = replace(options, tol=None, accelerate=True, max_iter=None, trace=False)
        self.heats = Race(problem, quick, self.handicap, self.progress, margin=0.5, longest=60, optimism=8)
        self.run_heats(self.starts, choose_effort(fitter, dataset, sample, options))
        self.choose_finalists()

    def run_heats(self, starts: Starts, effort: Effort) -> None:
        heats, tried = self.heats, 0
        while effort.wants_more(tried, heats.reached, sum(runner.alive for runner in heats.runners)):
            leader = heats.leader
            numbers = range(tried, min(tried + effort.wave, effort.most))
            made = (starts.make(number, leader.result.params if leader else None) for number in numbers)
            heats.run([heats.enter(start) for start in made if start is not None])
            tried = numbers.stop
            if tried >= effort.least and heats.options.cap < 2 * LAP:
                break  # so few iterations cannot agree
        if not heats.runners:
            heats.enter(starts.pooled)
        if not self.options.init and (effort.most > 1 or self.options.restarts is not None):
            self.improve_leader(starts)

    def improve_leader(self, starts: Starts) -> None:
        """Tries the best fit's locations and scales elsewhere."""
        heats, guesser = self.heats, starts.guesser
        # The first start comes from a scan, which had neither the latents nor the other starts to go by.
        if (leader := heats.leader) and (guesser.latents or leader is not heats.runners[0]):
            start = starts.locator.improved(leader.result.params)
            heats.run([heats.enter(start, in_place_of=leader)] if start else [])
        # The unit of a parameter is in doubt only where it meets a covariate or a continuous latent.
        in_doubt = guesser.features.covariate_names or len(guesser.finite) < len(guesser.latents)
        is_suited = self.fitter.methods.regression and self.fitter.methods.spreads  # by its starts
        if in_doubt and not is_suited and self.options.restarts is None and (leader := heats.leader):
            params = leader.result.params
            scales = list(free_elements(heats.problem, params, "positive", "covariance"))
            start = rescaled(heats.problem, params, leader.result.objective, scales)
            heats.run([heats.enter(start)] if start else [])
            # A component that has lost its rows to a wrong scale cannot win them back at the right one.
            shares = (
                params[name] for name, domain in heats.problem.domains.items() if domain.kind == "simplex"
            )
            if guesser.finite and any(np.min(each) < VANISHED for each in shares):
                start = rescaled(
                    heats.problem, pooled := starts.pooled, objective_at(heats.problem, pooled), scales
                )
                heats.run([heats.enter(start)] if start else [])

    def choose_finalists(self) -> None:
        """A sample cannot rank maxima that are close, so the best few distinct ones meet on all the data."""
        heats, scores = self.heats, [np.inf]
        doubt = np.sqrt(heats.problem.weight) / 4
        for runner in sorted((runner for runner in heats.runners if runner.alive), key=lambda r: -r.score):
            distinct = scores[-1] - runner.score > 4 * heats.margin
            if distinct and runner.score > heats.best_score - doubt and len(scores) <= FINALISTS:
                scores.append(runner.score)
                self.promote(runner)
        if len(self.final.runners) > 1:
            for runner in self.final.runners:
                self.final.advance(runner, 2)

    def promote(self, runner: Runner | None) -> Runner | None:
        """Enters a sample's fit on all the data, where what the sample never showed must be possible."""
        if runner is None or self.heats is self.final:
            return None
        start = softened(self.problem.domains, runner.result.params, runner.start, 0.002)
        return self.final.enter(start)

    def fall_back(self) -> Runner | None:
        """Where the sample's fits fail on all the data, the starts themselves may not."""
        if self.heats is self.final:
            return None
        self.final.run([self.final.enter(runner.start) for runner in self.heats.runners[:FINALISTS]])
        return self.final.finish()

    def handicap(self, params: Arrays) -> float:
        if not self.starts:
            return 0.0
        return spike_handicap(self.fitter, self.starts.sample, self.starts.blocks, params)

    def tally(self) -> tuple[int, int, int]:
        """The starts, those that reached the best value, and those that collapsed."""
        if self.journal and (saved := self.journal.saved):
            return saved.starts, saved.reached, saved.dropped
        runners, finalists = self.heats.runners, [] if self.final is self.heats else self.final.runners
        dropped = min(
            sum(runner.result.outcome == "collapsed" for runner in [*runners, *finalists]),
            len(runners) - 1,
        )
        return len(runners), max(1, self.heats.reached), dropped

    def report(self, result: Result) -> Search:
        starts, reached, dropped = self.tally()
        warnings = [] if result.converged else [why_unconverged(result)]
        if dropped and not self.was_stuck:
            warnings.append(some_collapsed(dropped, starts))
        vacant = {} if result.outcome == "interrupted" else self.occupancy(result)
        warnings += vacant
        if self.was_emptied:
            warnings.append(WAS_EMPTIED)
        if result.converged:
            warnings += zero_warnings(self.problem, self.options.init, result)
        shapes = {name: np.shape(value) for name, value in result.params.items()}
        held = with_absent_answers(self.fitter, self.dataset, self.each_part, self.problem.fixed)
        n_params = count_free(self.problem.domains, shapes, held)
        found = result, n_params, tuple(warnings), starts, reached, dropped, tuple(vacant.values())
        return Search(*found, self.notes(result, n_params))

    def notes(self, result: Result, n_params: int) -> tuple[str, ...]:
        is_default = 0 < self.problem.many_rates <= n_params and result.converged and self.options.tol is None
        is_short = is_default and not near_maximum(result.history, self.problem.weight)
        return (ended_creeping(result, n_params),) if is_short else ()

    def occupancy(self, result: Result) -> dict[str, Arrays]:
        if not self.measured or self.measured[0] is not result.params:
            self.measured = result.params, self.measure(result)
        return self.measured[1]

    def measure(self, result: Result) -> dict[str, Arrays]:
        """A glance at some rows clears most fits. Only a doubt costs a pass over all of them."""
        layout, dataset = self.fitter.layout, self.dataset
        if not layout.state_latents:
            return {}
        measure = partial(measure_occupancy, result.params)
        if count_rows(dataset) > 3 * SAMPLE_ROWS:
            part = self.starts.sample if self.starts else glance(layout, dataset, SAMPLE_ROWS)
            if not occupancy_warnings(layout, part, [measure(self.fitter, part)], self.problem.fixed):
                return {}
        return occupancy_warnings(layout, dataset, list(self.each_part(measure)), self.problem.fixed)


def _traced(invariance: Invariance, result: Result) -> Result:
    """With the labels, signs and turns of the estimates all along the trace."""
    earlier = [invariance.moved_like(result.params, params) for params in result.trace[:-1]]
    return replace(result, trace=[*earlier, result.params]) if result.trace else result
