"""Which of a spec's data variables scikit-learn's X and y stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symem.data.wording import choices, declared, listing
from symem.errors import DataError, SymemError
from symem.runtime.layout import Layout, Variable


def row_data(layout: Layout) -> dict[str, Variable]:
    return {name: each for name, each in layout.of_role("data").items() if each.shape[:1] == (layout.rows,)}


def response_of(layout: Layout, name: str | None) -> Variable | None:
    """With "auto", the variable y, if the spec has other data to predict it from."""
    data = row_data(layout)
    if name == "auto":
        return data.get("y") if len(data) > 1 else None
    if name is not None and name not in data:
        raise SymemError(f"the response {name!r} is not data of the spec", choices(str(name), data, "data"))
    return None if name is None else data[name]


def features_of(layout: Layout, response: Variable | None) -> list[Variable]:
    return [variable for variable in row_data(layout).values() if variable != response]


def place_features(
    features: list[Variable], names: Sequence[str], columns: Mapping[str, Any] | None
) -> dict[str, list[int]]:
    """The positions in X of each variable: as `columns` says, or by name, or else in the spec's order."""
    places = {name: positions_of(name, wanted, names) for name, wanted in (columns or {}).items()}
    places |= {
        each.name: [names.index(each.name)]
        for each in features
        if each.name not in places and each.name in names and len(each.shape) == 1
    }
    taken = {position for positions in places.values() for position in positions}
    spare = [position for position in range(len(names)) if position not in taken]
    rest = [each for each in features if each.name not in places]
    matrices = sum(len(each.shape) > 1 for each in rest)
    if rest and (matrices > 1 or len(spare) < len(rest) or (not matrices and len(spare) > len(rest))):
        raise DataError(
            f"X has {len(names)} feature(s), which do not match {', '.join(map(declared, features))}",
            f"say which columns each takes, as in columns={{{rest[0].name!r}: [0]}}",
        )
    surplus = len(spare) - len(rest)
    for variable in rest:
        width = 1 + surplus * (len(variable.shape) > 1)
        places[variable.name], spare = spare[:width], spare[width:]
    return places


def positions_of(variable: str, wanted: Any, names: Sequence[str]) -> list[int]:
    positions = []
    for column in [wanted] if isinstance(wanted, str | int) else wanted:
        if column not in names and column not in range(len(names)):
            cause = f"X has no column {column!r} for {variable}"
            raise DataError(cause, f"give a position from 0 to {len(names) - 1}, or one of {listing(names)}")
        positions.append(names.index(column) if column in names else int(column))
    return positions
