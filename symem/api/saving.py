"""A fit as strict JSON: what `symem fit --json` prints and what a saved fit holds."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from symem.fitting.covariance import Covariance
from symem.fitting.record import FitRecord
from symem.fitting.updating import memory_of
from symem.inference.columns import column_sums
from symem.inference.derived import derived_values
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import CELLS, Arrays

FORMAT = "symem fit"
VERSION = 2  # a fit says 1 unless it holds what a reader of that version would misread
MOST_SAVED_NUMBERS = 250_000  # of the covariance, which is that of about 500 parameters
STOP_REASONS = {
    "converged": "converged",
    "cap": "did not converge: reached the cap on iterations",
    "fell": "did not converge: an update lowered the objective",
    "interrupted": "did not converge: interrupted",
}

# The fields of a fit that are saved as they are. `[str]` is a list of strings.
PLAIN_FIELDS: dict[str, Any] = {
    "loglik": float,
    "n_params": int,
    "n_rows": int,
    "weight": float,
    "stop_reason": str,
    "n_passes": int,
    "starts": int,
    "starts_at_best": int,
    "warnings": [str],
    "notes": [str],
    "history": [float],
}
DERIVED_FIELDS = ("approximation", "aic", "bic", "converged", "n_iter")


def to_json(fit: FitRecord) -> str:
    """One key a line. Python writes the shortest digits that read back as the same bits."""
    assessed, derived = fit.as_assessed, derived_values(fit)
    optional: dict[str, Any] = {
        "stderr": assessed.errors and fit.as_declared(assessed.errors),
        "derived": derived,
        "derived_stderr": assessed.derived_errors,
    }
    optional["restricted"] = fit.restricted or None
    optional["sandwich"] = fit.sandwich
    optional["unseen"] = fit.unseen
    optional["uninformed"] = fit.uninformed or None
    optional["factors"] = fit.model.fitter.shared(fit.factors) if fit.factors else None  # type: ignore[attr-defined]
    optional["statistics"] = vars(memory) if fit.is_online and (memory := memory_of(fit)) else None
    designs = {name: vars(design) for name, design in (fit.schema.designs or {}).items()}
    document = {
        "format": FORMAT,
        "version": VERSION if designs or fit.model.layout.tables else 1,
        "params": fit.params,
        **{key: value for key, value in optional.items() if value is not None},
        **{key: getattr(fit, key) for key in (*DERIVED_FIELDS, *PLAIN_FIELDS)},
        **({"trace": list(map(_plain, fit.trace or ()))} if fit.iterates else {}),
        "fixed": fit.fixed,
        **_directions(assessed.covariance),
        "column_sums": column_sums(fit),
        **{key: value for key, value in vars(fit.schema).items() if key != "designs"},
        "constants": {
            name: np.asarray(value)
            for name, value in fit.schema.constants.items()
            if not name.startswith(CELLS)
        },
        **({"designs": designs} if designs else {}),
        "name": fit.model.name,
        "spec": fit.model.text,
    }
    lines = (f'  "{key}": {json.dumps(_plain(value), allow_nan=False)}' for key, value in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _directions(covariance: Covariance | None) -> dict[str, Arrays]:
    parts = vars(covariance) if covariance else {}
    count = sum(each.size for part in parts.values() for each in part.values())
    return {f"{key}_directions": part for key, part in parts.items() if count <= MOST_SAVED_NUMBERS}


def _plain(value: Any) -> Any:
    """With lists for arrays, and null for what JSON has no number for."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if is_sparse(value):
        cells = value.tocoo()
        return _plain({"shape": list(cells.shape), "indices": np.array(cells.coords), "values": cells.data})
    if isinstance(value, np.ndarray | np.generic):
        finite = np.isfinite(value)
        return (value if finite.all() else np.where(finite, value, np.array(None))).tolist()
    return None if isinstance(value, float) and not math.isfinite(value) else value
