"""Tables and sentences in each format of the summary. What users wrote stays text."""

from __future__ import annotations

import html
import re
import textwrap

from tabulate import tabulate

from symem.api.grids import Grid

LATIN = "À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿŁłŒœ"  # letters that LaTeX sets with no package


def grid_text(grid: Grid) -> str:
    """Numbers are aligned at their points, except those that are followed by an error or are a bound."""
    columns = list(zip(*grid.rows, strict=True))[grid.labels :]
    numbers = ["right" if any(re.search(r"<|\)", cell) for cell in cells) else "decimal" for cells in columns]
    table = textwrap.indent(_tabulated(grid, "simple", numbers), "  ")
    return f"{grid.title}\n{table}" if grid.title else table


def grid_html(grid: Grid) -> str:
    return f"<p><b>{html.escape(grid.title)}</b></p>\n" * bool(grid.title) + _tabulated(grid, "html")


def grid_markdown(grid: Grid) -> str:
    rows = [[*map(_markdown_name, row[: grid.labels]), *row[grid.labels :]] for row in grid.rows]
    table = _tabulated(grid._replace(header=list(map(_markdown_name, grid.header)), rows=rows), "pipe")
    return f"{markdown(grid.title)}\n\n" * bool(grid.title) + table


def grid_latex(grid: Grid) -> str:
    rows = [[*map(latex, row[: grid.labels]), *map(_latex_number, row[grid.labels :])] for row in grid.rows]
    table = _tabulated(grid._replace(header=list(map(latex, grid.header)), rows=rows), "latex_raw")
    return f"{latex(grid.title)}\n\n" * bool(grid.title) + table + "\n\\medskip"


def markdown(text: str) -> str:
    from symem.render.formats.markdown import markdown_document
    from symem.render.outline import Paragraph

    return markdown_document([Paragraph((text,))]).rstrip()


def latex(text: str) -> str:
    """The braces keep a row from reading as an option of the \\\\ before it, and two hyphens apart."""
    from symem.render.formats.latex import latex_document
    from symem.render.outline import Paragraph

    pieces = re.split(f"([{LATIN}])", text)
    pieces[::2] = (latex_document([Paragraph((piece,))]).removesuffix("\n") for piece in pieces[::2])
    return re.sub(r"^(?=\s*[\[*])|(?<=-)(?=-)", "{}", "".join(pieces))


def _markdown_name(name: str) -> str:
    """`b[fem:mar]` is easier to read than its entities."""
    escaped = markdown(name)
    return f"`{name}`" if escaped != name and re.fullmatch(r"[\w .,:^*/+()\[\]%=-]+", name) else escaped


def _latex_number(cell: str) -> str:
    if not re.search(r"\d", cell):
        return latex(cell)
    powers = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", cell)
    return "$" + powers.replace(" ", r"\ ").replace("<", "{<}") + "$"


def _tabulated(grid: Grid, style: str, numbers: list[str] | None = None) -> str:
    alignment = ["left"] * grid.labels + (numbers or ["right"] * (len(grid.header) - grid.labels))
    return tabulate(grid.rows, grid.header, style, colalign=alignment, disable_numparse=True)
