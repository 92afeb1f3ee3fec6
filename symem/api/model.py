"""A model as users load, fit and simulate it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from symem.compiled import CompiledModel
from symem.errors import SymemError
from symem.keywords import checked_call, checked_calls
from symem.language.limits import MAX_CHARACTERS
from symem.storage.bundled import bundled_specs, similar_specs
from symem.storage.files import DATA_ENDINGS, PathLike, as_path, read_text

if TYPE_CHECKING:
    from symem.api.fit import Fit
    from symem.simulation.result import Simulation

MOST_SPEC_BYTES = 4 * MAX_CHARACTERS


@checked_call
def load(spec: PathLike) -> Model:
    """The model in a spec file, or a bundled model by its name. A faulty spec raises SpecError."""
    return read_model(spec).checked()


@checked_call
def parse(text: str, name: str = "<spec>") -> Model:
    """The model that a text describes. `name` is what messages call it."""
    if not isinstance(text, str):
        raise SymemError(f"a spec is text, not {type(text).__name__}", "for a file, call symem.load(path)")
    if text in bundled_specs() or (text.endswith(".em") and "\n" not in text):
        raise SymemError(f"{text} names a spec, and is not its text", f"call symem.load({text!r})")
    return Model(text, str(name)).checked()


def read_model(spec: PathLike) -> Model:
    """As `load`, but nothing is derived until it is needed."""
    path, given, bundled = as_path(spec), os.fspath(spec), bundled_specs()
    if path.suffix.lower() in DATA_ENDINGS:
        raise SymemError(
            f"{spec} is not a spec: its name ends in {path.suffix}",
            "the spec comes first, as in `symem fit gmm data.csv`, and is a .em file or a bundled name",
        )
    if os.path.exists(path) and not (path.is_dir() and given in bundled):
        return Model(read_text(path, MOST_SPEC_BYTES), given)
    if given in bundled:
        return Model(read_text(bundled[given]), f"{spec}.em")
    if "\n" in given:
        raise SymemError("this is the text of a spec, not its path", "call symem.parse(text)")
    near = [f"{spec}.em"] if os.path.isfile(f"{path}.em") else similar_specs(path.stem)
    raise SymemError(
        f"{spec} is neither a file nor the name of a bundled model",
        f"did you mean {' or '.join(near)}? " * bool(near) + "`symem models` lists the bundled ones",
    )


@checked_calls
class Model(CompiledModel):
    """Made by `symem.load` or `symem.parse`. One model serves any number of fits, of any sizes."""

    def __repr__(self) -> str:
        return f"<symem.Model {self.name}>\n{self.text}".rstrip()

    def fit(
        self,
        data: Any = None,
        *,
        sizes: Mapping[str, int] | None = None,
        columns: Mapping[str, str | Sequence[Any]] | None = None,
        extra: Mapping[str, Any] | None = None,
        weights: Any = None,
        sequence: Any = None,
        lengths: Any = None,
        decimal: str | None = None,
        missing: Any = None,
        drop_incomplete: bool | None = None,
        separator: str | None = None,
        header: int | None = None,
        sheet: str | None = None,
        init: Mapping[str, Any] | Fit | None = None,
        fixed: Mapping[str, Any] | Fit | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        stop: str = "loglik",
        accelerate: bool = True,
        restarts: int | None = None,
        seed: int | None = None,
        backend: str = "auto",
        batch_size: int | None = None,
        reml: bool = False,
        se: bool = False,
        robust: bool = False,
        cluster: Any = None,
        progress: bool = False,
        trace: bool = False,
        callback: Callable[[int, dict[str, Any], float], object] | None = None,
        stream: bool | None = None,
        scheduler: Any = None,
        checkpoint: PathLike | None = None,
    ) -> Fit:
        """Estimates the parameters by EM.

        data: a mapping of arrays, a data frame, a path or one array. Left out, a bundled model's example.
        sizes: those that the data does not fix, as in {"K": 3}.
        columns: by variable, a list of column names or a pattern ("a,b,c", "item*", "first:last").
        extra: by variable, an array or a path that is no part of the table.
        weights, sequence: a column's name, or an array with an entry for each row.
        lengths: of the sequences, if they lie end to end.
        decimal: "." or ",", for a file whose numbers could be read either way.
        missing: a further code for a missing cell, or a list of them, as in [-99, "refused"].
        drop_incomplete: leave out the rows with a missing cell that the model cannot have, as in a covariate.
        separator: of a text file, where it is in doubt: a character, "tab", "space" or "none".
        header: the row of a text file or a sheet that has the names, counting from 1, or 0 if none has.
        sheet: the name of the sheet to read from a workbook.
        init, fixed: values of all or some parameters, or an earlier fit. In `fixed`, NaN is a free element.
        stop: what `tol` bounds: "loglik", "params" or "q". With tol=0, exactly `max_iter` iterations run.
        accelerate: False gives textbook EM.
        batch_size: for online EM, about how many rows each M-step follows.
        stream: whether to read a file part by part. By default, a folder or a file too large for memory is.
        scheduler: a Dask client or a scheduler's address. Dask's own data goes to the current client anyway.
        checkpoint: a file that records the fit as it runs, and from which the same call goes on.
        reml: maximise the restricted likelihood, in which the fixed effects are integrated out.
        se: compute `stderr` now, so that the summary and the warnings cover it.
        robust: sandwich errors over the model's independent rows, groups or sequences. Implies `se`.
        cluster: the same over clusters of those: a column's name, or an array with an entry for each row.
        trace: keep the parameters at each entry of `history`, as `trace`.
        callback: called as callback(iteration, params, objective) on each entry of the trace, and implies it.
        """
        from symem.api.estimation import Given, estimate
        from symem.data.inputs import Inputs
        from symem.fitting.callbacks import Callback
        from symem.fitting.options import Options
        from symem.scaling.placement import Placement

        inputs = Inputs(
            data, columns, extra, weights, sequence, lengths, decimal, missing, separator, header, sheet
        )
        inputs = replace(inputs, drop_incomplete=drop_incomplete)
        options = Options(
            {}, {}, max_iter, tol, stop, accelerate, restarts, seed, progress, batch_size=batch_size
        )
        if trace or callback is not None:
            options = replace(options, trace=True, callback=None if callback is None else Callback(callback))
        given, placement = Given(sizes, init, fixed), Placement(stream, scheduler)
        return estimate(
            self,
            inputs,
            given,
            options,
            placement,
            backend=backend,
            reml=reml,
            se=se,
            robust=robust,
            cluster=cluster,
            checkpoint=checkpoint,
        )

    def simulate(
        self,
        params: Mapping[str, Any] | Fit | None = None,
        *,
        n: int | None = None,
        sizes: Mapping[str, int] | None = None,
        data: Any = None,
        lengths: Any = None,
        seed: Any = None,
        **reading: Any,
    ) -> Simulation:
        """Random values of the data and the latents, by name.

        n: the number of rows, whatever the spec calls it. `sizes` has any others that nothing else fixes.
        data: the covariates, read as by `fit`. If `n` differs from their number, they are resampled.
        lengths: of the sequences to draw.
        seed: a whole number or a NumPy generator. The default is 0.
        """
        from symem.simulation.request import Draws, simulate_with_warnings

        return simulate_with_warnings(self, Draws(params, n, sizes, lengths, seed), data, reading)
