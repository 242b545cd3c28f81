"""The geometries that each level still needs, as files for another program."""

import re
from collections.abc import Iterator
from pathlib import Path
from string import Template

import numpy as np
from ase.symbols import Symbols

from qc_gen.base.counts import LevelCounts, level_counts
from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike, open_text, writing_text
from qc_gen.base.frames import Array, Frames
from qc_gen.base.progress import progress
from qc_gen.base.store import identities
from qc_gen.base.xyz import is_xyz

LISTING = "needed.txt"
_XYZ = "$atoms\ncharge=$charge multiplicity=$multiplicity name=$name\n$geometry\n"


def needed_frames(frames: Frames, levels: LevelCounts, property: str = "energy", seed: int = 0) -> dict[str, Array]:
    """Level -> the frames to compute so that it has its count, within the frames of the cheaper levels.

    Importing some of the results does not change which others are asked for.
    """
    counts = level_counts(levels)
    have = {level: frames.has(f"{property.lower()}@{level}") for level in counts}
    luck = np.random.default_rng(seed).permutation(len(frames))
    needed, cheaper = {}, np.zeros(len(frames), dtype=int)
    for place, (level, count) in enumerate(counts.items()):
        if (count or 0) > len(frames):
            raise InputError(f"{level} is to have {count} frames, but there are only {len(frames)}. Ask for fewer.")
        dearer = sum((have[other].astype(int) for other in list(counts)[place + 1 :]), np.zeros(len(frames), dtype=int))
        missing = [index for index in np.lexsort((luck, -cheaper, -dearer)) if not have[level][index]]
        needed[level] = np.sort(np.array(missing[: max(0, (count or len(frames)) - have[level].sum())], dtype=int))
        cheaper += have[level]
        cheaper[needed[level]] += 1
    return needed


def write_needed(
    frames: Frames, needed: dict[str, Array], folder: PathLike, template: PathLike | None = None
) -> dict[str, Path]:
    """Write one file per geometry into a folder per level, with a list of them in `LISTING`. Returns those folders.

    A file's name depends on its geometry, charge and multiplicity alone. It is XYZ, or the `template` with $geometry,
    $charge, $multiplicity, $atoms and $name filled in.
    """
    text, suffix = (_template(Path(template)), Path(template).suffix) if template else (_XYZ, ".xyz")
    if Path(folder).is_file() or is_xyz(Path(folder)):
        raise InputError(f"The geometries get a file each, so {folder} must be a folder. Give a folder's name.")
    if template and len(needed) > 1:
        raise InputError("A template is the input for one level. Choose that level with --only.")
    folders = {
        level: Path(folder) / re.sub(r"[^a-z0-9+-]+", "_", level.replace("*", "s")).strip("_") for level in needed
    }
    if len(set(folders.values())) < len(folders):
        raise InputError(f"Some of the levels {', '.join(needed)} would share a folder. Export each with --only.")
    with progress("Writing geometries", sum(map(len, needed.values()))) as advance:
        for level, indices in needed.items():
            folders[level].mkdir(parents=True, exist_ok=True)
            names = []
            for fields in _fields(frames.take(indices)) if len(indices) else ():
                names.append(f"{fields['name']}{suffix}")
                _write(folders[level] / names[-1], Template(text).safe_substitute(fields))
                advance(1)
            _write(folders[level] / LISTING, "".join(f"{name}\n" for name in dict.fromkeys(names)))
    return folders


def _template(path: Path) -> str:
    with open_text(path) as (file, _):
        text = file.read(10**6)
    if "geometry" not in Template(text).get_identifiers():
        raise InputError(f"The template {path} has no $geometry. Put it where the atoms' lines belong.")
    return text


def _fields(frames: Frames) -> Iterator[dict[str, object]]:
    """What a template may name, for each frame."""
    states = zip(identities(frames), frames.charges, frames.multiplicities, strict=True)
    for index, (identity, charge, multiplicity) in enumerate(states):
        symbols, positions = Symbols(frames.numbers[frames.span(index)]), frames.positions[frames.span(index)]
        lines = (f"{atom:2} {x:15.8f} {y:15.8f} {z:15.8f}" for atom, (x, y, z) in zip(symbols, positions, strict=True))
        yield {
            "name": f"{symbols.get_chemical_formula()}-{identity[:12]}",
            "atoms": len(symbols),
            "charge": charge,
            "multiplicity": multiplicity,
            "geometry": "\n".join(lines),
        }


def _write(path: Path, text: str) -> None:
    with writing_text(path) as file:
        file.write(text)
