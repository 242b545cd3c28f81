"""Labels from the output files of ORCA and Gaussian, read by cclib."""

import io
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.units import Bohr, Hartree, invcm

from qc_gen.base.errors import InputError, import_extra
from qc_gen.base.files import format_suffix, open_text
from qc_gen.base.progress import progress

MAX_CHARACTERS = 200_000_000
# cclib hands on what each program prints: gradients for ORCA, forces for Gaussian.
_FORCE_SIGN = {"ORCA": -1.0, "Gaussian": 1.0}
_UNCONVERGED = re.compile(r"SCF NOT CONVERGED|not fully converged|Convergence criterion not met|Error termination")
# Totals that cclib does not read. They hold the PT2 part of double hybrids, and ORCA's gCP and dispersion terms.
_TOTAL = re.compile(r"^(?:FINAL SINGLE POINT ENERGY| E2\(\S+\) *= *\S+ +E\(\S+\) *=) +(-?[\d.]+(?:D[-+]\d+)?)", re.M)
_WAVE_FUNCTION = ("HF", "MP2", "MP3", "MP4", "CCSD", "CCSD(T)")


class _Unusable(Exception):
    """An output that gives no label, like that of a job which failed."""


def is_output(path: Path) -> bool:
    """Whether the name is that of a program's output."""
    return format_suffix(path) in (".out", ".log")


def read_outputs(paths: Sequence[Path], property: str, level: str) -> tuple[dict[str, Atoms], list[str]]:
    """File name -> its geometry with the labels at `level`; and a note for each file that gives none."""
    if not re.fullmatch(r"energy|homo|lumo|excitation([2-9]|[1-9]\d+)?", property):
        raise InputError(
            f"Output files give energy (with forces), excitation, excitation2, homo or lumo: not {property}."
        )
    found, notes, settings = {}, [], {}
    with progress("Reading outputs", len(paths)) as advance:
        for path in paths:
            try:
                text, data = _parsed(path)
                found[str(path)] = _labelled(text, data, property, level)
                settings[_settings(data)] = path
            except _Unusable as cause:
                notes.append(f"Left out {path}: {cause}.")
            advance(1)
    if len(settings) > 1:
        kinds = "; ".join(f"{path} is {setting}" for setting, path in list(settings.items())[:3])
        raise InputError(f"The outputs are not all of one level: {kinds}. Import each level by itself.")
    if not found:
        raise InputError(" ".join(["No output file gave a label.", *(notes[:5] or ["None ends in .out or .log."])]))
    return found, notes


def _parsed(path: Path) -> tuple[str, Any]:
    ccopen = import_extra("cclib.io", "cclib").ccopen
    with open_text(path) as (file, _):
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise _Unusable(f"it is larger than {MAX_CHARACTERS // 10**6} MB")
    if not re.search(r"O   R   C   A|Gaussian, Inc\.", text):
        raise _Unusable("it is not the output of ORCA or Gaussian")
    if _UNCONVERGED.search(text):
        raise _Unusable("the calculation failed or did not converge")
    if not re.search("TOTAL RUN TIME:|Normal termination of Gaussian", text[-2000:]):
        raise _Unusable("the calculation did not finish")
    try:
        data = ccopen(io.StringIO(text), loglevel=logging.CRITICAL).parse()
    except Exception as error:  # cclib raises every kind of error on a layout that it does not know
        raise _Unusable(f"cclib cannot read it ({type(error).__name__}: {error})") from error
    if lacking := [key for key in ("atomnos", "atomcoords", "charge", "mult", "scfenergies") if not hasattr(data, key)]:
        raise _Unusable(f"cclib finds no {lacking[0]} in it; use the program's normal print level")
    if np.ptp(data.atomcoords, axis=0).max() > 1e-4:
        raise _Unusable("it holds several geometries, and only single points are imported")
    return text, data


def _method(data: Any) -> str:
    """The highest method that the job ran."""
    methods = [method.replace("CCSD-T", "CCSD(T)") for method in data.metadata["methods"]]
    functional = data.metadata.get("functional", "DFT")
    # cclib takes Gaussian's UHF and ROHF for density functionals of these names.
    methods = [("HF" if functional in ("HF", "OHF") else functional) if name == "DFT" else name for name in methods]
    others = [method for method in methods if method not in _WAVE_FUNCTION]
    return others[-1] if others else max(methods, key=_WAVE_FUNCTION.index, default="")


def _settings(data: Any) -> str:
    return f"{data.metadata['package']} {_method(data)}/{data.metadata.get('basis_set', '')}".lower()


def _labelled(text: str, data: Any, property: str, level: str) -> Atoms:
    atoms = Atoms(data.atomnos, data.atomcoords[-1], info={"charge": data.charge, "multiplicity": data.mult})
    if property == "energy":
        named, ran = level.partition("/")[0].partition("~")[0].upper(), _method(data)
        if named in _WAVE_FUNCTION and named != ran:
            raise _Unusable(f"it is a {ran} calculation, not {named}")
        value = _energy(text, data)
        # The gradient of a job with excited states is that of an excited state.
        if hasattr(data, "grads") and not hasattr(data, "etenergies"):
            atoms.arrays[f"forces@{level}"] = _forces(text, data)
    elif property in ("homo", "lumo"):
        value = _orbital(data, property)
    else:
        value = _excitation(text, data, int(property.removeprefix("excitation") or 1))
    atoms.info[f"{property}@{level}"] = value
    if times := data.metadata.get("cpu_time"):
        atoms.info[f"{'force_' * hasattr(data, 'grads')}seconds@{level}"] = sum(t.total_seconds() for t in times)
    return atoms


def _energy(text: str, data: Any) -> float:
    """The total energy of the ground state."""
    totals = _TOTAL.findall(text)
    if totals and not (data.metadata["package"] == "ORCA" and hasattr(data, "etenergies")):  # there: of a root
        return float(totals[-1].replace("D", "E")) * Hartree
    energies = next(getattr(data, key) for key in ("ccenergies", "mpenergies", "scfenergies") if hasattr(data, key))
    # cclib's hartree differs from ASE's in the eighth digit, which shows in total energies.
    theirs = import_extra("cclib.parser.utils", "cclib").convertor(1.0, "hartree", "eV")
    return float(np.ravel(energies)[-1]) / theirs * Hartree


def _forces(text: str, data: Any) -> np.ndarray:
    """The forces, in the orientation of `data.atomcoords`."""
    if "Standard orientation" in text and not re.search("Input orientation|Z-Matrix orientation", text):
        raise _Unusable("its forces are in the input orientation, which it does not print; add Geom=PrintInputOrient")
    forces = _FORCE_SIGN[data.metadata["package"]] * np.asarray(data.grads[-1]) * Hartree / Bohr
    if forces.shape != (len(data.atomnos), 3) or not np.isfinite(forces).all():
        raise _Unusable("its forces are not three numbers per atom")
    return forces


def _orbital(data: Any, property: str) -> float:
    try:
        spins = zip(data.moenergies, data.homos, strict=False)
        energies = [float(levels[homo + (property == "lumo")]) for levels, homo in spins]
    except (AttributeError, IndexError):
        raise _Unusable("it prints no orbital energies") from None
    return max(energies) if property == "homo" else min(energies)


def _excitation(text: str, data: Any, root: int) -> float:
    """The energy of a root, counted from 1 among the states that are not triplets."""
    energies = getattr(data, "etenergies", [])
    if len(energies) and not hasattr(data, "etsyms") and "TRIPLETS" in text:
        raise _Unusable("cclib cannot tell its singlets from its triplets")
    spins = getattr(data, "etsyms", [""] * len(energies))
    wanted = [data.mult != 1 or not spin.startswith("Triplet") for spin in spins]
    singlets = np.sort(np.compress(wanted, energies))
    if len(singlets) < root:
        raise _Unusable(f"it has {len(singlets)} excited singlets, so no root {root}")
    if singlets[0] <= 0:
        raise _Unusable("it has a negative excitation energy, so the reference is unstable")
    return float(singlets[root - 1]) * invcm
