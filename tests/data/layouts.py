"""Layouts for the tests, from a spec's declarations."""

from symem.language.parser import parse_spec
from symem.model.declare import declare
from symem.runtime.layout import Layout


def layout(declarations, gaps="", **options):
    """Statements are parted by semicolons. `gaps` names the observed data that may have missing cells."""
    found = declare(parse_spec(declarations.replace("; ", "\n") + "\nparam unused: real\n"))
    defaults = {name: value for name, value in found.sizes.items() if value}
    gaps = dict.fromkeys(gaps.split(), "cell") if isinstance(gaps, str) else gaps
    rows = "T" if "T" in found.sizes else "n"
    options = {"rows": rows, "sequential": rows == "T", "observed": tuple(gaps)} | options
    return Layout(found.variables, defaults, gaps=gaps, **options)
