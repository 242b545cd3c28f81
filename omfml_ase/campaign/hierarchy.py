"""What is known of levels before any has been run."""

import re
from collections.abc import Iterable

from omfml_ase.dataset import EXTENSIVE
from qc_gen.base.errors import InputError
from qc_gen.base.keys import forces_name
from qc_gen.levels import EXCITED, Level

# The cost of an energy with its gradient over that of the energy alone, in PySCF, on small molecules.
_FORCE_RATIOS = {"xtb": 1.0, "scf": 4.0, "mp2": 6.0, "tda": 4.0, "td": 4.0, "ccsd": 8.0, "ccsd(t)": 10.0}
# The bases of the cheaper levels, each with the names of those that are no larger.
_BASES = {
    "sto-3g": r"sto-?\dg|minao|minis",
    "6-31g": r"[346]-?[23]1g",
    "cc-pvdz": r"cc-?pvdz|def2-?sv.*|6-?31g[*(].*|pc(seg)?-?1",
}


def ladder(target: str) -> list[str]:
    """The levels worth trying below a target, cheapest first: smaller bases, and cheaper methods in each."""
    level = Level.parse(target)
    if level.method == "xtb":
        return []
    size = next((size for size, names in enumerate(_BASES.values()) if re.fullmatch(names, level.basis)), len(_BASES))
    own, excited = level.name.partition("/")[0], level.method in EXCITED
    base = "tda-hf" if excited else "hf"
    cheap = f"tda-{level.functional}" if excited else own if level.method == "scf" else "mp2"
    steps = [
        ("gfn2-xtb", not excited),
        (f"{base}/sto-3g", True),
        (f"{base}/6-31g", size > 0 and level.functional != "hf"),
        (f"{cheap}/6-31g", size > 1),
        (f"{own}/6-31g", size == 2 and level.method == "eom-ccsd"),
        (f"{cheap}/cc-pvdz", size > 2),
        (f"{own}/cc-pvdz", size > 2),
        ((level.reference if excited else level).sibling(cheap).name, True),
    ]
    names = [name for name, wanted in steps if wanted]
    return [name for name in dict.fromkeys(names) if Level.parse(name) != level]


def parsed(name: str) -> Level | None:
    """The level, unless the name is one of imported labels that cannot be computed here."""
    try:
        return Level.parse(name)
    except InputError:
        return None


def free_levels(names: Iterable[str], property: str) -> dict[str, list[str]]:
    """Level -> the levels whose labels of the property fall out of its calculation."""
    levels = {name: parsed(name) for name in names if property in EXTENSIVE}
    return {name: [own.name for own in level.free] for name, level in levels.items() if level}


def gradient_property(property: str) -> str | None:
    """What to ask the generator for in place of forces, which would bring an excited state's own energy along."""
    return None if property in EXTENSIVE else forces_name(property)


def force_ratios(names: Iterable[str], property: str, open_shell: bool) -> dict[str, float]:
    """Level -> a guess at the factor that forces put on its cost, where the property's can be computed here."""
    ratios, label = {}, forces_name(property)
    for name in names if label else ():
        try:
            (level := Level.parse(name)).check(str(label), open_shell)
        except InputError:
            continue
        ratios[name] = _FORCE_RATIOS[level.method]
    return ratios
