"""A fit's designs: as JSON, and on new data."""

from __future__ import annotations

from typing import Any

import numpy as np

from symem.data.design.calls import is_logical
from symem.data.design.coding import with_checked_size
from symem.data.design.record import ONES, Design
from symem.data.table import Table
from symem.data.wording import listing, quoted
from symem.errors import DataError


def design_from_json(entry: Any, names: tuple[str, ...] | None) -> Design | None:
    """None unless it is sound, and gives columns of these names. Its formula is parsed like any other."""
    match entry:
        case {"formula": str(formula), "rest": list(rest), "levels": dict(levels), "ones": bool(ones)}:
            lists = [rest, *levels.values()]
            if all(
                type(each) is list and {*map(type, each)} <= {str} and len({*each}) == len(each)
                for each in lists
            ):
                levels = {key: tuple(each) for key, each in levels.items()}
                design = with_checked_size(
                    Design(formula, tuple(rest), levels, ones, entry.get("aliases", {}))
                )
                factors = (
                    each for each in design.covariates if each.tree[0] == "factor" or is_logical(each.tree)
                )
                is_whole = all(each.title in levels for each in factors) and all(levels.values())
                return design if is_whole and _has_sound_aliases(design) and design.names == names else None
    return None


def _has_sound_aliases(design: Design) -> bool:
    known = {ONES, *design.all_names}
    return type(design.aliases) is dict and all(
        type(shares) is dict and {name, *shares} <= known and {*map(type, shares.values())} <= {float}
        for name, shares in design.aliases.items()
    )


def recall_design(name: str, design: Design, asked: Any, table: Table) -> Any:
    """The columns of a matrix in new data, where the user has `asked` for these or for None.

    That is the fit's design, unless the data has the matrix itself, as a simulation does.
    """
    sources = list(design)
    if isinstance(asked, Design):
        return asked
    if asked is not None:
        chosen = [table.names[at] for at in table.select(asked, f"--column {name}")]
        if set(chosen) == set(sources):
            return design
    elif table.keyed and name in table.names:
        return design if name in sources and np.ndim(table.columns[table.names.index(name)]) == 1 else None
    elif all(table.find(column) is not None for column in sources):
        return design
    elif f"{name}[0]" in table.names:
        return None
    elif table.columns:
        return design  # whose missing column is then named
    if not design.is_list and len(sources) == len(design.names) and tuple(sources) != design.names:
        raise DataError(
            f"the fit made {name} with {quoted(design.formula)}, and these columns may be raw or coded",
            f"give a table with {listing(sources)}, or the coded matrix as {{{name!r}: matrix}}",
        )
    return asked
