"""Frontier orbitals, from any mean-field method."""

from collections.abc import Collection
from typing import Any

import numpy as np
from ase.units import Hartree

from qc_gen.base.frames import Array
from qc_gen.jobs import NoResult

DEGENERATE_HARTREE = 1e-5


def frontier(
    names: Collection[str], energies: Array, filled: Array, coefficients: Array, overlap: Array, owners: Array
) -> dict[str, Any]:
    """Those of ``homo``, ``lumo`` and ``homo_fraction`` that are among `names`.

    Parameters
    ----------
    energies, filled : (orbitals,)
        In Hartree, and whether each is occupied. The two spins of an open shell stand side by side.
    coefficients, overlap, owners : (functions, orbitals), (functions, functions), (functions,)
        `owners` is the atom of each basis function.
    """
    homo = energies[filled].max()
    values: dict[str, Any] = {"homo": homo * Hartree}
    if "lumo" in names:
        if filled.all():
            raise NoResult("the basis has no empty orbital, so there is no LUMO")
        values["lumo"] = energies[~filled].min() * Hartree
    if "homo_fraction" in names:
        # Loewdin populations, which are never negative. Degenerate orbitals mix freely, so they are averaged.
        weights, vectors = np.linalg.eigh(overlap)
        highest = coefficients[:, filled & (energies > homo - DEGENERATE_HARTREE)]
        orthogonal = (vectors * np.sqrt(weights.clip(0))) @ (vectors.T @ highest)
        values["homo_fraction"] = np.bincount(owners, (orthogonal**2).mean(axis=1))
    return {name: value for name, value in values.items() if name in names}
