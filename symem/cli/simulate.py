"""symem simulate"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from symem.cli.options import reading_options, size_option
from symem.cli.output import output_option, reserve, tell
from symem.cli.values import parameter_values, values_option
from symem.errors import SymemError

if TYPE_CHECKING:
    from symem.api.fit import Fit
    from symem.compiled import CompiledModel


@click.command()
@click.argument("source", metavar="SPEC|FIT")
@click.argument("data", required=False)
@values_option("--params", "The parameters. With a FIT, they replace its estimates.")
@size_option
@click.option("--sequences", type=click.IntRange(1, 10**9), metavar="N", help="How many sequences to draw.")
@click.option("--seed", type=int, metavar="S", help="The same seed gives the same data. The default is 0.")
@reading_options
@output_option
def simulate(
    source: str,
    data: str | None,
    params: str | None,
    sizes: dict[str, int],
    sequences: int | None,
    seed: int | None,
    output: str | None,
    **reading: Any,
) -> None:
    """Draw random data and latents from a spec or a fit.

    --size gives the number of rows, or the length of each sequence. DATA has the covariates, if the spec has
    any. The result is CSV, or what the ending of -o says: .tsv, .json, .jsonl or .parquet.
    """
    import numpy as np

    from symem.cli.tables import emit_frames, table_output
    from symem.data.inputs import Inputs
    from symem.simulation import request

    reserve(table_output(output), inputs=[source, data, params, *reading["extra"].values()])
    (model, fit), lengths = _open(source), None
    if sequences:
        if (rows := str(model.layout.rows)) not in sizes:
            raise SymemError("--sequences needs the length of a sequence", f"give --size {rows}=100")
        lengths = np.full(sequences, sizes.pop(rows))
    draws = request.Draws(parameter_values(params, "--params"), None, sizes, lengths, seed)
    drawn = request.simulate(fit or model, draws, Inputs(data, **reading))
    tell("note", *drawn.notes)
    for name in drawn.left_out:
        tell("note", f"{name} has no place in the table. To fit it, give --data {name}=FILE.")
    if drawn.lengths is not None:
        tell("note", f"To fit these sequences, give --sequence {drawn.sequence_column}.")
    emit_frames([drawn.table()], output)


def _open(source: str) -> tuple[CompiledModel, Fit | None]:
    """A spec never starts with a brace, and a saved fit always does."""
    from symem.api.loading import load_fit
    from symem.api.model import load
    from symem.storage.bundled import bundled_specs
    from symem.storage.files import as_path, read_text

    if (
        source not in bundled_specs()
        and as_path(source).is_file()
        and read_text(source).lstrip().startswith("{")
    ):
        fit = load_fit(source)
        return fit.model, fit
    return load(source), None
