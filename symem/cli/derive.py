"""symem derive"""

from __future__ import annotations

from pathlib import Path

import click

from symem.cli.options import assignments
from symem.cli.output import Output, emit, output_option, reserve

FORMATS = {".txt": "text", ".tex": "latex", ".md": "markdown", ".html": "html", ".json": "json"}


@click.command()
@click.argument("spec")
@click.option(
    "--format",
    "form",
    type=click.Choice(list(FORMATS.values())),
    help="The default follows the ending of -o, and is otherwise text.",
)
@click.option("--steps", is_flag=True, help="Show the working, not only the results.")
@click.option(
    "--route",
    type=click.Choice(["difference", "distribution"]),
    help="Show the working, from L(θ) - L(θᵢ) as --steps does, or from a distribution over the latents.",
)
@click.option(
    "--symbol",
    "symbols",
    multiple=True,
    metavar="NAME=LATEX",
    callback=assignments,
    help="Your own symbol for a name of the spec, as in 'rate=\\lambda'. Repeatable.",
)
@click.option(
    "--index",
    "indices",
    multiple=True,
    metavar="SIZE=LETTERS",
    callback=assignments,
    help="Your own index letters along a size, as in K=i,j. Repeatable.",
)
@output_option
def derive(
    spec: str,
    form: str | None,
    steps: bool,
    route: str | None,
    symbols: dict[str, str],
    indices: dict[str, str],
    output: str | None,
) -> None:
    """Print a model's E-step, Q function and updates.

    SPEC is a file or the name of a bundled model. LaTeX is a fragment to paste, and with -o FILE.tex a whole
    document.
    """
    from symem.api.model import read_model

    reserve(Output(output, "a derivation", FORMATS), inputs=[spec])
    by_ending = FORMATS.get(Path(output or "").suffix.lower(), "text")
    document = read_model(spec).derive(symbols, indices)
    text = document.render(
        form or by_ending,
        steps=steps or bool(route),
        route=route or "difference",
        standalone=by_ending == "latex",
    )
    emit(text, output)
