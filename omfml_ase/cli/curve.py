"""`omfml curve`."""

from pathlib import Path
from typing import Any

import click

from omfml_ase.cli.options import INPUT_FILE
from omfml_ase.cli.train import model_options, train_keywords
from qc_gen.base.files import check_output


@click.command("curve")
@click.argument("data", type=INPUT_FILE)
@click.option("--test", required=True, type=INPUT_FILE, help="Other frames, with target-level labels.")
@click.option("--method", "methods", multiple=True, help="krr, mfml, omfml, cokriging, nn. Default: the first three.")
@click.option("--baseline", "baselines", multiple=True, metavar="LEVEL", help="Start only from these. Default: each.")
@click.option("--size", "sizes", multiple=True, type=int, metavar="N", help="Target counts. Default: 2, 4, 8, ...")
@click.option("--scaling", default=2.0, show_default=True, help="A level's frames over the next's, without LEVEL:N.")
@click.option("--draws", default=10, show_default=True, help="Different nested draws to average over.")
@click.option("--only", help="localized or delocalized: test on the frames with such an orbital.")
@model_options
@click.option("--format", type=click.Choice(["png", "pdf", "svg"]), default="png", help="Of the figures.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="curves",
    show_default=True,
    help="A folder, or a .csv file that the figures go beside.",
)
def curve_command(data: Path, test: Path, methods: tuple[str, ...], format: str, output: Path, **options: Any) -> None:
    """Learning curves: the test error against target-level samples and against the CPU time of all labels.

    Counts in --level LEVEL:N set the last point, and the ratios between the levels at every point.
    """
    from omfml_ase.curves.compute import PAPER_METHODS, learning_curves
    from omfml_ase.diagnostics.tables import aligned

    if output.suffix.lower() != ".csv":
        output.mkdir(parents=True, exist_ok=True)
        output /= "curves.csv"
    check_output(output, data, test, options["validation"])
    curves = learning_curves(data, test, methods=methods or PAPER_METHODS, **train_keywords(**options))
    paths = curves.save(output, format)
    click.echo(f"Mean absolute error in m{curves.unit}, by training samples at {curves.levels[-1]}:")
    click.echo("\n".join([aligned(curves.table()), *curves.notes, f"Wrote {', '.join(map(str, paths))}"]))
