"""symem models"""

from __future__ import annotations

import click

from symem.cli.output import emit


@click.command()
@click.argument("name", required=False)
def models(name: str | None) -> None:
    """List the bundled models, or print the spec of one."""
    from symem.api.model import read_model
    from symem.storage.bundled import bundled_specs, description

    if name is not None:
        emit(read_model(name).text)
        return
    specs = bundled_specs()
    width = max(map(len, specs))
    emit("\n".join(f"{each:{width}}  {description(path)}" for each, path in specs.items()))
