"""Passes over a finished routine."""

from __future__ import annotations

from dataclasses import replace

from symem.program.regions import Assignment, Program, Region, Statement, names_in, reads
from symem.program.values import BLOCK, Op, Value, as_value, name


def remove_dead_code(region: Region) -> None:
    needed, alive = names_in(region.result), []
    for statement in reversed(region.statements):
        if not statement.targets or any(target.detail in needed for target in statement.targets):
            if isinstance(statement, Region):
                remove_dead_code(statement)
            alive.append(statement)
            needed |= reads(statement)
    region.statements = alive[::-1]


def keep_what_data_settles(routine: Region, program: Program, hint: str = "from_data") -> Region:
    """What a block computes without the parameters goes to functions whose results the block keeps.

    Segment sums have one of their own, since there may be room for them and none for arrays of rows.
    """
    statements: list[Statement] = []
    for visit in routine.statements:
        if isinstance(visit, Region) and visit.keeps:
            settled = [s for s in visit.statements if isinstance(s, Assignment) and not s.value.varies]
            moved = set(map(id, settled))
            visit = replace(visit, statements=[each for each in visit.statements if id(each) not in moved])
            needed = reads(visit)
            used = [(target, s.value) for s in settled for target in s.targets if target.detail in needed]
            sums = [target for target, value in used if _is_a_segment_sum(value)]
            others = [target for target, _ in used if target not in sums]
            for word, targets in ((hint, others), (f"sums_{hint}", sums)):
                if targets:
                    own = Region(program.local(word), (BLOCK,), [*settled], as_value(tuple(targets)))
                    remove_dead_code(own)
                    statements.append(own)
                    kept = BLOCK.method("keep", own.name)
                    visit.statements.insert(
                        0, Assignment(tuple(targets), kept[0] if len(targets) == 1 else kept)
                    )
        statements.append(visit)
    return replace(routine, statements=statements)


def _is_a_segment_sum(value: Value) -> bool:
    return value.op == Op.SEGMENT_SUM or value.inputs[:1] == (name("scatter_products"),)
