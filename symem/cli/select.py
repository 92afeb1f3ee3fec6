"""symem select"""

from __future__ import annotations

import os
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
from symem.cli.output import Output, emit, reserve, tell

PICTURES = {".png": "png", ".svg": "svg", ".pdf": "pdf"}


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
def readable_again(data: str | None) -> Iterator[str | None]:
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
    has. A word such as mclust stands for all the bundled models whose names begin with it.
    If DATA is left out, all use the example data of the first.
    """
    from symem.api.selection import select
    from symem.pictures.plotting import require_matplotlib
    from symem.storage.files import replacing

    specs, data = (names[:-1], names[-1]) if len(names) > 1 and _is_data(names[-1]) else (names, None)
    reserve(Output(plot, "a picture", PICTURES), inputs=[*names, *keywords["extra"].values()])
    if plot:
        require_matplotlib()
    with readable_again(data) as source:
        selection = select(specs, source, progress=sys.stderr.isatty(), **keywords)
    emit(selection.to_json() if as_json else selection.summary())
    tell("warning", *selection.warnings)
    if plot:
        with replacing(plot) as file:
            selection.plot().savefig(file, format=PICTURES.get(Path(plot).suffix.lower(), "png"), dpi=150)


def _is_data(name: str) -> bool:
    """A word that names no file is taken for a model, so that a misspelt one is reported as such."""
    from symem.storage.bundled import bundled_specs

    if name.endswith(".em") or name in bundled_specs():
        return False
    return not name.isidentifier() or os.path.exists(name)
