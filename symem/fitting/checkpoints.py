"""The state of a long fit in a file, from which it goes on after it was stopped."""

from __future__ import annotations

import hashlib
import json
import time
from typing import Any

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.data.parameters import check_parameters, off_zero
from symem.errors import SymemError
from symem.fitting.execution import Execution
from symem.fitting.journal import Stage
from symem.fitting.options import Options
from symem.fitting.seeds import checked_seed
from symem.runtime.arrays import is_sparse
from symem.runtime.fitter import Fitter, as_arrays
from symem.runtime.layout import Arrays
from symem.runtime.mean_field import moments_in
from symem.storage.files import PathLike, as_path, check_writable, parse_json, read_text, write_text

FORMAT = "symem checkpoint 1"
INTERVAL_S = 1.0  # between writes, so that short iterations do not wait for the disk
NOT_OURS = "give --checkpoint another name"
REMEDY = f"remove it to start again, or {NOT_OURS}"


class Checkpoint:
    """A journal for the search. `max_iter` need not stay the same, so that it can be raised."""

    def __init__(self, path: PathLike, model: CompiledModel, execution: Execution, options: Options) -> None:
        check_writable(path)
        self.path, self.due = path, 0.0
        ignored = ["max_iter", "batch_size", "progress", "callback", *["trace"] * (not options.trace)]
        settings = {key: value for key, value in vars(options).items() if key not in ignored}
        settings |= {
            "seed": checked_seed(options.seed),
            "tol": options.tol if options.tol is None else float(options.tol),
        }
        self.digests = {
            "spec": _digest(model.text),
            "data": _digest(*execution.each_part(_data_digest)),
            "options": _digest(_as_json([settings, execution.sizes])),
        }
        self.saved = self._read(model, execution) if as_path(path).exists() else None

    def record(self, stage: Stage, is_last: bool) -> None:
        if is_last or time.monotonic() >= self.due:
            write_text(self.path, _as_json({"format": FORMAT, **self.digests, "stage": vars(stage)}))
            self.due = time.monotonic() + INTERVAL_S

    def _read(self, model: CompiledModel, execution: Execution) -> Stage:
        document = parse_json(read_text(self.path), str(self.path), NOT_OURS)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise SymemError(f"{self.path} is not a checkpoint", NOT_OURS)
        if changed := [key for key, digest in self.digests.items() if document.get(key) != digest]:
            raise SymemError(
                f"the checkpoint {self.path} is of another fit: it differs in its {' and '.join(changed)}",
                REMEDY,
            )

        def checked(saved: dict[str, Any]) -> Arrays:
            params = as_arrays({name: saved[name] for name in model.layout.of_role("param")})
            inside = off_zero(model.layout, params)
            inside = check_parameters(
                model.layout, inside, execution.sizes, str(self.path), partial_elements=False
            )
            return as_arrays(moments_in(saved)) | {
                n: np.where(params[n] == 0, 0.0, own) for n, own in inside.items()
            }

        try:
            stage = document["stage"]
            n_passes, starts, reached, dropped = (
                int(stage[key]) for key in ("n_passes", "starts", "reached", "dropped")
            )
            return Stage(
                checked(stage["params"]),
                list(map(float, stage["history"])),
                bool(stage["converged"]),
                *(n_passes, starts, reached, dropped),
                list(map(checked, stage.get("earlier", ()))),
            )
        except (KeyError, TypeError, ValueError):
            raise SymemError(f"the checkpoint {self.path} is damaged", REMEDY) from None


def _as_json(value: Any) -> str:
    return json.dumps(value, default=lambda array: array.tolist(), sort_keys=True)


def _digest(*parts: Any) -> str:
    """Of texts and arrays."""
    digest = hashlib.sha256()
    for part in parts:
        for own in (part.indptr, part.indices, part.data) if is_sparse(part) else (part,):
            digest.update(own.encode() if isinstance(own, str) else np.ascontiguousarray(own).data)
    return digest.hexdigest()


def _data_digest(fitter: Fitter, dataset: Dataset) -> str:
    optional = [array for array in (dataset.weights, dataset.lengths) if array is not None]
    return _digest(_as_json([list(dataset.arrays), dataset.labels]), *dataset.arrays.values(), *optional)
