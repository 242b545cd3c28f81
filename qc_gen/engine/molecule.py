"""PySCF's molecule, with the core potentials that its basis was made for."""

import re
from functools import cache, lru_cache
from typing import Any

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

_ECP_FAMILY = re.compile(r"ccecp(?:he|reg|28|36)?|bfd")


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
    tightest = max(row[0] for shell in gto.basis.load(basis, symbol) for row in shell[1:] if not isinstance(row, int))
    # A 1s orbital needs exponents of the order of Z^2; even STO-2G has 0.75 Z^2.
    has_core = number <= 2 or tightest > 0.5 * number**2
    family = _ECP_FAMILY.match(plain)
    if has_core and number <= 10 and not family and "gth" not in plain:
        return None
    for name in [family[0]] if family else [basis, plain.removeprefix("aug"), gto.bse_predefined_ecp(basis, symbol)[0]]:
        try:
            if name and (found := gto.basis.load_ecp(name, symbol)):
                return found
        except (BasisNotFoundError, TypeError, OSError):  # PySCF's answers for bases that are not in one text file
            continue
    if "gth" in plain or not has_core:
        raise InputError(
            f"The basis {basis} has no core functions for {symbol}, and no core potential goes with it. "
            "Choose another, such as def2-svp."
        )
    return None
