"""The share of a run's time that planning and training take, with a budget of one CPU-hour.

    python benchmarks/planning_overhead.py DATA

The run replays the 1024 frames of DATA/methanol with cheap stand-in labels, at prices that let the hour buy forces on
as many frames as a kernel matrix holds. Dearer labels would be fewer, and quicker to train on.
"""

import tempfile
from pathlib import Path

import click
import numpy as np
from planning_replay import replay

from omfml_ase.campaign.config import Config
from qc_gen import generate
from qc_gen.base.read import as_frames

# Level -> the seconds that it is charged with forces. Without them it is charged half.
PRICES = {"gfn1-xtb": 0.15, "gfn2-xtb": 0.5, "hf/sto-3g": 3.0}
RESERVED = 64


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--budget", default="1h", show_default=True)
def main(data: Path, budget: str) -> None:
    frames, (*cheaper, target) = as_frames(data / "methanol" / "train.xyz.gz"), PRICES
    with tempfile.TemporaryDirectory() as folder:
        generate(frames, cheaper, Path(folder, "xtb.db"), forces=True)
        more = as_frames(Path(folder, "xtb.db"))
    frames.info |= more.info
    frames.arrays |= more.arrays
    for level, price in PRICES.items():
        frames.info[f"force_seconds@{level}"] = np.full(len(frames), price)
        frames.info[f"seconds@{level}"] = np.full(len(frames), price / 2)
    config = Config.model_validate({"molecule": "given", "target": target, "cheaper": cheaper, "budget": budget})
    run = replay(config, frames, np.arange(len(frames))[-RESERVED:], print)
    print(f"{run.result.notes[0]}\nLabels: {run.seconds:.0f} CPU s. Planning and training: {run.work:.0f} CPU s.")
    print(f"Their share on one core: {run.work / (run.work + run.seconds):.1%}")


if __name__ == "__main__":
    main()
