"""symem forecast"""

from __future__ import annotations

from typing import Any

import click

from symem.cli.options import reading_options
from symem.cli.output import output_option, reserve, tell


@click.command()
@click.argument("saved", metavar="FIT")
@click.argument("data", required=False)
@click.option("--steps", type=int, default=1, metavar="N", help="How many steps ahead. The default is 1.")
@click.option("--future", metavar="FILE", help="The covariates of the coming steps.")
@click.option(
    "--quantile",
    "quantiles",
    type=click.FloatRange(0, 1),
    multiple=True,
    metavar="P",
    help="Add this quantile of the simulated paths. Repeatable.",
)
@click.option("--draws", type=int, metavar="N", help="How many paths to simulate for each sequence.")
@click.option("--seed", type=int, metavar="S", help="The same seed gives the same paths. The default is 0.")
@reading_options
@output_option
def forecast(
    saved: str,
    data: str | None,
    steps: int,
    future: str | None,
    quantiles: tuple[float, ...],
    draws: int | None,
    seed: int | None,
    output: str | None,
    **reading: Any,
) -> None:
    """Give the distribution of the steps after each sequence of a table.

    FIT is a file from `symem fit -o`, of a chain. DATA is the past, read as by `predict`. What cannot be
    computed exactly is simulated. The result is CSV, or what the ending of -o says.
    """
    from symem.api.loading import load_fit
    from symem.cli.tables import emit_frames, table_output
    from symem.data.inputs import Inputs
    from symem.prediction import forecasting
    from symem.prediction.posteriors import posteriors_of

    reserve(table_output(output), inputs=[saved, data, future, *reading["extra"].values()])
    outlook = forecasting.Outlook(steps, future, draws, seed, wants_samples=bool(quantiles or draws))
    fit, inputs = load_fit(saved), Inputs(data, **reading)
    inputs = inputs.with_example(fit.model.example) if inputs.empty else inputs
    past = posteriors_of(fit, inputs)
    tell("note", *past.dataset.notes)
    ahead = forecasting.forecast(fit, past, inputs, outlook)
    if ahead.draws:
        tell(
            "note",
            f"{ahead.draws:,} paths were simulated for each sequence. "
            "An estimate from them has its standard error in a column that ends in _mcse.",
        )
    emit_frames([ahead.table(quantiles)], output)
