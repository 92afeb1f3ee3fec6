"""Where designs enter the binding of data: the columns that they read, and the fields that they give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from symem.data.design.aliasing import (
    MOST_CHECKED,
    broken_aliases,
    find_aliases,
    has_free_coefficients,
    has_full_rank,
    root_beside_ones,
)
from symem.data.design.coding import Columns, design_matrix, with_levels
from symem.data.design.formula import LIST, scan
from symem.data.design.record import Aliases, Design
from symem.data.field import Field
from symem.data.selection import Request, choose_columns
from symem.data.sizes import Sizes
from symem.data.table import Table
from symem.data.wording import listing, quoted
from symem.errors import DataError
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Array, Layout

Designs = Mapping[str, Design]


def with_dots(layout: Layout, table: Table, request: Request) -> Request:
    """A dot in a formula stands for the columns that nothing else takes, but for other formulas."""
    designs = {name: each for name, each in request.columns.items() if isinstance(each, Design)}

    def rest() -> list[str]:
        others = replace(request, columns=request.columns | dict.fromkeys(designs, table.names[:1]))
        chosen = choose_columns(layout, table, others, with_latents=table.keyed)
        taken = {at for each, positions in chosen.items() if each not in designs for at in positions}
        taken |= {table.require(column, option) for option, column in request.column_options().items()}
        return [table.names[at] for at in table.variables if at not in taken]

    settled = {name: with_rest(layout, name, design, rest) for name, design in designs.items()}
    return replace(request, columns=request.columns | settled)


def with_rest(layout: Layout, name: str, design: Design, rest: Callable[[], list[str]]) -> Design:
    if name not in layout.intercepts:
        raise DataError(
            f"a formula gives a matrix of covariates, and {name} is not one",
            f"name its columns, or declare it as in `data {name}[n, d]: real`, with no distribution",
        )
    if "." in scan(design.formula) and not design.rest:
        design = replace(design, rest=tuple(rest()))
    if not design.covariates:
        raise DataError(
            f"the formula {quoted(design.formula)} uses no column, and {name} needs at least one",
            "for a model with no covariates, name one and hold its coefficient at 0 with --fix",
        )
    return design


def raw_columns(
    layout: Layout, table: Table, request: Request, fields: Mapping[str, Field]
) -> Iterator[tuple[Design, Columns]]:
    """For each matrix that has a formula or a column of text."""
    for name in (name for name in layout.intercepts if name in fields):
        field, design = fields[name], request.columns.get(name)
        if isinstance(design, Design):
            given = {column: table.columns[table.require(column, f"--column {name}")] for column in design}
            if len(field.parts) != len(given) or len(field.parts[0].shape) != 1:
                raise DataError(
                    f"the formula for {name} names what is not one column", "give each column a name"
                )
            yield (
                design,
                split(name, field, given, [column for column in given if _is_categorical(given[column])]),
            )
        elif listed := as_list(layout, name, field):
            yield listed


def as_list(layout: Layout, name: str, field: Field) -> tuple[Design, Columns] | None:
    """If any column is text, and not the yes and no of a binary variable."""
    is_numeric = all(isinstance(part, np.ndarray) and part.dtype.kind in "biuf" for part in field.parts)
    if (
        is_numeric
        or is_sparse(field.parts[0])
        or len(field.shape) not in (1, 2)
        or 0 in field.shape
        or layout.variables[name].domain.kind == "binary"
    ):
        return None
    is_named = len(set(field.columns)) == field.width
    titles = field.columns if is_named else tuple(f"{name}{at}" for at in range(field.width))
    columns = split(name, field, titles)
    return (Design(LIST, titles), columns) if any(map(columns.is_text, titles)) else None


def split(name: str, field: Field, titles: Iterable[str], categorical: Collection[str] = ()) -> Columns:
    parts = list(np.asarray(field.parts[0]).T) if len(field.parts[0].shape) == 2 else field.parts
    fields = {
        title: replace(field, parts=[part], shape=part.shape, columns=(title,))
        for title, part in zip(titles, parts, strict=True)
    }
    return Columns(name, fields, categorical)


def _is_categorical(column: object) -> bool:
    """By the type that pandas, polars or Arrow gives it."""
    return (
        str(getattr(column, "dtype", getattr(column, "type", "")))
        .lower()
        .startswith(("categor", "dictionary"))
    )


def with_ones(layout: Layout, name: str, design: Design, earlier: Designs) -> Design:
    is_wanted = design.terms.intercept and not design.is_list
    return replace(design, ones=is_wanted and not _absorbing(layout, name, earlier))


def _absorbing(layout: Layout, name: str, designs: Designs) -> list[str]:
    return [
        each
        for each in layout.intercepts[name]
        if each not in layout.intercepts or each in designs and designs[each].ones
    ]


def code_fields(
    layout: Layout,
    table: Table,
    request: Request,
    fields: dict[str, Field],
    known: Designs,
    is_new: bool,
    sizes: Sizes,
) -> tuple[dict[str, Design], list[str]]:
    """Puts each design's matrix in `fields`, and gives the designs and the warnings about them.

    `known` are those of a fit or of all the pieces. Data that `is_new` to a fit can have no other levels.
    """
    designs, warnings = dict[str, Design](), list[str]()
    for asked, columns in list(raw_columns(layout, table, request, fields)):
        name = columns.name
        if (design := known.get(name)) and design.is_like(asked):
            if set(design.rest) != set(asked.rest):  # other names, in the same order
                columns = Columns(name, dict(zip(design.rest, columns.fields.values(), strict=True)))
        elif not is_new:
            design = learnt(asked, columns)
        elif asked.is_list:
            continue  # its text is refused where it is read as numbers
        elif design or any(map(columns.is_factor, asked.covariates)):
            before = f"the formula {quoted(design.formula)}" if design else "no formula"
            raise DataError(
                f"the fit made {name} with {before}",
                f"leave out --column {name}, and name the columns as in the fit",
            )
        else:
            design = replace(asked, levels={})
        designs[name] = design = (
            design if is_new and name in known else with_ones(layout, name, design, designs)
        )
        matrix, names = design_matrix(design, columns), design.all_names
        if len(set(names)) < len(names):
            raise _name_clash(name, design)
        if is_new:
            warnings += [
                f"The fit left out the column {quoted(column)} of {name}, and had no rows like "
                f"{columns.first.place(row)}. Results for such rows take its coefficient to be 0."
                for column, row in broken_aliases(matrix, names, design.aliases)
            ]
        elif not table.is_piece:
            designs[name] = design = replace(design, aliases={})
            if may_have_aliases(layout, name, design) and not has_full_rank(matrix[:, design.ones :]):
                design, said = with_aliases(layout, name, designs, root_beside_ones(matrix), sizes)
                designs[name], warnings = design, warnings + said
        if design.aliases:
            matrix = matrix[:, [each not in design.aliases for each in names]]
        fields[name] = replace(
            columns.first, parts=[matrix], shape=matrix.shape, columns=design.names, missing=()
        )
    return designs, warnings


def _name_clash(name: str, design: Design) -> DataError:
    """A factor's columns are named by its title and a level, end to end."""
    twice = Counter(design.all_names).most_common(1)[0][0]
    factors = [
        title
        for title, levels in (design.levels or {}).items()
        if any(f":{title}{level}:" in f":{twice}:" for level in levels)
    ]
    why = f", since a level's column takes the name of its factor, here {listing(factors)}" * bool(factors)
    return DataError(
        f"two columns of {name} would both be named {quoted(twice)}{why}",
        "rename a column of the data"
        + "".join(f", or write factor({each}) in a formula" for each in factors[:1]),
    )


def learnt(design: Design, columns: Columns) -> Design:
    factors = filter(columns.is_factor, design.covariates)
    return with_levels(design, {factor: columns.labels(factor)[0] for factor in factors}, columns.rows)


def with_aliases(
    layout: Layout, name: str, designs: Designs, root: Array, sizes: Sizes
) -> tuple[Design, list[str]]:
    """And a warning, where the size of the matrix is given and they must stay."""
    design = replace(designs[name], aliases={})
    # After `0 +`, the spec's intercept may be one that the user holds.
    aliases = find_aliases(
        root, design.names, design.terms.intercept and bool(_absorbing(layout, name, designs))
    )
    width = len(design.names)
    if len(aliases) < width and sizes.get(layout.variables[name].shape[-1]) != width:
        return replace(design, aliases=aliases), []
    return design, [
        f"The data cannot determine every coefficient of {name}, in which {_aliased(aliases)}. Leave out a "
        "term, or hold such coefficients at 0 with --fix. AIC and BIC count those that are not held."
    ] * bool(aliases)


def may_have_aliases(layout: Layout, name: str, design: Design) -> bool:
    return has_free_coefficients(layout, name) and len(design.all_names) <= MOST_CHECKED


def _aliased(aliases: Aliases) -> str:
    kinds = {"0 in every row": list[str](), "fixed by earlier columns or the intercept": []}
    for name, shares in aliases.items():
        [*kinds.values()][bool(shares)].append(name)
    return ", and ".join(
        f"{listing(names)} {'is' if len(names) == 1 else 'are'} {why}"
        for why, names in kinds.items()
        if names
    )


def kept_intercepts(layout: Layout, designs: Designs, held: Collection[str]) -> list[str]:
    """Notes for those who expect `0 +` to force the fit through the origin, as it does in R."""
    return [
        f"The formula leaves the ones out of {name}, but {each} is the spec's own intercept and stays. "
        f"For a fit without one, hold it at 0 with --fix {each}=0."
        for name, design in designs.items()
        if not design.terms.intercept
        for each in layout.intercepts[name]
        if each not in held and layout.variables[each].role == "param"
        if layout.variables[each].domain.kind == "real"
    ]


def design_notes(layout: Layout, designs: Designs) -> list[str]:
    return [
        f"The column of ones is left out of {name}, since {' and '.join(absorbing)} would absorb it."
        for name, design in designs.items()
        if design.terms.intercept and not design.is_list and (absorbing := _absorbing(layout, name, designs))
    ] + [
        f"{len(design.aliases)} of the {len(design.all_names)} columns of {name} "
        f"{'is' if len(design.aliases) == 1 else 'are'} left out, since {_aliased(design.aliases)}."
        for name, design in designs.items()
        if design.aliases
    ]
