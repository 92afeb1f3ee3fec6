"""symem generate"""

from __future__ import annotations

import click

from symem.cli.output import Output, emit, output_option, reserve


@click.command()
@click.argument("spec")
@click.option("--textbook", is_flag=True, help="Write the printed derivation as short, plain NumPy.")
@output_option
def generate(spec: str, textbook: bool, output: str | None) -> None:
    """Write a model's fitter as a Python module.

    SPEC is a file or the name of a bundled model. The module needs only NumPy and SciPy.
    """
    from symem.api.model import load

    reserve(Output(output, "a module", [".py"]), inputs=[spec])
    emit(load(spec).source(textbook=textbook), output)
