"""symem select"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from symem.cli.options import assignments, reading_options, search_options
from symem.cli.output import emit, reserve, tell


def _ranges(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    def values(text: str) -> range:
        first, dots, last = text.partition("..")
        return range(int(first), int(last if dots else first) + 1)

    try:
        parts = {
            name: list(map(values, text.split(",")))
            for name, text in assignments(context, option, given).items()
        }
    except ValueError:
        raise click.BadParameter(f"write it as in K=1..6 or K=2,4,8, not {' '.join(given)}") from None
    return {name: chain(*ranges) for name, ranges in parts.items()}


@contextmanager
def _readable_again(data: str | None) -> Iterator[str | None]:
    """Each candidate reads the data, and standard input can be read only once."""
    if data != "-":
        yield data
        return
    with TemporaryDirectory() as folder:
        with (path := Path(folder, "input")).open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        yield str(path)


@click.command()
@click.argument("names", metavar="SPEC... [DATA]", nargs=-1, required=True)
@click.option(
    "--size",
    "sizes",
    metavar="K=1..6",
    multiple=True,
    callback=_ranges,
    help="Sizes to try; also K=2,4,8. Repeatable.",
)
@reading_options
@search_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
@click.option("--plot", metavar="FILE", help="Draw the criteria, as .png, .svg or .pdf.")
def select(names: tuple[str, ...], as_json: bool, plot: str | None, **keywords: Any) -> None:
    """Compare specs and sizes by AIC, BIC and ICL.

    Each SPEC is a file or the name of a bundled model, and is fitted at each combination of the sizes that it
    has. If DATA is left out, all use the example data of the first.
    """
    from symem.api.bundled import bundled_specs
    from symem.api.files import replacing
    from symem.api.plotting import picture_format
    from symem.api.selection import select

    has_data = len(names) > 1 and not (names[-1].endswith(".em") or names[-1] in bundled_specs())
    specs, data = (names[:-1], names[-1]) if has_data else (names, None)
    reserve(plot, *names, *keywords["extra"].values())
    format = plot and picture_format(plot)
    with _readable_again(data) as source:
        selection = select(specs, source, progress=sys.stderr.isatty(), **keywords)
    emit(selection.to_json() if as_json else selection.summary())
    if as_json or not sys.stdout.isatty():  # otherwise the summary has just shown them
        for warning in selection.warnings:
            tell(f"warning: {warning}")
    if plot:
        with replacing(plot) as file:
            selection.plot().savefig(file, format=format, dpi=150)
