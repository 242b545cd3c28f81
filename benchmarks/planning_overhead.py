"""The share of a run's time that planning and training take, with a budget of one CPU-hour.

    python benchmarks/planning_overhead.py DATA

The run replays DATA/formaldehyde, which has 3501 frames with forces at three levels but no times. It is charged the
times of DATA/methanol's cheapest, second dearest and dearest level. Those are far below the real ones, so the hour buys
as many labels as a kernel matrix holds, which is the worst case.
"""

from pathlib import Path

import click
import numpy as np
from planning_replay import replay

from omfml_ase.campaign.config import Config
from qc_gen.base.read import as_frames

CHARGED_AS = {
    "b3lyp5/cc-pvdz": "hf/sto-3g",
    "mp2/aug-cc-pvtz": "mp2/cc-pvdz",
    "ccsd(t)-f12/aug-cc-pvtz": "ccsd(t)/cc-pvdz",
}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--budget", default="1h", show_default=True)
def main(data: Path, budget: str) -> None:
    frames, timed = (as_frames(data / name / "train.xyz.gz") for name in ("formaldehyde", "methanol"))
    for level, other in CHARGED_AS.items():
        for kind in ("seconds", "force_seconds"):
            if f"{kind}@{other}" in timed.info:
                frames.info[f"{kind}@{level}"] = np.full(len(frames), np.nanmean(timed.info[f"{kind}@{other}"]))
    *cheaper, target = CHARGED_AS
    config = Config.model_validate(
        {"molecule": "given", "target": target, "cheaper": cheaper, "forces": cheaper, "budget": budget}
    )
    run = replay(config, frames, np.flatnonzero(frames.has(f"energy@{target}"))[-64:], print)
    print(f"{run.result.notes[0]}\nLabels: {run.seconds:.0f} CPU s. Planning and training: {run.work:.0f} CPU s.")
    for cores in (1, 2):
        share = run.work / (run.work + run.seconds / cores)
        print(f"Share of the wall time, with {cores} cores for the labels and one for the rest: {share:.1%}")


if __name__ == "__main__":
    main()
