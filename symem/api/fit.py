"""What users can ask of a fit."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from symem.api.outputs import check_output
from symem.api.saving import to_json
from symem.api.tables import covariance_frame, effect_frame, element_frame, parameter_frame
from symem.data.dataset import Dataset
from symem.data.inputs import READING, Inputs
from symem.data.wording import numbered_row
from symem.errors import SymemError
from symem.fitting.covariance import Covariance
from symem.fitting.failures import running_module
from symem.fitting.record import FitRecord, labels_along, with_floats
from symem.fitting.seeds import generator
from symem.inference.derived import Estimate, derived_values, estimate_of, function_of
from symem.keywords import checked_calls
from symem.prediction.folding import of_new_rows
from symem.prediction.posteriors import Moments, Posteriors, posteriors_of
from symem.runtime.layout import Array
from symem.storage.files import PathLike, write_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from symem.inference.bootstrap import Bootstrap
    from symem.inference.intervals import Interval
    from symem.prediction.forecast import Forecast
    from symem.simulation.result import Simulation

Rows = Literal["same", "new"] | None


@checked_calls
@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitRecord):
    """Methods that take `data` read it as the fit read its own, and use the fit's own if it is left out.

    Their `**reading` are the keywords of `Model.fit` from `columns` to `sheet`. Where each row has
    parameters of its own, `rows` says whether the data has the "same" rows as the fit, or "new" ones.
    """

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """Standard errors, shaped like `params`, with NaN where there is none. Computed on first use."""
        return self.as_declared(self._assessed.errors or {})

    @cached_property
    def derived(self) -> dict[str, Any]:
        """By name, the value of each `report` line."""
        return with_floats(derived_values(self))

    @cached_property
    def derived_stderr(self) -> dict[str, Any]:
        """Their delta-method errors."""
        return with_floats(self._assessed.derived_errors or {})

    def vcov(self) -> pd.DataFrame:
        """The covariance of the estimates, labelled as `table()` is, with NaN where there is no error."""
        return covariance_frame(self, self._covariance())

    def estimate(self, expression: str) -> Estimate:
        """A function of the parameters, in the language of specs: `.value`, `.stderr`, `.confint(level)`."""
        function = function_of(self, expression, partial(labels_along, self))
        return estimate_of(self, self._covariance(), function)

    @cached_property
    def _assessed(self) -> FitRecord:
        from symem.inference.uncertainty import with_errors

        return with_errors(self) if self.errors is None else replace(self)

    def _covariance(self) -> Covariance:
        if covariance := self._assessed.covariance:
            return covariance
        raise SymemError(
            "this saved fit has its standard errors but not their covariance: it is too large, or too old",
            "fit the model again with this fit as init, and ask that fit",
        )

    def confint(self, level: float = 0.95) -> dict[str, Interval]:
        """By parameter, `.low` and `.high` of Wald intervals that stay inside the domain."""
        from symem.inference.intervals import Interval, wald_interval

        variables, errors = self.model.layout.variables, self._assessed.errors or {}
        found = {n: wald_interval(variables[n].domain, v, errors[n], level) for n, v in self.arrays.items()}
        return found | {
            name: Interval(*(self.as_declared({name: end})[name] for end in found[name]))
            for name in self.model.layout.tables
        }

    def bootstrap(self, replicates: int = 200, seed: int | None = None) -> Bootstrap:
        """Estimates from simulated or else resampled data: `.draws`, `.stderr` and `.confint(level)`."""
        from symem.inference.bootstrap import bootstrap

        return bootstrap(self, replicates, seed)

    def update(self, data: Any, **reading: Any) -> Fit:
        """A new fit to the earlier rows and these, by online EM. Its groups and sequences are new ones."""
        from symem.fitting.updating import updated

        if data is None:
            raise SymemError("update needs new rows", "pass them, as in fit = fit.update(frame)")
        rows = posteriors_of(self, Inputs(data, **reading), optional=False).dataset
        with running_module():
            return updated(self, rows)

    def posterior(
        self, name: str, data: Any = None, *, filtered: bool = False, rows: Rows = None, **reading: Any
    ) -> Array | Moments:
        """Probabilities (*shape, K) of a finite latent; `.means` and `.variances` of any other.

        The index of a sum in `factor log(...)` has a sparse matrix with each term's share of the sum.
        With `filtered`, a step of a chain uses no later data.
        """
        _check_name(name, 'fit.posterior("z", data)')
        return self._posteriors(data, reading, rows=rows).of(name, filtered)

    def predict(
        self,
        data: Any = None,
        name: str | None = None,
        *,
        interval: float | None = None,
        rows: Rows = None,
        **reading: Any,
    ) -> Any:
        """The Viterbi path of a chain, the most probable labels of a finite latent, or else posterior means.

        `name` picks the variable. The default is the first that fits this list, and in a model with no
        latent the observed variable, which is predicted from the others. It may also name a `let`, or the
        index of a sum in `factor log(...)`, which is the default in a spec of factors alone.

        With a level as `interval`, a frame with the `mean` of an observed variable, by default the first, and
        `low` and `high`, the ends of its confidence interval. In a mixed model that is the population's
        mean: the effects that the fit found for its groups are left out.
        """
        if isinstance(data, str) and data in self.model.layout.variables and not os.path.exists(data):
            raise SymemError(f"{data} is a variable, not data", f"write fit.predict(name={data!r})")
        if name is not None:
            _check_name(name, 'fit.predict(data, "z")')
        posteriors = self._posteriors(data, reading, rows=rows)
        if interval is None:
            from symem.prediction.effects import predicted

            return predicted(self, posteriors, name)
        from symem.prediction.means import mean_intervals

        if of_new_rows(self, posteriors.params, posteriors.dataset) is not self:
            cause = "new rows get parameters of their own, for which the fit has no standard errors"
            raise SymemError(cause, "leave out interval, or fit the old rows and the new ones together")
        return mean_intervals(posteriors, self._covariance(), name, interval)

    def score(self, data: Any = None, *, rows: Rows = None, **reading: Any) -> float:
        """The log-likelihood of all the data. For the fit's own data this is `loglik`."""
        return self._posteriors(data, reading, optional=False, rows=rows).loglik

    def score_samples(self, data: Any = None, *, rows: Rows = None, **reading: Any) -> Array:
        """(units,): the log-likelihood of each row, group or sequence, whichever are independent."""
        return self._posteriors(data, reading, optional=False, rows=rows).smoothed["loglik"]

    def annotate(self, data: Any = None, *, rows: Rows = None, **reading: Any) -> pd.DataFrame:
        """The data's rows with posteriors, labels, log-likelihoods and filled-in cells."""
        from symem.prediction.annotation import annotate

        return annotate(self._posteriors(data, reading, rows=rows))

    def residuals(
        self,
        name: str | None = None,
        data: Any = None,
        *,
        seed: Any = None,
        rows: Rows = None,
        **reading: Any,
    ) -> Array:
        """Quantile residuals of an outcome, by default the first, which are standard normal under the model.

        A cell is judged given the earlier cells of its row, and the earlier rows of its group or sequence.
        `seed` places a discrete value within its step of the distribution function.
        """
        from symem.prediction.residuals import quantile_residuals

        self.require_likelihood("a quantile residual", "compare the data with draws of fit.simulate()")
        if name is not None:
            _check_name(name, 'fit.residuals("y")')
        return quantile_residuals(self._posteriors(data, reading, rows=rows), name, generator(seed))

    def impute(
        self, m: int = 20, seed: Any = None, data: Any = None, *, rows: Rows = None, **reading: Any
    ) -> list[pd.DataFrame]:
        """Copies of the data whose gaps are drawn from their posterior, each under its own parameters."""
        from symem.prediction.imputation import impute

        self.require_likelihood("imputation", "take the means of the latents from fit.posterior")
        past = self._posteriors(data, reading, rows=rows)
        fit = of_new_rows(self, past.params, past.dataset)
        return impute(fit, past, fit._covariance, m, generator(seed))

    def forecast(
        self,
        steps: int = 1,
        data: Any = None,
        *,
        future: Any = None,
        draws: int | None = None,
        seed: Any = None,
        **reading: Any,
    ) -> Forecast:
        """The distribution of the steps after the end of each sequence. `future` has their covariates.

        What cannot be computed exactly is estimated from `draws` simulated paths of each sequence.
        """
        from symem.prediction.forecasting import Outlook, forecast

        self.require_likelihood("a forecast", "take the last state from fit.posterior")
        outlook = Outlook(steps, future, draws, seed, wants_samples=draws is not None)
        return forecast(self, self._posteriors(data, reading), Inputs(data, **reading), outlook)

    def score_next(self, candidates: Any, data: Any = None, *, ahead: int = 1, **reading: Any) -> Array:
        """The log predictive density of each row of `candidates`, `ahead` steps after the end of the data.

        The shape is (candidates,), or (sequences, candidates) for data that is divided into sequences.
        """
        from symem.prediction.extension import score_next

        self.require_likelihood("a predictive density", "score the longer sequence, which gives a bound")
        rows = posteriors_of(self, Inputs(candidates), optional=False).dataset
        return score_next(self._posteriors(data, reading), rows, ahead)

    def simulate(
        self,
        n: int | None = None,
        seed: Any = None,
        data: Any = None,
        *,
        sizes: dict[str, int] | None = None,
        lengths: Any = None,
        **reading: Any,
    ) -> Simulation:
        """As `Model.simulate`, at the estimates. By default: the fitted rows, covariates and lengths."""
        from symem.simulation.request import Draws, simulate_with_warnings

        return simulate_with_warnings(self, Draws(None, n, sizes, lengths, seed), data, reading)

    def table(self, name: str | None = None) -> pd.DataFrame:
        """One parameter with labelled axes, or else every element of every parameter, one to a row.

        A continuous latent, such as a random effect, has its posterior `mean` and `variance` by its labels.
        """
        latent = self.model.layout.of_role("latent").get(name) if isinstance(name, str) else None
        if latent and not latent.domain.finite:
            return effect_frame(self, latent, *self.posterior(latent.name))
        return element_frame(self) if name is None else parameter_frame(self, name)

    def summary(self, format: str = "text") -> str:
        """What `symem fit` prints: as text, html, latex or markdown."""
        from symem.api.summary import summary

        return summary(self, format)

    def plot(
        self,
        kind: str | None = None,
        data: Any = None,
        *,
        figure: Figure | None = None,
        rows: Rows = None,
        **options: Any,
    ) -> Figure:
        """States, regression, pairs, density, latents, bounds, history or residuals.

        The default is the first that applies. `figure` is one of your own to draw on. The `options` are
        `show`, the names of some columns; `start` and `steps`, for states; `element`, as in "mu[0]", for
        bounds; and those for reading `data`.
        """
        from symem.pictures.plotting import plot

        reading = {name: options.pop(name) for name in options.keys() & READING}
        fit, dataset = self._to_draw(data, reading, rows)
        return plot(fit, kind, dataset, figure, options)

    def report(self, path: PathLike, data: Any = None, *, rows: Rows = None, **reading: Any) -> None:
        """Writes one HTML page with the estimates, the warnings, the pictures and the derivation."""
        from symem.api.report import report_html

        check_output(path, [data if isinstance(data, str | os.PathLike) else None])
        fit, dataset = self._to_draw(data, reading, rows)
        if fit is not self:
            cause = "a report shows the fit's estimates, and new rows have parameters of their own"
            raise SymemError(cause, "pass the fit's own rows, or draw the new ones with fit.plot")
        write_text(path, report_html(self, dataset))

    def _to_draw(self, data: Any, reading: dict[str, Any], rows: Rows) -> tuple[Fit, Dataset | None]:
        if data is None and not reading and not rows:
            return self, self.dataset or self.sample
        past = self._posteriors(data, reading, optional=False, rows=rows)
        return of_new_rows(self, past.params, past.dataset), past.dataset

    def to_json(self) -> str:
        return to_json(self)

    def save(self, path: PathLike) -> None:
        """Writes JSON with the spec, the estimates and the labels, but none of the rows."""
        write_text(path, self.to_json())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary("html")

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps the arrays, but not the file or frame that they came from."""
        dataset = self.dataset and replace(self.dataset, frame=None, place_in_input=numbered_row)
        state = {key: value for key, value in vars(self).items() if key != "_assessed"}
        errors = {key: getattr(self.as_assessed, key) for key in ("errors", "covariance", "derived_errors")}
        return state | errors | {"dataset": dataset, "sample": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            {"uninformed": {}, "factors": {}, "saved_sums": {}} | state
        )  # an older pickle has none

    def _posteriors(self, data: Any, reading: dict[str, Any], **options: Any) -> Posteriors:
        posteriors = posteriors_of(self, Inputs(data, **reading), **options)
        for note in posteriors.dataset.notes:
            warnings.warn(note, stacklevel=4)
        return posteriors


def _check_name(name: Any, usage: str) -> None:
    if not isinstance(name, str):
        raise SymemError(f"a variable's name is text, not {type(name).__name__}", f"write it as in {usage}")
