"""PySCF's molecule, with the core potentials that its basis was made for."""

import re
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyscf
from ase.data import chemical_symbols
from pyscf import gto
from pyscf.lib.exceptions import BasisNotFoundError

from qc_gen.base.errors import InputError
from qc_gen.jobs import Job
from qc_gen.levels import Level

# Every initial guess would search the large ANO file again, which takes longer than a small SCF.
gto.basis.load = cache(gto.basis.load)
# Any `getattr` that misses on a PySCF object imports the module of this name, and with it all of PySCF: 0.6 s.
pyscf.__all__ = []

# A basis that binds less than this share of the 1s energy is for valence electrons. Even STO-2G binds more.
CORE_SHARE = 0.95
_ECP_FAMILY = re.compile(r"ccecp(?:he|reg|28|36)?|bfd")
# Bases that PySCF lists without their ECP -> one of the same family that has it.
_RELATIVES = {"def2": "def2-svp", "ccp.*zpp$": "cc-pvdz-pp"}


def molecule(job: Job, level: Level, memory: int) -> Any:
    """The job's molecule in the level's basis, which may use `memory` bytes."""
    template = _template(tuple(job.numbers.tolist()), job.charge, job.multiplicity, level.basis, level.cart)
    mol = template.set_geom_(job.positions, inplace=False)
    mol.max_memory = memory / 1e6
    return mol


@lru_cache(maxsize=64)
def _template(numbers: tuple[int, ...], charge: int, multiplicity: int, basis: str, cart: bool) -> Any:
    ecp = {chemical_symbols[number]: found for number in set(numbers) if (found := core_potential(basis, number))}
    atoms = [(chemical_symbols[number], (index, 0, 0)) for index, number in enumerate(numbers)]
    return gto.M(atom=atoms, basis=basis, ecp=ecp, cart=cart, charge=charge, spin=multiplicity - 1, verbose=0)


@cache
def core_potential(basis: str, number: int) -> Any:
    """The ECP that belongs to a basis for one element, or None if the basis describes all its electrons."""
    symbol, plain = chemical_symbols[number], re.sub("[-_]", "", basis)
    has_core = (number <= 2 or _bound_share(basis, number) > CORE_SHARE) and "gth" not in plain
    family = _ECP_FAMILY.match(plain)
    if has_core and number <= 10 and not family:
        return None
    names = [basis, plain.removeprefix("aug"), gto.bse_predefined_ecp(basis, symbol)[0]]
    names += [name for pattern, name in _RELATIVES.items() if re.search(pattern, plain)]
    for name in [family[0]] if family else filter(None, names):
        try:
            if found := gto.basis.load_ecp(name, symbol):
                return found
        except (BasisNotFoundError, TypeError, OSError):  # PySCF's answers for bases that are not in one text file
            continue
    if not has_core:
        raise InputError(
            f"The basis {basis} has no core functions for {symbol} that suit a non-relativistic calculation, and no "
            "core potential goes with it. Choose another, such as def2-svp."
        )
    return None


def _bound_share(basis: str, number: int) -> float:
    """The energy of one electron at the bare nucleus in this basis, over the exact -Z^2 / 2."""
    atom = gto.M(atom=[(number, (0, 0, 0))], basis=basis, spin=number % 2, verbose=0)
    weights, vectors = np.linalg.eigh(atom.intor("int1e_ovlp"))
    orthogonal = vectors[:, weights > 1e-8] / np.sqrt(weights[weights > 1e-8])
    hamiltonian = orthogonal.T @ (atom.intor("int1e_kin") + atom.intor("int1e_nuc")) @ orthogonal
    return float(np.linalg.eigvalsh(hamiltonian)[0] / (-(number**2) / 2))
