"""`omfml evaluate`."""

import json
from pathlib import Path
from typing import Any

import click

from omfml_ase.cli.options import INPUT_FILE, OUTPUT_FILE, seed_option
from qc_gen.base.files import check_output


@click.command("evaluate")
@click.argument("path", metavar="MODEL", type=INPUT_FILE)
@click.argument("test", type=INPUT_FILE)
@click.option("--given", multiple=True, metavar="LEVEL", help="Use the frames' own labels at this cheaper level.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, in eV and Angstrom.")
@click.option("--report", type=OUTPUT_FILE, help="Write the diagnostics and their figures to this HTML file.")
@click.option("--data", type=INPUT_FILE, help="The training data: compare its levels, and train again without each.")
@click.option("--validation", type=INPUT_FILE, help="With --data: the validation set that the model was trained with.")
@seed_option
def evaluate_command(
    path: Path,
    test: Path,
    given: tuple[str, ...],
    as_json: bool,
    report: Path | None,
    data: Path | None,
    validation: Path | None,
    seed: int,
) -> None:
    """Measure a model's error on frames with target-level labels."""
    from omfml_ase.evaluation import evaluate
    from omfml_ase.modelfile import load
    from omfml_ase.summary import describe_errors

    if validation and not data:
        raise click.UsageError("--validation is used to train again, which needs --data. Give both, or neither.")
    if report:
        check_output(report, path, test, data, validation)
    model = load(path)
    evaluation, hierarchy = evaluate(model, test, given=given), None
    summary: dict[str, Any] = evaluation.summary()
    texts = [describe_errors(summary, model.unit)]
    if data:
        from omfml_ase.diagnostics.hierarchy import study_hierarchy
        from omfml_ase.diagnostics.tables import describe_hierarchy

        hierarchy = study_hierarchy(model, data, evaluation.frames, validation, seed)
        summary["levels"] = hierarchy.summary()
        texts.append(describe_hierarchy(hierarchy, model.unit))
    if report:
        from omfml_ase.report import write_report

        write_report(report, model, evaluation, hierarchy)
        texts.append(f"Wrote {report}")
    click.echo(json.dumps(summary) if as_json else "\n\n".join(texts))
