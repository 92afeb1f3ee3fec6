"""Results go to standard output or to a file, and messages to standard error."""

from __future__ import annotations

import click

from symem.api.files import check_output, write_text

INTERRUPTED = 130  # the shell's status for Ctrl-C

output_option = click.option(
    "-o",
    "--output",
    metavar="FILE",
    callback=lambda context, option, path: None if path == "-" else path,
    help="Write to this file, not to standard output.",
)


def reserve(output: str | None, *inputs: str | None) -> None:
    if output is not None:
        check_output(output, inputs)


def emit(text: str, output: str | None = None) -> None:
    text = text if text.endswith("\n") else text + "\n"
    if output is None:
        click.echo(text, nl=False)
    else:
        write_text(output, text)


def tell(message: str) -> None:
    click.echo(message, err=True)
