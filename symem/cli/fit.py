"""symem fit"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import click

from symem.cli.options import (
    parameter_values,
    placement_options,
    reading_options,
    search_options,
    size_option,
)
from symem.cli.output import INTERRUPTED, emit, reserve, tell
from symem.errors import SymemError


@click.command()
@click.argument("spec")
@click.argument("data", required=False)
@size_option
@reading_options
@click.option(
    "--init", metavar="JSON|FILE", help="Starting values of some or all parameters, or a saved fit."
)
@click.option("--fix", metavar="JSON|FILE", help="Values to hold fixed. null leaves an element free.")
@search_options
@click.option("--plain", is_flag=True, help="Textbook EM, with no acceleration.")
@click.option("--se", is_flag=True, help="Standard errors, from the observed information.")
@click.option(
    "--bootstrap", type=int, metavar="B", help="Standard errors from B simulated data sets instead."
)
@placement_options
@click.option(
    "--checkpoint", metavar="FILE", help="Record the fit as it runs, and go on from there if stopped."
)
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
    plain: bool,
    bootstrap: int | None,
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
    from symem.api.uncertainty import bootstrapped, check_replicates

    if output == "-":
        output, as_json = None, True
    reserve(output, spec, data, init, fix, *keywords["extra"].values())
    if report is not None:
        _reserve_report(report, output, spec, data, init, fix, *keywords["extra"].values())
    if bootstrap is not None:
        check_replicates(bootstrap)
        if keywords["stream"] or keywords["scheduler"]:
            raise SymemError("a bootstrap needs the data in memory", "use --se with --stream or --scheduler")
        keywords |= {"se": False, "stream": False}
    if keywords["checkpoint"] and Path(keywords["checkpoint"]).resolve() in [
        Path(each).resolve() for each in (output, report) if each
    ]:
        raise SymemError("the checkpoint and an output have the same name", "give --checkpoint another name")
    result = load(spec).fit(
        data,
        init=parameter_values(init, "--init"),
        fixed=parameter_values(fix, "--fix"),
        accelerate=not plain,
        progress=sys.stderr.isatty(),
        **keywords,
    )
    interrupted = result.stop_reason == "interrupted"
    if bootstrap is not None and not interrupted:
        result = bootstrapped(result, bootstrap, keywords["seed"])
    if output is not None:
        if interrupted and os.path.isfile(output):
            output = str(Path(output).with_suffix(".interrupted.json"))
            tell(f"The unfinished fit goes to {output}, so that it replaces no finished one.")
        result.save(output)
    emit(result.to_json() if as_json else result.summary())
    if as_json or not sys.stdout.isatty():  # otherwise the summary has just shown them
        for warning in result.warnings:
            tell(f"warning: {warning}")
    if report is not None and not interrupted:
        result.report(report)
    return INTERRUPTED if interrupted else 0


def _reserve_report(report: str, output: str | None, *inputs: str | None) -> None:
    from symem.api.plotting import require_matplotlib

    if report == "-" or (output is not None and os.path.realpath(output) == os.path.realpath(report)):
        raise SymemError(f"the report cannot go to {report}, where the fit goes", "give it a file of its own")
    reserve(report, *inputs)
    require_matplotlib()
