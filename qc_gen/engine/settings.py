"""What a level's name resolves to here. A level that cannot be run on some element is refused on the way."""

import hashlib
import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from qc_gen.base.errors import InputError, import_extra, unknown
from qc_gen.base.keys import FORCES
from qc_gen.jobs import Job
from qc_gen.levels import CORRELATED, XTB, Level

LAST_XTB_ELEMENT = 86
_WITH_D = re.compile(r"_(D3?|3C)$")
_FITTING_BASIS = re.compile(r"fit|cabs|[-_](opt)?ri$")
_COMMON_METHODS = ("hf", *CORRELATED, "pbe", "pbe0", "b3lyp", "cam-b3lyp", "wb97x", "r2scan", "b3lyp-d3bj", *XTB)


def resolve(levels: list[tuple[str, tuple[str, ...], list[int]]]) -> Iterator[dict[str, Any]]:
    """The settings of each (level, properties, atomic numbers), as they are stored."""
    for name, names, numbers in levels:
        level = Level.parse(name)
        yield _xtb_settings(level, numbers) if level.method == "xtb" else _pyscf_settings(level, names, numbers)


def _xtb_settings(level: Level, numbers: list[int]) -> dict[str, Any]:
    if max(numbers) > LAST_XTB_ELEMENT:
        raise InputError(f"{level.name} has no parameters for {chemical_symbols[max(numbers)]}. Choose another level.")
    return {"program": f"tblite {version('tblite')}", "method": {"hamiltonian": level.functional}, "elements": {}}


def _pyscf_settings(level: Level, names: tuple[str, ...], numbers: list[int]) -> dict[str, Any]:
    import pyscf

    if _FITTING_BASIS.search(level.basis):
        raise InputError(f"{level.basis} is an auxiliary basis. Name the orbital basis, with ~df for density fitting.")
    method: dict[str, Any] = {"cartesian": level.cart, "density_fitting": level.df, "conv": level.conv}
    if level.functional != "hf":
        method |= _functional(level, names)
    elements = {chemical_symbols[number]: _element(level, number) for number in numbers}
    return {"program": f"pyscf {pyscf.__version__}", "method": method, "elements": elements}


def _functional(level: Level, names: tuple[str, ...]) -> dict[str, Any]:
    from pyscf.dft import libxc
    from pyscf.scf import dispersion

    try:
        name, _, _ = dispersion.parse_dft(level.functional)
        exchange, parts = libxc.parse_xc(name)
        correction = dispersion.parse_disp(level.functional)
    except NotImplementedError:
        raise InputError(f"PySCF does not support {level.functional}. Try wb97x-d3bj, wb97x-v or pbe0.") from None
    except (KeyError, ValueError, IndexError, AssertionError):
        parts = ()
    # PySCF reads an unknown dash as a minus sign, and a number as an index into libxc.
    if (
        (not parts and not level.functional.startswith("hf-d"))
        or any(weight < 0 for _, weight in parts)
        or name.isdigit()
    ):
        raise InputError(f"{unknown('method', level.functional, _COMMON_METHODS)} Any libxc functional is accepted.")
    if re.search(r"b2(gp|k|t)?-?plyp|xyg|dsd|-dh|qidh|pwpb", name):
        raise InputError(
            f"{level.functional} is a double hybrid, whose MP2 part PySCF would leave out. Choose another."
        )
    codes = {code for code, _ in parts}
    if not correction[1] and any(libxc.XC_CODES[each] in codes for each in libxc.XC_CODES if _WITH_D.search(each)):
        raise InputError(
            f"{level.functional} includes a dispersion term, which PySCF would leave out. Try wb97x-d3bj or b97m-d3bj."
        )
    if libxc.needs_laplacian(name):
        raise InputError(f"{level.functional} needs the density's Laplacian, which PySCF lacks. Choose another.")
    excited_gradient = level.method != "scf" and not set(names).isdisjoint(FORCES)
    if excited_gradient and (libxc.is_nlc(name) or not libxc.test_deriv_order(name, 3)):
        raise InputError(f"PySCF has no excited-state gradient for {level.functional}. Leave it out of --forces.")
    return {
        "libxc": [[int(code), float(weight)] for code, weight in parts],
        "exact_exchange": [float(value) for value in exchange],
        "dispersion": list(correction) if correction[1] else None,
        "grid": level.grid,
    }


def _element(level: Level, number: int) -> dict[str, Any]:
    """An element's share of a molecule's size, and a digest of its basis and core potential."""
    from pyscf.data.elements import chemcore
    from pyscf.df import make_auxmol
    from pyscf.lib.exceptions import BasisNotFoundError

    from qc_gen.engine.molecule import molecule
    from qc_gen.engine.reference import mean_field

    symbol = chemical_symbols[number]
    try:
        mol = molecule(Job(0, np.array([number]), np.zeros((1, 3)), 0, 1 + number % 2, ()), level, 2**30)
    except InputError:
        raise
    except (BasisNotFoundError, KeyError, OSError, ValueError):
        raise InputError(
            f"In {level.name}, the basis {level.basis!r} is unknown or has no functions for {symbol}. It is in neither "
            "PySCF nor the Basis Set Exchange. Check its spelling, or use one that covers more, such as def2-svp."
        ) from None
    solver = mean_field(mol, level)
    if level.df:
        try:
            make_auxmol(mol, solver.with_df.auxbasis)
        except BasisNotFoundError:
            raise InputError(f"{level.name} has no fitting basis for {symbol}. Remove ~df, or use def2-svp.") from None
    if level.functional != "hf":
        _check_dispersion(solver, level)
    numbers = np.concatenate([mol._bas[:, 1:4].ravel(), mol._env[mol._bas[0, 5] :]])
    return {
        "functions": int(mol.nao),
        "ecp_electrons": int(mol.atom_nelec_core(0)),
        "frozen_orbitals": int(chemcore(mol)) if level.method in CORRELATED and not level.ae else 0,
        "digest": hashlib.sha256(" ".join(f"{value:.5e}" for value in numbers).encode()).hexdigest()[:16],
    }


def _check_dispersion(solver: Any, level: Level) -> None:
    try:
        if solver.do_disp():
            import_extra("pyscf.dispersion", "dispersion")
            solver.get_dispersion()
    except InputError:
        raise
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot use the dispersion correction of {level.functional} ({error}). "
            "Write -d3bj, -d3zero or -d4 after a functional that has parameters for it."
        ) from None
