"""symem fit"""

from __future__ import annotations

import os
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from symem.cli.options import placement_options, reading_options, search_options, size_option
from symem.cli.output import INTERRUPTED, Output, emit, reserve, tell
from symem.cli.summary import format_option
from symem.cli.values import parameter_values, values_option
from symem.errors import SymemError


@click.command()
@click.argument("spec")
@click.argument("data", required=False)
@size_option
@reading_options
@values_option("--init", "Starting values of some or all parameters, or a saved fit.")
@values_option("--fix", "Values to hold fixed. null leaves an element free.")
@search_options
@click.option("--trace", is_flag=True, help="Keep the parameters at each iteration, and print them.")
@click.option("--se", is_flag=True, help="Standard errors, from the observed information.")
@click.option("--robust", is_flag=True, help="Sandwich errors instead, which hold if the model is wrong.")
@click.option("--cluster", metavar="COL", help="Sandwich errors over the clusters that this column names.")
@click.option(
    "--bootstrap",
    type=int,
    metavar="B",
    help="Standard errors from B simulated or resampled data sets instead.",
)
@placement_options
@click.option(
    "--checkpoint", metavar="FILE", help="Record the fit as it runs, and go on from there if stopped."
)
@format_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
@click.option("-o", "--output", metavar="FIT", help="Save the fit, for `symem predict` or --init.")
@click.option(
    "--report", metavar="FILE.html", help="Write a page with the estimates, pictures and derivation."
)
def fit(
    spec: str,
    data: str | None,
    init: str | None,
    fix: str | None,
    bootstrap: int | None,
    form: str | None,
    as_json: bool,
    output: str | None,
    report: str | None,
    **keywords: Any,
) -> int:
    """Estimate a model's parameters from data.

    SPEC is a file or the name of a bundled model. DATA is a file, a folder, or - for standard input.
    If it is left out, a bundled model uses its example data.
    """
    from symem.api.model import load
    from symem.pictures.plotting import require_matplotlib

    if output == "-":
        output, as_json = None, True
    if form and as_json:
        raise SymemError("--format is for the table, which JSON replaces", "leave out one of the two")
    if report == "-":
        raise SymemError("the report cannot go to standard output", "give it a file of its own")
    reserve(
        Output(output, "the fit", [".json"]),
        Output(report, "the report", [".html"]),
        Output(keywords["checkpoint"], "the checkpoint", [".json"]),
        inputs=[spec, data, init, fix, *keywords["extra"].values()],
    )
    if report is not None:
        require_matplotlib()
    if bootstrap is not None:
        keywords |= _for_bootstrap(bootstrap, keywords)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell("note", str(message))
        result = load(spec).fit(
            data,
            init=parameter_values(init, "--init"),
            fixed=parameter_values(fix, "--fix"),
            progress=sys.stderr.isatty(),
            **keywords,
        )
    interrupted = result.stop_reason == "interrupted"
    if bootstrap is not None and not interrupted:
        from symem.inference.bootstrap import bootstrapped

        result = bootstrapped(result, bootstrap, keywords["seed"])
    if output is not None:
        result.save(_spare_name(output) if interrupted and os.path.isfile(output) else output)
    emit(result.to_json() if as_json else replace(result, warnings=[]).summary(form or "text"))
    tell("warning", *result.warnings)
    if report is not None and not interrupted:
        result.report(report)
    return INTERRUPTED if interrupted else 0


def _for_bootstrap(replicates: int, keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a fit that a bootstrap is to follow."""
    from symem.inference.bootstrap import check_replicates

    check_replicates(replicates)
    if keywords["stream"] or keywords["scheduler"]:
        raise SymemError("a bootstrap needs the data in memory", "use --se with --stream or --scheduler")
    return {"se": False, "stream": False}


def _spare_name(output: str) -> Path:
    spare = Path(output).with_suffix(".interrupted.json")
    tell("note", f"The unfinished fit goes to {spare}, so that it replaces no finished one.")
    return spare
