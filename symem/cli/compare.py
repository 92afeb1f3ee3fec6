"""symem compare"""

from __future__ import annotations

from typing import Any

import click

from symem.cli.options import reading_options
from symem.cli.output import emit, tell
from symem.cli.select import readable_again


@click.command()
@click.argument("fit0")
@click.argument("fit1")
@click.argument("data", required=False)
@click.option(
    "--bootstrap", type=int, metavar="B", help="Take p from B data sets drawn from the smaller model."
)
@click.option("--seed", type=int, metavar="S", help="The seed of the bootstrap. The default is fixed.")
@reading_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
def compare(fit0: str, fit1: str, data: str | None, as_json: bool, **keywords: Any) -> None:
    """Test a fit against a larger one by their likelihood ratio.

    FIT0 and FIT1 are files from `symem fit -o`. DATA is what both were fitted to. The bootstrap needs it,
    and with it the test also checks that the models are nested.
    """
    from symem.api.comparison import compare

    with readable_again(data) as source:
        found = compare(fit0, fit1, source, **keywords)
    emit(found.to_json() if as_json else found.summary())
    tell("warning", *found.warnings)
