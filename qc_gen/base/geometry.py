"""What positions say: which atoms are bonded, where a wrapped molecule is whole, and whether it can be real."""

from typing import TYPE_CHECKING

import numpy as np
from ase.data import atomic_names, chemical_symbols, covalent_radii
from ase.units import Bohr
from numpy.typing import ArrayLike

from qc_gen.base.errors import FrameError, located
from qc_gen.base.keys import Array

if TYPE_CHECKING:
    from qc_gen.base.frames import Frames

MAX_ATOMS = 2000
# Angstrom beyond the sum of two covalent radii. Hot bonds stretch by up to 0.3 and second neighbours begin near 0.7.
# The margin is added rather than multiplied, because the short bonds to hydrogen swing the most.
BOND_MARGIN = 0.45
# Molecules in liquids and crystals touch at less than this: 2.6 A for H...H, 3.5 A for C...C.
CONTACT_MARGIN = 2.0

_NOBLE = (2, 10, 18, 36, 54, 86)
# Elements whose symbol in capitals is also a force field's name for an atom of H, C, N, O, P or S.
_LOOKALIKE = np.array([len(symbol) == 2 and symbol[0] in "HCNOPS" for symbol in chemical_symbols])
_INSIST = "If the geometry is meant as it is, pass --no-check (check=False in Python)."


def bonded(numbers: ArrayLike, positions: Array) -> Array:
    """Which atoms are bonded: bool (..., atoms, atoms), from (..., atoms) numbers and (..., atoms, 3) positions."""
    distances, radii = _pairs(np.asarray(numbers), positions)
    return distances < radii + BOND_MARGIN


def _pairs(numbers: Array, positions: Array) -> tuple[Array, Array]:
    """The distance (infinite from an atom to itself) and the sum of the covalent radii of all pairs."""
    squares = sum((x[..., :, None] - x[..., None, :]) ** 2 for x in np.moveaxis(positions, -1, 0))
    radii = covalent_radii[numbers]
    return np.sqrt(squares + np.diag(np.full(radii.shape[-1], np.inf))), radii[..., :, None] + radii[..., None, :]


def make_whole(numbers: ArrayLike, positions: Array, cell: ArrayLike, pbc: ArrayLike) -> Array:
    """The positions of a molecule or cluster with its atoms moved together by lattice vectors; the first stays.

    Parameters
    ----------
    numbers, positions, cell : (atoms,), (atoms, 3), (3, 3)
        Each may have one leading axis of frames.
    pbc : (3,)

    Raises
    ------
    FrameError
        If the atoms touch their own periodic images, as in a crystal, a chain or a liquid.
    """
    cell = np.asarray(cell)
    periodic = np.asarray(pbc, dtype=bool) & cell.reshape(-1, 3, 3)[0].any(axis=1)
    if not periodic.any():
        return positions
    lattice, radii = cell[..., periodic, :], covalent_radii[np.asarray(numbers)]
    try:
        metric = np.linalg.inv(lattice @ lattice.mT)
    except np.linalg.LinAlgError:
        raise FrameError(0, "the periodic cell has no volume. Correct it, or set pbc to false.") from None
    # Cut each direction in its widest empty slab. If all the slabs are wider than a contact, nothing was cut through.
    fractions = positions @ (lattice.mT @ metric)
    ordered = np.sort(fractions % 1, axis=-2)
    gaps = np.concatenate([ordered[..., 1:, :], ordered[..., :1, :] + 1], axis=-2) - ordered
    widest = gaps.max(axis=-2, keepdims=True)
    shifts = np.floor(fractions - (ordered * (gaps == widest)).max(axis=-2, keepdims=True) - widest / 2)
    whole = positions - (shifts - shifts[..., :1, :]) @ lattice
    tight = widest[..., 0, :] ** 2 < (2 * radii.max() + CONTACT_MARGIN) ** 2 * metric.diagonal(0, -2, -1)
    if tight.any():
        each = whole.reshape(-1, *whole.shape[-2:])
        radii, cell = np.broadcast_to(radii, each.shape[:2]), np.broadcast_to(cell, (len(each), 3, 3))
        for index in np.flatnonzero(tight.any(axis=-1)):
            with located([index]):
                each[index] = _follow_contacts(radii[index], each[index], cell[index], periodic)
    return whole


def _follow_contacts(radii: Array, positions: Array, cell: Array, periodic: Array) -> Array:
    """`make_whole` in a tight cell: walk from atom to touching atom, and see whether a walk ends in another image."""
    from ase.geometry import complete_cell, find_mic
    from ase.neighborlist import primitive_neighbor_list

    cell = complete_cell(cell * periodic[:, None])
    refusal = FrameError(
        0,
        "the system is periodic: its atoms touch their own images across the cell. Only isolated molecules and "
        "clusters can be used. Enlarge the cell, set pbc to false, or select one molecule (predict and sample take "
        "--select and --per-residue).",
    )
    if len(radii) > MAX_ATOMS or np.linalg.norm(cell[periodic], axis=1).min() < CONTACT_MARGIN:
        raise refusal
    first, second, steps = primitive_neighbor_list("ijS", periodic, cell, positions, list(radii + CONTACT_MARGIN / 2))
    shifts, placed = np.zeros_like(positions), np.arange(len(radii)) == 0
    while not placed.all():
        edges = np.flatnonzero(placed[first] & ~placed[second])
        if len(edges):
            shifts[second[edges]], placed[second[edges]] = shifts[first[edges]] + steps[edges], True
        else:  # Another piece of a cluster: take its image nearest to what is placed.
            atom = placed.argmin()
            away = positions[atom] - (positions + shifts @ cell)[placed].mean(axis=0)
            shifts[atom], placed[atom] = np.rint((find_mic(away, cell, periodic)[0] - away) @ np.linalg.inv(cell)), True
    if (shifts[first] + steps != shifts[second]).any():
        raise refusal
    return positions + shifts @ cell


def check_plausible(frames: "Frames") -> None:
    """Refuse frames in Bohr or nanometres, with atoms on top of each other, or with atom names read as elements."""
    if frames.sizes.max() > MAX_ATOMS:
        cause = f"there are {frames.sizes.max()} atoms, and the limit is {MAX_ATOMS}. Select one molecule."
        raise FrameError(frames.sizes.argmax(), cause)
    in_bohr = np.zeros(len(frames), dtype=bool)
    for indices, atoms in frames.batches():
        numbers = frames.numbers[atoms]
        distances, radii = _pairs(numbers, frames.positions[atoms])
        with located(indices):
            _check_contacts(numbers, distances, distances / radii)
        # No bond of a usual length, and every atom bonded once the numbers are taken as Bohr.
        unbonded = (distances > 1.35 * radii).all(axis=(1, 2)) & ~np.isin(numbers, _NOBLE).any(axis=1)
        in_bohr[indices] = unbonded & ((distances * Bohr - radii).min(axis=2).max(axis=1) < BOND_MARGIN)
    # A diatomic's dissociation curve passes through such distances, so it takes all its frames to tell.
    suspects = np.flatnonzero(in_bohr & ((frames.sizes > 2) | in_bohr.all()))
    if len(suspects):
        raise FrameError(
            suspects[0],
            "the distances are implausible: no two atoms are close enough for a bond. The coordinates may be in Bohr; "
            f"multiply them by {Bohr:.6f} to get Angstrom. {_INSIST}",
        )


def _check_contacts(numbers: Array, distances: Array, ratios: Array) -> None:
    """Refuse atoms that are too close for their elements. `ratios` are the distances over the sums of radii."""
    nearest = ratios.min(axis=2)
    misread = _LOOKALIKE[numbers] & (nearest < 0.66)
    if (inert := np.isin(numbers, (2, 10))).any():  # HE and NE are small, but never bonded to carbon or nitrogen
        misread |= inert & ((ratios < 1.25) & np.isin(numbers, (6, 7))[:, None, :]).any(axis=2)
    wrong = misread | (nearest < 0.5)
    if not wrong.any():
        return
    frame = wrong.any(axis=1).argmax()
    atom = (misread if misread[frame].any() else wrong)[frame].argmax()
    other = ratios[frame, atom].argmin()
    symbol, neighbour = (chemical_symbols[number] for number in numbers[frame, [atom, other]])
    distance = distances[frame, atom, other]
    if nearest[frame].max() < 0.16 and distance > 0.05:
        cause = "The coordinates may be in nanometres; multiply them by 10 to get Angstrom."
    elif misread[frame, atom] and distance > 0.5:
        element = atomic_names[numbers[frame, atom]].lower()
        cause = f"If {symbol.upper()} is an atom name, it was read as {element}: write {symbol[0]} in its place."
    else:
        cause = "Look for an atom that is listed twice, or a mistyped coordinate."
    pair = f"atoms {atom + 1} ({symbol}) and {other + 1} ({neighbour}), counted from 1,"
    raise FrameError(frame, f"{pair} are implausibly close: {distance:.2f} A. {cause} {_INSIST}")
