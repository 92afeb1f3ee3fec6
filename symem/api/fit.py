"""The result of a fit, and what can be asked of it."""

from __future__ import annotations

import math
import os
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from symem.api.bundled import bundled_specs
from symem.api.failures import running_module
from symem.api.files import PathLike, as_path, check_output, parse_json, read_text, write_text
from symem.api.inputs import READING, Inputs
from symem.api.keywords import checked_call, checked_calls
from symem.api.model import Model
from symem.api.posteriors import Moments, Posteriors
from symem.api.saving import fit_fields, to_json
from symem.api.schema import Schema
from symem.data.dataset import Dataset
from symem.data.wording import numbered_row
from symem.errors import DataError, SymemError
from symem.fitting.structure import check_arguments
from symem.runtime.layout import Array, Arrays

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from symem.api.forecast import Forecast
    from symem.inference.bootstrap import Bootstrap
    from symem.inference.intervals import Interval
    from symem.simulation.result import Simulation


@checked_call
def load_fit(path: PathLike) -> Fit:
    """A fit from a file that `Fit.save` or `symem fit` wrote. The file holds no code."""
    remedy = "give a file that `symem fit -o` or Fit.save wrote; if this was one, it is damaged"
    if not os.path.exists(as_path(path)) and path in bundled_specs():
        raise SymemError(f"{path} is a model, not a fit", f"save one with `symem fit {path} -o FIT.json`")
    return Fit(**fit_fields(parse_json(read_text(path), str(path), remedy), str(path)))


@checked_calls
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Methods that take `data` read it as the fit read its own, and use the fit's own if it is left out.

    Their `**reading` are the keywords of `Model.fit` from `columns` to `sheet`.
    """

    model: Model
    arrays: Arrays  # the parameters as a generated module takes them
    loglik: float  # at the estimates, without the prior
    history: list[float]  # the objective at the start and after each iteration
    n_passes: int  # E-steps
    stop_reason: str  # converged, cap, fell or interrupted
    n_params: int  # free parameters
    n_rows: int
    weight: float  # of all the rows
    starts: int
    starts_at_best: int
    warnings: list[str]
    notes: list[str]
    fixed: Arrays  # what the user held fixed, NaN where free
    schema: Schema
    unseen: float | None = None  # the estimated number of draws that truncation hid
    errors: Arrays | None = None  # the standard errors, if the fit was asked for them
    dataset: Dataset | None = None  # a saved or streamed fit has none
    sample: Dataset | None = None  # of the rows of a streamed fit, for pictures
    uninformed: Arrays = field(
        default_factory=dict
    )  # by parameter that has any, True where no row bears on it

    @cached_property
    def params(self) -> dict[str, Any]:
        """By name, an array in the declared shape, or a float."""
        return _with_floats(self.arrays)

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """Standard errors, shaped like `params`, with NaN where there is none. Computed on first use."""
        from symem.api.uncertainty import standard_errors

        return _with_floats(standard_errors(self) if self.errors is None else self.errors)

    @property
    def known_stderr(self) -> dict[str, Any] | None:
        """`stderr` if it has been computed, as tables and saved fits show it."""
        return vars(self).get("stderr") if self.errors is None else self.stderr

    def confint(self, level: float = 0.95) -> dict[str, Interval]:
        """By parameter, `.low` and `.high` of Wald intervals that stay inside the domain."""
        from symem.inference.intervals import wald_interval

        variables = self.model.layout.variables
        return {
            name: wald_interval(variables[name].domain, values, self.stderr[name], level)
            for name, values in self.arrays.items()
        }

    def bootstrap(self, replicates: int = 200, seed: int | None = None) -> Bootstrap:
        """Estimates from data that is simulated from this fit: `.draws`, `.stderr` and `.confint(level)`."""
        from symem.api.bootstrap import bootstrap

        return bootstrap(self, replicates, seed)

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    @property
    def converged(self) -> bool:
        return self.stop_reason == "converged"

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        return self.n_params * math.log(self.weight) - 2 * self.loglik

    @property
    def sizes(self) -> dict[str, int]:
        return self.schema.sizes

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """By category variable, the labels in the order of their codes."""
        return self.schema.labels

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        return self.schema.columns

    def posterior(
        self, name: str, data: Any = None, *, filtered: bool = False, **reading: Any
    ) -> Array | Moments:
        """Probabilities (*shape, K) of a finite latent; `.means` and `.variances` of any other.

        With `filtered`, a step of a chain uses no later data.
        """
        _check_name(name, 'fit.posterior("z", data)')
        return self._posteriors(data, reading).of(name, filtered)

    def predict(self, data: Any = None, name: str | None = None, **reading: Any) -> Array:
        """The Viterbi path of a chain, the most probable labels of a finite latent, or else posterior means.

        `name` picks the variable. The default is the first that fits this list, and in a model with no
        latent the observed variable, which is predicted from the others.
        """
        if isinstance(data, str) and data in self.model.layout.variables and not os.path.exists(data):
            raise SymemError(f"{data} is a variable, not data", f"write fit.predict(name={data!r})")
        if name is not None:
            _check_name(name, 'fit.predict(data, "z")')
        return self._posteriors(data, reading).best(name)

    def score(self, data: Any = None, **reading: Any) -> float:
        """The log-likelihood of all the data. For the fit's own data this is `loglik`."""
        return self._posteriors(data, reading, optional=False).loglik

    def score_samples(self, data: Any = None, **reading: Any) -> Array:
        """(units,): the log-likelihood of each row, group or sequence, whichever are independent."""
        return self._posteriors(data, reading, optional=False).smoothed["loglik"]

    def annotate(self, data: Any = None, **reading: Any) -> pd.DataFrame:
        """The data's rows with posteriors, labels, log-likelihoods and filled-in cells."""
        from symem.api.annotation import annotate

        return annotate(self._posteriors(data, reading))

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
        from symem.api.forecasting import Outlook, forecast

        outlook = Outlook(steps, future, draws, seed, wants_samples=draws is not None)
        return forecast(self, self._posteriors(data, reading), Inputs(data, **reading), outlook)

    def score_next(self, candidates: Any, data: Any = None, *, ahead: int = 1, **reading: Any) -> Array:
        """The log predictive density of each row of `candidates`, `ahead` steps after the end of the data.

        The shape is (candidates,), or (sequences, candidates) for data that is divided into sequences.
        """
        from symem.api.extension import score_next

        rows = self.posteriors(Inputs(candidates), optional=False).dataset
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
        from symem.api.simulation import Draws, simulate_with_warnings

        return simulate_with_warnings(self, Draws(None, n, sizes, lengths, seed), data, reading)

    def table(self, name: str | None = None) -> pd.DataFrame:
        """One parameter with labelled axes, or else every element of every parameter, one to a row."""
        from symem.api.tables import element_frame, parameter_frame

        return element_frame(self) if name is None else parameter_frame(self, name)

    def summary(self) -> str:
        from symem.api.summary import summary_text

        return summary_text(self)

    def plot(
        self, kind: str | None = None, data: Any = None, *, figure: Figure | None = None, **options: Any
    ) -> Figure:
        """States, regression, pairs, density, latents, bounds or history: by default the first that applies.

        `figure` is one of your own to draw on. The `options` are `show`, the names of some columns; `start`
        and `steps`, for states; `element`, as in "mu[0]", for bounds; and those for reading `data`.
        """
        from symem.api.plotting import plot

        reading = {name: options.pop(name) for name in options.keys() & READING}
        return plot(self, kind, self._rows_to_draw(data, reading), figure, options)

    def report(self, path: PathLike, data: Any = None, **reading: Any) -> None:
        """Writes one HTML page with the estimates, the warnings, the pictures and the derivation."""
        from symem.api.report import report_html

        check_output(path, [data if isinstance(data, str | os.PathLike) else None])
        write_text(path, report_html(self, self._rows_to_draw(data, reading)))

    def _rows_to_draw(self, data: Any, reading: dict[str, Any]) -> Dataset | None:
        if data is None and not reading:
            return self.dataset or self.sample
        return self._posteriors(data, reading, optional=False).dataset

    def to_json(self) -> str:
        return to_json(self)

    def save(self, path: PathLike) -> None:
        """Writes JSON with the spec, the estimates and the labels, but none of the rows."""
        write_text(path, self.to_json())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from symem.api.summary import summary_html

        return summary_html(self)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps the arrays, but not the file or frame that they came from."""
        dataset = self.dataset and replace(self.dataset, frame=None, place_in_input=numbered_row)
        return vars(self) | {"dataset": dataset, "sample": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"uninformed": {}} | state)  # an older pickle has none

    def posteriors(self, inputs: Inputs, optional: bool = True) -> Posteriors:
        """Everything about one data set. Its `dataset.notes` say what was assumed in reading it."""
        if not inputs.empty:
            dataset = self.schema.bind(self.model.layout, self.arrays, inputs, optional)
        elif any(value is not None for value in vars(inputs).values()):
            raise SymemError("options for reading data are given, but no data", "pass the data too")
        else:
            dataset = replace(self.own_data("pass the data, as in data=frame"), notes=())
        with running_module():
            check_arguments(self.model.module, dataset)
        return Posteriors(self.model, self.arrays, dataset)

    def own_data(self, remedy: str) -> Dataset:
        if self.dataset is None:
            raise DataError("a saved or streamed fit does not hold its data", remedy)
        return self.dataset

    def _posteriors(self, data: Any, reading: dict[str, Any], optional: bool = True) -> Posteriors:
        posteriors = self.posteriors(Inputs(data, **reading), optional)
        for note in posteriors.dataset.notes:
            warnings.warn(note, stacklevel=4)
        return posteriors


def _check_name(name: Any, usage: str) -> None:
    if not isinstance(name, str):
        raise SymemError(f"a variable's name is text, not {type(name).__name__}", f"write it as in {usage}")


def _with_floats(arrays: Arrays) -> dict[str, Any]:
    return {name: value if np.ndim(value) else float(value) for name, value in arrays.items()}
