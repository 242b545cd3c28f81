"""`omfml train`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from omfml_ase.cli.options import INPUT_FILE, OUTPUT_FILE, levels_option, seed_option
from omfml_ase.descriptors import DESCRIPTORS
from omfml_ase.kernels import KERNELS
from omfml_ase.nn.options import POOLINGS, REPRESENTATIONS
from qc_gen.base.files import check_output

_MODEL_OPTIONS = (
    click.option("--property", help="What to learn. Default: energy, or the data's only property."),
    levels_option,
    click.option("--descriptor", help=f"{', '.join(DESCRIPTORS)}. For a network: {', '.join(REPRESENTATIONS)}."),
    click.option("--kernel", help=f"{', '.join(KERNELS)}."),
    click.option("--sigma", type=float, help="The kernel's width."),
    click.option("--regularization", type=float, help="Added to the kernel matrix's diagonal."),
    click.option("--validation", type=INPUT_FILE, help="Target-level frames for o-MFML's coefficients and the error."),
    click.option("--coefficients", help="How omfml fits them: ols, ridge[:ALPHA], lasso[:ALPHA], or a norm's p."),
    click.option("--forces", multiple=True, metavar="LEVEL", help="Use only these levels' forces. Default: all."),
    click.option("--no-forces", is_flag=True, help="Use no forces."),
    click.option("--symmetry/--no-symmetry", default=None, help="Sum over symmetric atom orders. On but for coulomb."),
    click.option("--pooling", help=f"Over atoms: {', '.join(POOLINGS)}. All but the first two need a network."),
    click.option("--features", type=int, help="A network's width. Default: 128."),
    click.option("--interactions", type=int, help="SchNet's depth. Default: 6."),
    click.option("--epochs", type=int, help="A network's most passes over the data. Default: 200, or 100 for soap."),
    click.option("--batch-size", type=int, help="Frames in each step of its training. Default: 50."),
    click.option("--learning-rate", type=float, help="At the start. Default: 0.001."),
    click.option("--alpha", type=float, help="The weight of the values in the loss of owa. Default: 0.1."),
    click.option("--beta", type=float, help="That of the fractions. Default: 1."),
    click.option("--time-limit", metavar="TIME", help="Take the best network after this wall time: 90s, 20m, 8h."),
    click.option("--device", help="Where a network trains: cpu (the default), cuda, cuda:1."),
    seed_option,
)


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that say what to fit and how. `train_keywords` turns them into those of `train`."""
    for option in reversed(_MODEL_OPTIONS):
        command = option(command)
    return command


def train_keywords(forces: tuple[str, ...], no_forces: bool, **options: Any) -> dict[str, Any]:
    """The values of `model_options`, as keywords of `train`."""
    if forces and no_forces:
        raise click.UsageError("--forces and --no-forces contradict each other. Give one of them.")
    options = {name: value for name, value in options.items() if value is not None}
    return {**options, "forces": forces or not no_forces}


@click.command("train")
@click.argument("data", type=INPUT_FILE)
@click.option("--method", default="auto", help="auto (the default), cokriging, omfml, mfml, krr or nn.")
@model_options
@click.option("--exact-limit", type=int, help="Labels per level beyond which the fit is iterative. Default: 20000.")
@click.option("--checkpoint", type=OUTPUT_FILE, help="An unfinished network's state. Default: OUTPUT.checkpoint.")
@click.option("-o", "--output", type=OUTPUT_FILE, default="model.omfml", show_default=True, help="The model file.")
def train_command(data: Path, output: Path, **options: Any) -> None:
    """Fit a model of the target level to a store or to labelled frames. What you leave out is chosen from the data."""
    from omfml_ase.summary import describe
    from omfml_ase.training import train

    check_output(output, data, options["validation"])
    if options["method"].lower() in ("auto", "nn"):
        options["checkpoint"] = options["checkpoint"] or output.with_name(f"{output.name}.checkpoint")
    model = train(data, **train_keywords(**options))
    model.save(output)
    click.echo(f"{describe(model)}\nWrote {output}")
