"""`omfml generate`, `omfml status` and `omfml merge`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import click

import qc_gen
from omfml_ase.cli.options import INPUT_FILE, OUTPUT_FILE, levels_option, seed_option
from omfml_ase.cli.sample import charge_option, multiplicity_option, plain_warnings
from omfml_ase.cli.selection import check_option
from qc_gen.nesting import PICKS
from qc_gen.report import LevelStatus

SHOWN = 10

store_option = click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The store, made or extended.")


@click.command()
@click.argument("frames", type=INPUT_FILE)
@levels_option
@click.option(
    "--property",
    "properties",
    multiple=True,
    metavar="NAME",
    help="energy (the default), forces, atomization, dipole, homo, lumo, homo_fraction, excitation, excitation_forces, "
    "excitation2, ...",
)
@click.option("--forces", multiple=True, metavar="LEVEL", help="A level that also computes forces. Repeat it for more.")
@seed_option
@click.option("--pick", type=click.Choice(PICKS), default="random", help="Which frames a count takes.")
@charge_option
@multiplicity_option
@click.option("--workers", type=int, metavar="W", help="Local processes. By default, what cores and memory allow.")
@click.option("--threads", type=int, metavar="T", help="Threads of each job.")
@click.option("--memory", type=float, metavar="GB", help="Memory of each job.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Time limit of each job (one frame in one basis).")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
@click.option("--shard", metavar="I/N", help="Compute one of N equal parts, for a later `omfml merge`.")
@click.option("--retry-failed", is_flag=True, help="Try again the frames that did not converge or timed out.")
@click.option("--keep-jumps", is_flag=True, help="Let training use labels that jump against the neighbouring levels.")
@check_option
@store_option
def generate_command(**options: Any) -> None:
    """Label FRAMES at each level, on nested sets. Running it again computes only what is missing."""
    with plain_warnings():
        summary = qc_gen.generate(**options)
    _print_status(summary.levels)
    click.echo(f"Computed {summary.done} labels in {summary.seconds:.1f} s of CPU time; {options['output']} has them.")
    if summary.others:
        click.echo(f"It also holds {summary.others} other frames from earlier runs, which training will use too.")
    if summary.failed:
        raise click.ClickException(f"{summary.failed} labels failed, as listed above. --retry-failed tries them again.")


@click.command()
@click.argument("store", type=INPUT_FILE)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every failed and jumping frame.")
def status_command(store: Path, as_json: bool) -> None:
    """Show what is done, failed (and why) and pending in STORE, and its CPU time, per level."""
    levels = qc_gen.status(store)
    if as_json:
        click.echo(json.dumps({name: _plain(level) for name, level in levels.items()}, indent=2))
    else:
        _print_status(levels)


@click.command()
@click.argument("stores", type=INPUT_FILE, nargs=-1, required=True)
@store_option
def merge_command(stores: tuple[Path, ...], output: Path) -> None:
    """Add the frames and labels of STORES to one store. A frame that several of them hold is kept once."""
    qc_gen.merge(stores, output)
    _print_status(qc_gen.status(output))


def _plain(level: LevelStatus) -> dict[str, Any]:
    return dataclasses.asdict(level) | {"failed": level.failed, "jumps": [jump._asdict() for jump in level.jumps]}


def _print_status(levels: dict[str, LevelStatus]) -> None:
    row = f"{{:<{max(map(len, ['level', *levels]))}}} {{:>8}} {{:>8}} {{:>8}} {{:>8}} {{:>12}}".format
    click.echo(row("level", "done", "failed", "pending", "forces", "CPU seconds"))
    for name, level in levels.items():
        click.echo(row(name, level.done, level.failed, level.pending, level.forces, f"{level.seconds:.2f}"))
    for name, level in levels.items():
        for cause, frames in list(level.failures.items())[:SHOWN]:
            click.echo(f"{name} failed on {_frames(frames)}: {cause}.")
        if level.jumps:
            click.echo(
                f"{name} jumps by up to {max(jump.size for jump in level.jumps):.2f} eV against its neighbouring level "
                f"on {_frames(sorted({jump.frame for jump in level.jumps}))}. These labels are kept out of training; "
                "`omfml generate` with --keep-jumps lets them in."
            )


def _frames(indices: list[int]) -> str:
    more = f" and {len(indices) - SHOWN} more" * (len(indices) > SHOWN)
    return f"frame{'s' * (len(indices) > 1)} {', '.join(map(str, indices[:SHOWN]))}{more} (counted from 0)"
