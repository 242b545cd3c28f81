"""The `omfml` command. Subcommands parse, call and print; each is imported only when it runs."""

import importlib
from typing import Any

import click

from qc_gen.base.errors import InputError

# Command -> the module of this package that defines it, as `<name>_command`.
COMMANDS = {
    "run": "run",
    "sample": "sample",
    "generate": "generate",
    "status": "generate",
    "merge": "generate",
    "export": "export",
    "import": "importing",
    "train": "train",
    "evaluate": "evaluate",
    "curve": "curve",
    "plan": "plan",
    "predict": "predict",
    "spectrum": "spectrum",
    "compress": "compress",
    "info": "info",
}


class Commands(click.Group):
    """Finds subcommands in `COMMANDS`, and turns what the user can mend into a message and status 1."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}"), f"{cmd_name}_command")

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory ({error}). Free some, or use fewer frames.") from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="omfml-ase")
def main() -> None:
    """Turn a small quantum-chemistry budget into a fast model. Units are eV and Angstrom."""
