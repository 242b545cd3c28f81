"""`sample`, and its choice of a method."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms

from qc_gen.base.errors import InputError, unknown
from qc_gen.base.frames import Frames
from qc_gen.base.progress import progress
from qc_gen.base.resources import available_cores
from qc_gen.base.trajectory import Selection
from qc_gen.nesting import ranking
from qc_gen.notices import report
from qc_gen.request import unlabelled
from qc_gen.sampling.chemistry import CANDIDATES, WINDOW, Entry, conformers
from qc_gen.sampling.paths import path_points
from qc_gen.sampling.sources import Source, read_source
from qc_gen.sampling.walkers import Walk, Walker, walk

METHODS = ("broad", "md", "wigner", "path", "pick", "relax", "embed")
MAX_FRAMES = 1_000_000
MAX_CONFORMERS = 100
MAX_KELVIN = 20_000.0
FRAMES_PER_WALKER = 32
# A file with more structures is a trajectory, whose frames are not to be replaced by xTB's unless that is asked for.
MAX_STARTS = 19
# `farthest` chooses its frames from this many times as many thermal ones.
OVERSAMPLING = 4


def sample(molecule: Source, n: int | None = None, temperature: float = 300.0, **options: Any) -> list[Atoms]:
    """Geometries as ASE's Atoms. `sample_frames` describes the arguments."""
    frames = sample_frames(molecule, n, temperature, **options)
    return [frames.atoms(index) for index in range(len(frames))]


def sample_frames(
    molecule: Source,
    n: int | None = None,
    temperature: float = 300.0,
    *,
    seed: int = 0,
    method: str | None = None,
    pick: str | None = None,
    charge: int | None = None,
    multiplicity: int | None = None,
    selection: Selection | None = None,
    workers: int | None = None,
) -> Frames:
    """Geometries to label, with their charge, multiplicity and name. What is left out raises a `SamplingWarning`.

    Parameters
    ----------
    molecule
        A file, a name from `ase.build.molecule`, SMILES, a list of SMILES, ``localorb:N``, or one or more Atoms.
    n
        The number of frames; for ``relax`` and ``embed``, of conformers per molecule.
    temperature
        In Kelvin.
    method
        ``broad``: xTB dynamics at 1 to 2 times the temperature, with torsions at 3 times, so that later dynamics at
        the temperature stays inside the data. ``md``: the Boltzmann distribution. ``wigner``: harmonic, with zero-point
        motion. ``path``: around a reaction path through the structures. ``pick``: some of the given frames.
        ``relax``: each molecule at its xTB minimum. ``embed``: at its force-field minimum. By default a list of
        molecules is relaxed, 20 or more structures, more than `n` or a range of them are picked from, and anything
        else starts ``broad`` runs.
    pick
        ``farthest`` keeps the most varied frames. A trajectory also takes ``random`` and ``first``; by default its
        frames are evenly spaced.
    selection
        What to read of a trajectory.
    """
    _check(n, temperature, method)
    selection = selection or Selection()
    source = read_source(molecule, selection, seed)
    method = method or _default_method(source, n, selection)
    state = (selection.charge if charge is None else charge, multiplicity or selection.multiplicity)
    if method == "relax":
        return _relax(source, n or 1, seed, state, workers)
    if method == "embed":
        if isinstance(source, Frames):
            raise InputError("--method embed needs bonds, and structures give none. Give SMILES, or an SDF file.")
        return _joined([start for _, start in _screened(source, n or 1, seed, state, workers)])
    starts = unlabelled(source if isinstance(source, Frames) else _embed_all(source, seed), *state)
    if method == "pick":
        return _pick(starts, n or len(starts), pick, seed)
    if n is None:
        raise InputError("The number of frames is not given. Give it with -n.")
    if pick != "farthest":
        return _thermal(starts, n, temperature, seed, method, workers)
    return _pick(_thermal(starts, OVERSAMPLING * n, temperature, seed, method, workers), n, pick, seed)


def _check(n: int | None, temperature: float, method: str | None) -> None:
    if method is not None and method not in METHODS:
        raise unknown("sampling method", method, METHODS)
    if n is not None and not 1 <= n <= MAX_FRAMES:
        raise InputError(f"Cannot sample {n} frames. Ask for 1 to {MAX_FRAMES:,}.")
    if not (0 < temperature <= MAX_KELVIN or (temperature == 0 and method == "wigner")):
        raise InputError(f"The temperature is {temperature} K. Give one above 0 and up to {MAX_KELVIN:,.0f} K.")


def _default_method(source: Frames | list[Entry], n: int | None, selection: Selection) -> str:
    if isinstance(source, list):
        listed = source[0].where.startswith(("line", "rec", "item"))
        return "relax" if len(source) > 1 or (n is None and listed) else "broad"
    ranged = selection.frames != Selection().frames
    return "pick" if len(source) > 1 and (len(source) > min(n or 0, MAX_STARTS) or ranged) else "broad"


def _embed_all(entries: list[Entry], seed: int) -> Frames:
    parts = []
    for entry in entries:
        try:
            parts.append(conformers(entry, CANDIDATES, seed, WINDOW))
        except InputError as error:
            raise InputError(f"Cannot sample {entry.name[:80]}: {error}.") from None
    return Frames.concatenate(parts)


def _pick(frames: Frames, count: int, pick: str | None, seed: int) -> Frames:
    if count > len(frames):
        raise InputError(
            f"{count} frames are asked for, but only {len(frames)} are there. Lower -n or the stride, or give "
            "--method broad to start thermal runs from them."
        )
    evenly = np.arange(count) * len(frames) // count
    return frames.take(np.sort(ranking(frames, pick, seed, count)[:count]) if pick else evenly)


def _thermal(starts: Frames, count: int, temperature: float, seed: int, method: str, workers: int | None) -> Frames:
    if starts.sizes.min() < 2:
        raise InputError("A single atom has no geometry to sample. Give a molecule.")
    starts = replace(starts, info={key: starts.info[key] for key in starts.info.keys() - {"time", "time_fs", "frame"}})
    walkers = _walkers(starts, count, temperature, seed, method)
    walks = walk(walkers, count, workers, stop_early=True)
    if walks[-1].cause:
        raise InputError(
            f"Cannot sample the molecule at {temperature:g} K: {walks[-1].cause}. "
            "Lower the temperature, or check the structure, its charge and its multiplicity."
        )
    if broken := sum(each.broken for each in walks):
        report(f"Bonds broke or formed, or a cluster came apart, in {broken} frames. Others were drawn in their place.")
    return Frames.concatenate([_frames(*pair) for pair in zip(walkers, walks, strict=True)])


def _walkers(starts: Frames, count: int, temperature: float, seed: int, method: str) -> list[Walker]:
    share = -(-count // len(starts))
    size = share if method == "wigner" else min(FRAMES_PER_WALKER, share)
    if method == "path":
        size, (points, tangents) = FRAMES_PER_WALKER, path_points(starts, count)
    walkers = []
    for number, first in enumerate(range(0, count, size)):
        start, part, key = starts.take([number % len(starts)]), slice(first, first + size), (seed, number)
        if method == "path":
            start = replace(starts.take([0]), positions=points[first])
            walkers.append(Walker("along_path", start, (points[part], tangents[part], temperature, key)))
        elif method == "wigner":
            walkers.append(Walker("wigner", start, (min(size, count - first), temperature, key)))
        else:
            walkers.append(Walker("dynamics", start, (min(size, count - first), temperature, key, method == "broad")))
    return walkers


def _frames(walker: Walker, result: Walk) -> Frames:
    copies = walker.start.take(np.zeros(len(result.positions), dtype=int))
    return replace(copies, positions=np.concatenate(result.positions), info=dict(sorted(copies.info.items())))


def _relax(source: Frames | list[Entry], count: int, seed: int, state: tuple, workers: int | None) -> Frames:
    """Each structure, or `count` conformers of each molecule, at its minimum. One that fails is left out."""
    if isinstance(source, Frames):
        starts = [(f"frame {index}", unlabelled(source.take([index]), *state)) for index in range(len(source))]
    else:
        starts = _screened(source, count, seed, state, workers)
    walkers = [Walker("relaxed", start) for _, start in starts]
    walks = walk(walkers, len(walkers), workers, stop_early=False) if walkers else []
    for (where, _), each in zip(starts, walks, strict=True):
        if each.cause:
            report(f"Skipped {where}: {each.cause.rstrip('.')}.")
    return _joined([_frames(walker, each) for walker, each in zip(walkers, walks, strict=True) if not each.cause])


def _joined(parts: list[Frames]) -> Frames:
    if not parts:
        raise InputError("None of the molecules could be used. The warnings say why.")
    return Frames.concatenate(parts)


def _screened(
    entries: list[Entry], count: int, seed: int, state: tuple, workers: int | None
) -> list[tuple[str, Frames]]:
    if count > MAX_CONFORMERS:
        raise InputError(
            f"For a list of molecules, -n counts the conformers of each, and {count} is over the limit of "
            f"{MAX_CONFORMERS}. Leave it out for one each, or give --method broad for {count} thermal frames in all."
        )

    def embed(entry: Entry) -> Frames | Exception:
        try:
            return unlabelled(conformers(entry, count, seed), *state)
        except (InputError, RuntimeError, ValueError) as error:
            return error

    starts = []
    # RDKit releases the interpreter lock while it embeds and optimizes.
    with progress("Embedding", len(entries)) as advance, ThreadPoolExecutor(workers or available_cores()) as pool:
        for number, (entry, frames) in enumerate(zip(entries, pool.map(embed, entries), strict=True)):
            where = f"{entry.name[:80]} ({entry.where})"
            if isinstance(frames, Exception):
                report(f"Skipped {where}: {frames}.")
            else:
                frames.info["group"] = np.full(len(frames), float(number))
                starts += [(where, frames.take([index])) for index in range(len(frames))]
            advance(1)
    return starts
