"""A training epoch beside PyTorch Geometric's SchNet of the same size, and prediction through each interface.

python benchmarks/network_speed.py DATA_FOLDER PEER_PYTHON

PEER_PYTHON is the interpreter of an environment with torch and torch_geometric.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import OMFML, per_call, print_table, timed

from omfml_ase import OMFMLCalculator, train
from qc_gen.base.frames import Frames
from qc_gen.base.read import as_frames
from qc_gen.base.write import write_frames

CASES = {"qm9": 2000, "oe62": 500}
PEER = Path(__file__).with_name("network_peer.py")


def epoch_seconds(frames: Frames, pooling: str) -> tuple[float, int]:
    """Of one more epoch in `train`, validation included; and the molecules that it learns from."""
    fit = partial(train, frames, property="homo", method="nn", pooling=pooling)
    short, long = (timed(partial(fit, epochs=epochs), 2) for epochs in (1, 5))
    return (long[0] - short[0]) / 4, len(frames) - long[1].info["network"]["validation"]


def epoch_row(frames: Frames, name: str, python: str, scratch: Path) -> list[object]:
    (average, count), (weighted, _) = epoch_seconds(frames, "average"), epoch_seconds(frames, "wa")
    part = frames.take(np.arange(count))
    np.savez(scratch / "peer.npz", numbers=part.numbers, positions=part.positions, offsets=part.offsets)
    printed = subprocess.run([python, PEER, scratch / "peer.npz"], capture_output=True, check=True).stdout
    plain, tuned = map(float, printed.split())
    return [name, count, plain, tuned, average, weighted, min(plain, tuned) / average, min(plain, tuned) / weighted]


def serving_row(frames: Frames, name: str, scratch: Path) -> list[object]:
    model = train(frames.take(np.arange(300)), property="homo", method="nn", epochs=1)
    frames = frames.take(
        np.flatnonzero(np.logical_and.reduceat(np.isin(frames.numbers, model.baseline.elements), frames.offsets[:-1]))
    )
    model.save(scratch / "model.omfml")
    write_frames(scratch / "frames.xyz", frames)
    command = [OMFML, "predict", scratch / "model.omfml", scratch / "frames.xyz"]
    calculator, images = OMFMLCalculator(model, guard=False), [frames.atoms(index) for index in range(100)]
    return [
        name,
        len(frames),
        timed(partial(model.predict, frames, guard=False), 2)[0],
        timed(partial(subprocess.run, command, capture_output=True, check=True), 2)[0],
        1000 * per_call(lambda index: calculator.get_property("homo", images[index]), len(images)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("python")
    options = parser.parse_args()
    sets = {name: as_frames(options.folder / name / "train.xyz.gz") for name in CASES}
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            ["Data", "Molecules", "Peer (s)", "Peer on oneDNN", "average", "wa", "Ratio, average", "Ratio, wa"],
            (
                epoch_row(sets[name].take(np.arange(count)), name, options.python, Path(scratch))
                for name, count in CASES.items()
            ),
        )
        print_table(
            ["Data", "Molecules", "Python (s)", "Command (s)", "Calculator (ms each)"],
            (serving_row(frames, name, Path(scratch)) for name, frames in sets.items()),
        )


if __name__ == "__main__":
    main()
