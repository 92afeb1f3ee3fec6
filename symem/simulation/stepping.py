"""A long chain as one compiled loop. It takes the same random numbers as the steps taken one by one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symem.fitting.execution import fault_of_numba
from symem.simulation.draws import Draw
from symem.simulation.terms import Entry, Frame, Term

MANY = 100_000  # steps, which repay the loading of Numba


class Unwritten(Exception):
    """A term has no code."""


def compiled(source: str, *arguments: Any) -> Callable[..., None] | None:
    if fault_of_numba():
        return None
    from symem.kernels import steps

    return steps.compiled(source, arguments)


def compiled_steps(draws: Sequence[Any], *example: Any) -> Callable[..., None] | None:
    """A function of the job and the task of each step, and of an array in which it counts those begun."""
    if not all(isinstance(draw, Draw) for draw in draws):
        return None
    values: list[Any] = []

    def text(part: Any, turns: Frame) -> str:
        if isinstance(part, Entry):
            return f"{text(turns[part.key], turns)}[task]"
        if not isinstance(part, Term):
            values.append(part)
            return f"v{len(values) - 1}"
        if part.code is None:
            raise Unwritten
        template, *parts = part.code
        return template.format(*(text(each, turns) for each in parts))

    lines = []
    try:
        for job, draw in ((job, draw) for job, draw in enumerate(draws) if draw.count):
            turns = draw.context.turns
            conditions = [f"job == {job}", *(text(guard, turns) for _, guard in draw.context.guards)]
            target = (
                f"{text(draw.cells, turns)}[{', '.join(text(i, turns) for i in draw.view.indices) or '()'}]"
            )
            is_vector = len(draw.value.shape) == len(draw.view.open_axes) == 1
            assignment = ("store({}, {})" if is_vector else "{} = {}").format(target, text(draw.value, turns))
            lines += [f"if {' and '.join(conditions)}:", f"    {assignment}"]
    except Unwritten:
        return None
    head = f"def steps(jobs, tasks, begun, {', '.join(f'v{at}' for at in range(len(values)))}):"
    loop = ["for job, task in zip(jobs, tasks):", "begun[0] += 1", *lines]
    steps = compiled(f"{head}\n    " + "\n        ".join(loop), *example, *values)
    return steps and (lambda *arguments: steps(*arguments, *values))
