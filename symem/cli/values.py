"""The options that take values of parameters."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import click

from symem.errors import SymemError
from symem.storage.files import parse_json, read_text


def values_option(name: str, help: str) -> Callable[..., Any]:
    return click.option(name, metavar="JSON|FILE", multiple=True, callback=_given_once, help=help)


def _given_once(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> str | None:
    """Click would keep the last, and the others' values would be dropped in silence."""
    if len(given) > 1:
        remedy = """put all the values in one, as in '{"mu": [0, 1], "w": [0.5, 0.5]}'"""
        raise SymemError(f"{option.opts[0]} is given more than once", remedy)
    return given[0] if given else None


def parameter_values(given: str | None, option: str) -> Any:
    """Values by name, or a saved fit, from JSON or from the file that holds it."""
    from symem.api.loading import is_saved_fit, saved_fit

    if given is None:
        return None
    remedy = f"""write it as in {option} '{{"mu": [0, 1]}}', or give a file of JSON or a saved fit"""
    if os.path.exists(os.path.expanduser(given)):
        source, text = given, read_text(given)
    elif given.lstrip(" '\n").startswith(("{", "[")):
        source, text = option, given
    else:
        raise SymemError(f"{option} {given} is neither JSON nor a file", remedy)
    document = parse_json(text, source, remedy)
    if not isinstance(document, dict):
        raise SymemError(f"{source} must map names to values", remedy)
    if is_saved_fit(document):
        return saved_fit(document, source)
    return document["params"] if isinstance(document.get("params"), dict) else document
