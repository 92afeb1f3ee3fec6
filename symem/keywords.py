"""Arguments that a public call does not take are a user's mistake like any other."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import wraps
from inspect import Parameter, getmembers, isfunction, signature
from numbers import Real
from typing import Any, ParamSpec, TypeVar

from symem.errors import SymemError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Class = TypeVar("Class", bound=type)

# For each kind of name in a spec, the keywords under which a call may take values by name.
HOMES = {
    "size": ("sizes",),
    "param": ("params", "init", "fixed"),
    "data": ("data",),
    "latent": ("data",),
}


def checked_call(function: Callable[Arguments, Result], owner: str = "") -> Callable[Arguments, Result]:
    """A `**reading` stands for the keywords that say how to read data. Any other `**` checks its own."""
    form, title = signature(function), owner + function.__name__

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        known = [name for name in form.parameters if name not in ("self", "reading")]
        if "reading" in form.parameters:
            from symem.data.inputs import READING

            known += [name for name in READING if name not in known]
        if "reading" in form.parameters or all(
            p.kind != Parameter.VAR_KEYWORD for p in form.parameters.values()
        ):
            for keyword in (keyword for keyword in keywords if keyword not in known):
                cause = f"{title} has no keyword {keyword!r}"
                raise SymemError(cause, _remedy(keyword, keywords[keyword], known, arguments))
        try:
            form.bind(*arguments, **keywords)
        except TypeError as error:
            raise SymemError(f"{title}: {error}", f"it takes ({_usage(function)})") from None
        return function(*arguments, **keywords)

    return call


def checked_calls(owner: Class) -> Class:
    """`checked_call` on each public method, inherited ones too."""
    for name, member in getmembers(owner, isfunction):
        if not name.startswith("_"):
            setattr(owner, name, checked_call(member, f"{owner.__name__}."))
    return owner


def _usage(function: Callable[..., Any]) -> str:
    parameters = [each for each in signature(function).parameters.values() if each.name != "self"]
    forms: dict[Any, str] = {Parameter.KEYWORD_ONLY: "{}=", Parameter.VAR_KEYWORD: "**{}"}
    return ", ".join(forms.get(each.kind, "{}").format(each.name) for each in parameters)


def _remedy(keyword: str, value: Any, known: Collection[str], arguments: tuple[Any, ...]) -> str:
    from symem.data.wording import choices

    owner = arguments[0] if arguments else None
    if layout := getattr(getattr(owner, "model", owner), "layout", None):  # of a model or of a fit
        kinds = dict.fromkeys(layout.size_names, "size")
        kinds |= {name: variable.role for name, variable in layout.variables.items()}
        shown = value if isinstance(value, Real | range) else "..."
        homes = [home for home in HOMES.get(kinds.get(keyword, ""), ()) if home in known]
        if homes:
            return "write " + " or ".join(f'{home}={{"{keyword}": {shown}}}' for home in homes)
    return choices(keyword, known, "keywords") if known else "it takes none"
