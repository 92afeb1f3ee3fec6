"""Reading a saved fit, and checking all of it."""

import os
from typing import Any

import numpy as np

from symem.api.fit import Fit
from symem.api.model import Model, parse
from symem.api.saving import FORMAT, PLAIN_FIELDS, STOP_REASONS, VERSION
from symem.data.design.saved import design_from_json
from symem.data.parameters import check_parameters, off_zero
from symem.data.schema import Schema
from symem.data.sizes import Sizes
from symem.errors import SymemError
from symem.fitting.blending import Memory
from symem.fitting.covariance import Covariance
from symem.fitting.sparse_tables import from_json
from symem.inference.derived import report_functions
from symem.keywords import checked_call
from symem.runtime.axes import extent
from symem.runtime.layout import CELLS, Array, Arrays, Variable
from symem.runtime.mean_field import LEARNT
from symem.storage.bundled import bundled_specs
from symem.storage.files import PathLike, as_path, parse_json, read_text


@checked_call
def load_fit(path: PathLike) -> Fit:
    """A fit from a file that `Fit.save` or `symem fit` wrote. The file holds no code."""
    remedy = "give a file that `symem fit -o` or Fit.save wrote; if this was one, it is damaged"
    if not os.path.exists(as_path(path)) and path in bundled_specs():
        raise SymemError(f"{path} is a model, not a fit", f"save one with `symem fit {path} -o FIT.json`")
    return saved_fit(parse_json(read_text(path), str(path), remedy), str(path))


def is_saved_fit(document: Any) -> bool:
    return isinstance(document, dict) and document.get("format") == FORMAT


def saved_fit(document: Any, source: str) -> Fit:
    """The checked Fit that a parsed file describes."""
    if not is_saved_fit(document):
        raise SymemError(f"{source} is not a saved fit", "save one with `symem fit SPEC DATA -o FIT.json`")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise SymemError(
            f"{source} has format version {version}, which is newer than the {VERSION} that this symem reads",
            "upgrade symem, or fit the model again",
        )
    try:
        return Fit(**_read_fields(document))
    except SymemError as error:
        raise SymemError(
            f"the saved fit {source} is damaged: {error.cause}", "fit the model again", error.span
        ) from None


def _read_fields(document: dict[str, Any]) -> dict[str, Any]:
    _require(_entry(document, "version", int) >= 1, "version")
    fields = {key: _entry(document, key, kind) for key, kind in PLAIN_FIELDS.items()}
    _require(fields["weight"] > 0, "weight")
    _require(bool(fields["history"]), "history")
    _require(fields["stop_reason"] in STOP_REASONS, "stop_reason")
    model = parse(_entry(document, "spec", str), _entry(document, "name", str))
    schema = _read_schema(document, model)
    layout, sizes = model.layout, schema.sizes
    arrays = _arrays(document, "params")
    _require(arrays.keys() == layout.of_role("param").keys(), "params")
    for name, values in arrays.items():
        Sizes(layout, sizes).match(layout.variables[name], values.shape, f"the saved {name}")
    check_parameters(layout, off_zero(layout, arrays), sizes, "it", partial_elements=False)  # only to refuse
    fields |= {"model": model, "arrays": arrays, "schema": schema, "fixed": _like(arrays, document, "fixed")}
    if "restricted" in document:
        fields["restricted"] = tuple(_entry(document, "restricted", [str]))
        _require(arrays.keys() >= set(fields["restricted"]), "restricted")
    if "sandwich" in document:
        fields["sandwich"] = _entry(document, "sandwich", str)
    if "unseen" in document:
        fields["unseen"] = _entry(document, "unseen", float)
    if "stderr" in document:
        fields["errors"] = _like(arrays, document, "stderr")
    if "derived_stderr" in document:
        functions = report_functions(model, sizes)
        derived = {name: function(arrays) for name, function in functions.items()}
        fields["derived_errors"] = _like(derived, document, "derived_stderr")
        _require(fields["derived_errors"].keys() == derived.keys(), "derived_stderr")
    if "known_directions" in document:
        parts = (_directions(arrays, document, f"{key}_directions") for key in ("known", "undetermined"))
        fields["covariance"] = Covariance(*parts)
    if "factors" in document:
        fields["factors"] = _arrays(document, "factors")
        _require(
            fields["factors"].get(LEARNT, np.zeros(2)).shape == () and fields["factors"][LEARNT] > 0,
            "factors",
        )
        _require(all(name.startswith("#") for name in fields["factors"]), "factors")
    if "statistics" in document:
        saved = _entry(document, "statistics", dict)
        sums, anchors, centres, origin = (
            _arrays(saved, key) for key in ("sums", "anchors", "centres", "origin")
        )
        _require(
            all(name in origin and origin[name].shape == each.shape for name, each in arrays.items()),
            "origin",
        )
        fields |= {
            "memory": Memory(sums, anchors, centres, origin, _entry(saved, "offset", float)),
            "is_online": True,
        }
    if "column_sums" in document:
        fields["saved_sums"] = _arrays(document, "column_sums")
        _require(all(each.shape == (3,) for each in fields["saved_sums"].values()), "column_sums")
    if "uninformed" in document:
        fields["uninformed"] = {
            name: marks == 1 for name, marks in _like(arrays, document, "uninformed").items()
        }
    if "trace" in document:
        trace = [_like(arrays, {"trace": each}, "trace") for each in _entry(document, "trace", list)]
        is_whole = all(each.keys() == arrays.keys() for each in trace)
        _require(is_whole and len(trace) == len(fields["history"]), "trace")
        fields["iterates"] = trace
    return fields


def _read_schema(document: dict[str, Any], model: Model) -> Schema:
    variables = model.layout.variables
    sizes = _entry(document, "sizes", {str: int})
    _require(set(sizes) == set(model.layout.size_names), "sizes")
    labels, columns = (
        {name: tuple(names) for name, names in _entry(document, key, {str: [str]}).items()}
        for key in ("labels", "columns")
    )
    constants = _arrays(document, "constants")
    _require(columns.keys() | constants.keys() <= variables.keys(), "columns")
    constants |= {CELLS + name: _keys(document, table, sizes) for name, table in model.layout.tables.items()}
    for name, names in labels.items():
        size = variables[name].domain.size if name in variables else None
        _require(len(set(names)) == len(names) == sizes.get(size, size), "labels")
    weights, sequence = (document.get(key) and _entry(document, key, str) for key in ("weights", "sequence"))
    missing = tuple(_entry(document, "missing", [str])) if "missing" in document else ()
    counts = _entry(document, "missing_cells", {str: int}) if "missing_cells" in document else {}
    designs = {}
    for name, entry in (_entry(document, "designs", dict) if "designs" in document else {}).items():
        if name not in model.layout.intercepts or not (design := design_from_json(entry, columns.get(name))):
            raise _fault("designs")
        designs[name] = design
    return Schema(sizes, labels, columns, constants, weights, sequence, missing, counts, designs or None)


def _keys(document: dict[str, Any], table: Variable, sizes: dict[str, int]) -> Array:
    """Of the cells of a sparse parameter."""
    try:
        cells = from_json(document["params"][table.name])
    except (KeyError, TypeError, ValueError):
        raise _fault("params") from None
    keys = cells.row * float(cells.shape[1]) + cells.col
    has_shape = cells.shape == tuple(extent(axis, sizes) for axis in table.shape)
    _require(has_shape and bool((np.diff(keys) > 0).all()), "params")
    return keys


def _arrays(document: dict[str, Any], key: str) -> Arrays:
    try:
        entries = _entry(document, key, dict).items()
        return {name: np.array(v["values"] if isinstance(v, dict) else v, np.float64) for name, v in entries}
    except (KeyError, TypeError, ValueError, OverflowError):
        raise _fault(key) from None


def _like(params: Arrays, document: dict[str, Any], key: str) -> Arrays:
    arrays = _arrays(document, key)
    _require(all(name in params and arrays[name].shape == params[name].shape for name in arrays), key)
    return arrays


def _directions(params: Arrays, document: dict[str, Any], key: str) -> Arrays:
    arrays = _arrays(document, key)
    count = next((len(each) for each in arrays.values() if each.ndim), 0)
    _require(all(name in arrays and arrays[name].size == count * params[name].size for name in params), key)
    return {name: arrays[name].reshape(count, *each.shape) for name, each in params.items()}


def _entry(document: dict[str, Any], key: str, kind: Any) -> Any:
    _require(key in document and _is_a(document[key], kind), key)
    return document[key]


def _is_a(value: Any, kind: Any) -> bool:
    if isinstance(kind, list):
        return isinstance(value, list) and all(_is_a(each, kind[0]) for each in value)
    if isinstance(kind, dict):
        return isinstance(value, dict) and all(_is_a(each, kind[str]) for each in value.values())
    if kind is float:  # other writers of JSON drop the point from 3.0
        return type(value) in (int, float) and abs(value) <= np.finfo(float).max.item()
    return type(value) is kind


def _require(sound: bool, key: str) -> None:
    if not sound:
        raise _fault(key)


def _fault(key: str) -> SymemError:
    return SymemError(f'its entry "{key}" is missing or wrong')
