"""symem summary"""

from __future__ import annotations

from pathlib import Path

import click

from symem.cli.output import Output, emit, output_option, reserve

FORMATS = {".txt": "text", ".tex": "latex", ".md": "markdown", ".html": "html"}
format_option = click.option(
    "--format", "form", type=click.Choice(list(FORMATS.values())), help="Of the table of estimates."
)


@click.command()
@click.argument("fit")
@format_option
@output_option
def summary(fit: str, form: str | None, output: str | None) -> None:
    """Print the estimates of a saved fit.

    Without --format, the ending of -o decides. LaTeX and Markdown are fragments to paste.
    """
    from symem.api.loading import load_fit

    reserve(Output(output, "a summary", FORMATS), inputs=[fit])
    emit(load_fit(fit).summary(form or FORMATS.get(Path(output or "").suffix.lower(), "text")), output)
