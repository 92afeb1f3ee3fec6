"""symem predict"""

from __future__ import annotations

from functools import partial
from typing import Any

import click

from symem.cli.options import placement_options, reading_options
from symem.cli.output import output_option, reserve, tell


@click.command()
@click.argument("saved", metavar="FIT")
@click.argument("data", required=False)
@click.option(
    "--rows",
    type=click.Choice(["same", "new"]),
    help="Whether these are the fit's rows, where each row has parameters of its own.",
)
@reading_options
@placement_options
@output_option
def predict(
    saved: str,
    data: str | None,
    rows: str | None,
    output: str | None,
    stream: bool | None,
    scheduler: str | None,
    **reading: Any,
) -> None:
    """Add a fit's posteriors and labels to the rows of a table.

    FIT is a file from `symem fit -o`. DATA is read with the options of that fit, unless others are given. The
    result is CSV, or what the ending of -o says: .tsv, .json, .jsonl or .parquet.

    A chain gets its Viterbi path, and both its smoothed and its filtered posteriors. For the steps after the
    end of the data, see `symem forecast`.
    """
    from symem.api.loading import load_fit
    from symem.cli.tables import emit_parts, table_output
    from symem.data.inputs import Inputs
    from symem.prediction.parts import annotated_parts
    from symem.scaling.placement import Placement

    reserve(table_output(output), inputs=[saved, data, *reading["extra"].values()])
    fit, inputs = load_fit(saved), Inputs(data, **reading)
    inputs = inputs.with_example(fit.model.example) if inputs.empty else inputs
    parts = annotated_parts(fit, inputs, Placement(stream, scheduler), partial(tell, "note"), rows)
    emit_parts(parts, output)
