"""Options that several commands share, and the reading of their values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import click


def assignments(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """The values of a repeatable option of the form NAME=VALUE."""
    values: dict[str, str] = {}
    for each in given:
        name, _, value = each.partition("=")
        if not name.strip() or not value:
            raise click.BadParameter(f"{each!r} does not have the form {option.metavar}")
        if values.setdefault(name.strip(), value) != value:
            raise click.BadParameter(f"{name} is given twice")
    return values


def _sizes(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    values = assignments(context, option, given)
    try:
        return {name: _whole(value) for name, value in values.items()}
    except ValueError:
        raise click.BadParameter(f"a size is a whole number, as in K=3, not {' '.join(given)}") from None


def _whole(text: str) -> int:
    """Also 1e6."""
    return int(number) if (number := float(text)).is_integer() else int(text)


size_option = click.option(
    "--size", "sizes", metavar="K=3", multiple=True, callback=_sizes, help="A size of the spec. Repeatable."
)

# Their names are the fields of api.inputs.Inputs.
_READING = [
    click.option(
        "--column",
        "columns",
        metavar="x=a,b,c",
        multiple=True,
        callback=assignments,
        help="The columns of a variable; also x=item*, x=first:last and a formula, 'x=~ a*b'. Repeatable.",
    ),
    click.option(
        "--data",
        "extra",
        metavar="NAME=FILE",
        multiple=True,
        callback=assignments,
        help="A variable that is not a column of the table. Repeatable.",
    ),
    click.option("--weights", metavar="COL", help="The column that says how often each row counts."),
    click.option("--sequence", metavar="COL", help="The column that names each row's sequence."),
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, where a file leaves it in doubt."
    ),
    click.option(
        "--missing",
        metavar="CODE",
        multiple=True,
        callback=lambda context, option, codes: codes or None,
        help="A further code for a missing cell, such as -99. Repeatable.",
    ),
    click.option(
        "--drop-incomplete",
        is_flag=True,
        default=None,
        help="Leave out the rows with a missing cell that the model cannot have, as in a covariate.",
    ),
    click.option(
        "--separator", metavar="SEP", help="Of DATA, where it is in doubt: , ; | tab, space or none."
    ),
    click.option(
        "--header", type=int, metavar="ROW", help="The row of DATA that has the names; 0 if none has."
    ),
    click.option("--sheet", metavar="NAME", help="The sheet to read, if DATA is a workbook."),
]


_SEARCH = [
    click.option("--max-iter", type=int, metavar="N", help="The most iterations to run."),
    click.option("--tol", type=float, metavar="T", help="Stop below this change; 0 runs all of --max-iter."),
    click.option(
        "--stop",
        type=click.Choice(["loglik", "params", "q"]),
        default="loglik",
        help="What --tol bounds: the gain per observation (default), the change of parameters, or Q's gain.",
    ),
    click.option(
        "--plain",
        "accelerate",
        is_flag=True,
        callback=lambda context, option, plain: not plain,
        help="Textbook EM, with no acceleration.",
    ),
    click.option("--batch-size", type=int, metavar="B", help="Online EM: an M-step after every B rows."),
    click.option("--reml", is_flag=True, help="Maximise the restricted likelihood of a mixed model."),
    click.option("--restarts", type=int, metavar="R", help="How many starts to try."),
    click.option("--seed", type=int, metavar="S", help="The seed of the starts. The default is fixed."),
    click.option(
        "--backend",
        type=click.Choice(["auto", "numpy", "numba"]),
        default="auto",
        help="What runs the innermost loops. All give the same numbers, to rounding.",
    ),
]


_PLACEMENT = [
    click.option(
        "--stream/--no-stream",
        default=None,
        help="Read DATA part by part. Automatic for a folder, and for a file too large for memory.",
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Let the workers of this Dask scheduler read and hold DATA."
    ),
]


def _with_options(options: list[Any], command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(options):
        command = option(command)
    return command


reading_options = partial(_with_options, _READING)
search_options = partial(_with_options, _SEARCH)
placement_options = partial(_with_options, _PLACEMENT)
