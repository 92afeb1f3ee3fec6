"""The `symem` command. Each subcommand has a file, and imports what it needs only when it runs."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

import click

from symem import __version__
from symem.cli.compare import compare
from symem.cli.derive import derive
from symem.cli.fit import fit
from symem.cli.forecast import forecast
from symem.cli.generate import generate
from symem.cli.models import models
from symem.cli.output import INTERRUPTED
from symem.cli.predict import predict
from symem.cli.select import select
from symem.cli.simulate import simulate
from symem.cli.summary import summary
from symem.errors import SymemError


@click.group(
    commands=[derive, generate, fit, summary, predict, forecast, simulate, select, compare, models],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="To begin, try `symem derive three_coin` and `symem fit gmm`.",
)
@click.version_option(__version__, prog_name="symem")
def symem() -> None:
    """Derive the EM algorithm for a latent-variable model, print it, and run it."""


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # formulas and labels need more than a locale may have
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.exit(run(arguments))


def run(arguments: Sequence[str] | None) -> int:
    """The exit status of a command line. Click itself ends quietly on a closed pipe."""
    try:
        return symem.main(arguments, "symem", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return SymemError.status
    except (click.Abort, KeyboardInterrupt):
        click.echo("interrupted", err=True)
        return INTERRUPTED
    except (SymemError, click.UsageError, MemoryError, OSError) as error:
        if os.environ.get("SYMEM_TRACEBACK"):
            raise
        fault = _as_fault(error)
        click.echo(f"error: {fault}", err=True)
        return fault.status


def _as_fault(error: Exception) -> SymemError:
    if isinstance(error, click.UsageError):
        command = error.ctx.command_path if error.ctx else "symem"
        return SymemError(error.format_message(), f"see `{command} --help`")
    if isinstance(error, MemoryError):
        from symem.fitting.failures import out_of_memory

        return out_of_memory(error)
    return error if isinstance(error, SymemError) else SymemError(str(error))
