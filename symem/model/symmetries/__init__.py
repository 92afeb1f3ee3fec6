"""What the form of a spec says of its symmetries. A fit confirms each one on the objective."""

from __future__ import annotations

from dataclasses import replace

from symem.model.factors import Model
from symem.model.symmetries.angles import find_angles
from symem.model.symmetries.labels import find_labellings
from symem.model.symmetries.signs import find_signs
from symem.runtime.symmetries import Symmetries


def find_symmetries(model: Model) -> Symmetries:
    factors = [factor for factor in model.factors if factor.kind != "fix"]
    return replace(
        find_signs(model, factors), labellings=find_labellings(model, factors), angles=find_angles(factors)
    )
