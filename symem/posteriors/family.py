"""The protocol of a family of posteriors."""

from __future__ import annotations

from symem.expectation.planner import Recognisable
from symem.program.tree import Integrable
from symem.render.posterior.stages import (
    Printable,
)


class Family(Recognisable, Integrable, Printable):
    """A node of the E-step's plan, with all that is particular to its form.

    The planner calls `match`. The derivation prints what `define` gives, and the textbook module runs that.
    The fast module runs what `integrate` and `expect` write, which the machine check compares with it.
    """
