"""Results go to standard output or to a file, and messages to standard error."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import click

from symem.api.outputs import check_output
from symem.errors import SymemError
from symem.storage.files import DATA_ENDINGS, write_text

INTERRUPTED = 130  # the shell's status for Ctrl-C
# Each promises a format, so no other content is written under it.
KNOWN_ENDINGS = (
    *DATA_ENDINGS, ".docx", ".html", ".md", ".pdf", ".py", ".tex",
    ".eps", ".gif", ".jpeg", ".jpg", ".png", ".svg", ".tif", ".tiff",
)  # fmt: skip

output_option = click.option(
    "-o",
    "--output",
    metavar="FILE",
    callback=lambda context, option, path: None if path == "-" else path,
    help="Write to this file, not to standard output.",
)


class Output(NamedTuple):
    path: str | None
    content: str  # as messages call it
    endings: Iterable[str]  # that suit it


def reserve(*outputs: Output, inputs: Iterable[str | None]) -> None:
    """Refuses, before any work, whatever would keep an output from being written or would lose a file."""
    inputs, taken = list(inputs), dict[str, str]()
    for path, content, endings in outputs:
        if path is None:
            continue
        check_output(path, inputs)
        if (other := taken.setdefault(os.path.realpath(path), content)) != content:
            raise SymemError(f"{other} and {content} would both go to {path}", "give each a file of its own")
        if (ending := Path(path).suffix.lower()) in KNOWN_ENDINGS and ending not in endings:
            raise SymemError(f"cannot write {content} as {ending}", f"end its name in {' or '.join(endings)}")


def emit(text: str, output: str | None = None) -> None:
    text = text if text.endswith("\n") else text + "\n"
    if output is None:
        click.echo(text, nl=False)
    else:
        write_text(output, text)


def tell(kind: str, *sentences: str) -> None:
    """`kind` is "note" or "warning"."""
    from symem.data.wording import printable

    for sentence in sentences:
        click.echo(f"{kind}: {printable(sentence)}", err=True)
