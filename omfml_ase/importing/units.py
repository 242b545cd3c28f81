"""Units and names, as users write them."""

import re
import unicodedata

from ase import units

from qc_gen.base.errors import InputError, unknown
from qc_gen.base.keys import COSTS

ENERGY = {
    "eV": 1.0,
    "meV": 1e-3,
    "hartree": units.Hartree,
    "kcal/mol": units.kcal / units.mol,
    "kJ/mol": units.kJ / units.mol,
    "cm-1": units.invcm,
    "rydberg": units.Rydberg,
}
LENGTH = {"A": 1.0, "bohr": units.Bohr, "nm": units.nm}
DIPOLE = {"eA": 1.0, "debye": units.Debye, "au": units.Bohr}
TIME = {"s": 1.0, "min": 60.0, "h": 3600.0}

_ALIASES = {
    **dict.fromkeys(("ha", "eh", "hartrees", "au"), "hartree"),
    **dict.fromkeys(("1/cm", "wavenumber", "wavenumbers"), "cm-1"),
    **{"kcalmol-1": "kcal/mol", "kjmol-1": "kj/mol", "ry": "rydberg", "sec": "s", "seconds": "s", "hours": "h"},
    **{"angstrom": "a", "ang": "a", "å": "a"},
}
_ENERGIES = re.compile(r"energy|atomization|excitation\d*|homo|lumo")


def lookup(unit: str, table: dict[str, float]) -> float | None:
    """The factor of a unit in one of the tables, in any common spelling; None if it is not there."""
    plain = re.sub(r"[\s.^*]", "", unit.lower().replace("⁻¹", "-1"))
    factors = {name.lower(): factor for name, factor in table.items()}
    return factors.get(plain, factors.get(_ALIASES.get(plain, "")))


def units_of(property: str) -> dict[str, float]:
    """The units that a property may come in. One that is not known here may have none."""
    if property in COSTS:
        return TIME
    if property == "dipole":
        return DIPOLE
    return ENERGY if _ENERGIES.fullmatch(property) else ENERGY | {"none": 1.0}


def factor(unit: str, table: dict[str, float]) -> float:
    """What to multiply by to get from `unit` to the first unit of `table`."""
    if (found := lookup(unit, table)) is None:
        raise unknown("unit", unit, table)
    return found


def force_factor(unit: str) -> float:
    """The factor from a unit such as ``hartree/bohr`` or ``kcal/mol/A`` to eV per Angstrom."""
    energy, _, length = unit.rpartition("/")
    if not energy:
        raise InputError(f"Cannot read the force unit {unit!r}. Write ENERGY/LENGTH, such as hartree/bohr or eV/A.")
    return factor(energy, ENERGY) / factor(length, LENGTH)


def split_unit(heading: str) -> tuple[str, str | None]:
    """``MP2 (hartree)`` as a name and a unit. Brackets that hold no unit, as in ``CCSD(T)``, are part of the name."""
    match = re.fullmatch(r"(.*?)\s*[(\[]([^()\[\]]+)[)\]]", heading) or re.fullmatch(
        r"(.+?)\s*[ _/]\s*(\S{2,})", heading
    )
    return (match[1], match[2]) if match and is_unit(match[2]) else (heading, None)


def is_unit(text: str) -> bool:
    """Whether a table may mean a unit by this. Wavelengths count, so that they are never taken for energies."""
    return lookup(text, ENERGY | TIME | {"fs": 1, "ps": 1, "nm": 1}) is not None


def key_part(kind: str, text: str) -> str:
    """The name of a level or a property as it is stored: lower case, with hyphens for spaces."""
    name = "-".join(unicodedata.normalize("NFKC", text).lower().split())
    if not name or re.search(r"[:@=\ufffd]", name) or not name.isprintable():
        raise InputError(f"{text!r} cannot be the name of a {kind}. Give one without ':', '@' or '=' (--{kind}).")
    return name
