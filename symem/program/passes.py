"""Passes over a finished routine. Each changes its regions in place."""

from __future__ import annotations

from symem.program.regions import Assignment, Program, Region, names_in, reads
from symem.program.values import BLOCK, as_value


def remove_dead_code(region: Region) -> None:
    needed, alive = names_in(region.result), []
    for statement in reversed(region.statements):
        if not statement.targets or any(target.detail in needed for target in statement.targets):
            if isinstance(statement, Region):
                remove_dead_code(statement)
            alive.append(statement)
            needed |= reads(statement)
    region.statements = alive[::-1]


def keep_what_data_settles(program: Program) -> None:
    """What a block computes without the parameters goes to a function whose results the block keeps."""
    outer = program.regions[0].statements
    for visit in [statement for statement in outer if isinstance(statement, Region) and statement.keeps]:
        settled = [s for s in visit.statements if isinstance(s, Assignment) and not s.value.varies]
        moved = set(map(id, settled))
        visit.statements = [statement for statement in visit.statements if id(statement) not in moved]
        needed = reads(visit)
        if used := tuple(target for each in settled for target in each.targets if target.detail in needed):
            from_data = Region(program.local("from_data"), (BLOCK,), [*settled], as_value(used))
            outer.insert(next(place for place, each in enumerate(outer) if each is visit), from_data)
            kept = BLOCK.method("keep", from_data.name)
            visit.statements.insert(0, Assignment(used, kept[0] if len(used) == 1 else kept))
