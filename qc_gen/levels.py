"""A level of theory: its name, every setting that changes its results, and the properties it offers."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from qc_gen.base.errors import InputError, unknown
from qc_gen.base.keys import FORCES

CORRELATED = ("mp2", "ccsd", "ccsd(t)", "eom-ccsd")
EXCITED = ("tda", "td", "eom-ccsd")
XTB = ("gfn2-xtb", "gfn1-xtb")
ORBITAL_PROPERTIES = ("homo", "lumo", "homo_fraction")
PROPERTIES = ("energy", *FORCES, "atomization", "dipole", *ORBITAL_PROPERTIES, "excitation", "oscillator_strength")
MAX_ROOTS = 50

_SWITCHES = ("df", "ae", "cart")
_RANGES = {"grid": (0, 9), "conv": (6, 13), "cycles": (1, 9999)}
_WORD = re.compile(r"[a-z0-9][a-z0-9+*(),._-]{0,79}")
_ROOT = re.compile(r"(excitation|oscillator_strength)([2-9]|[1-9][0-9]{1,3})?")


@dataclass(frozen=True)
class Level:
    """A method in a basis. Two levels are equal if they give the same numbers, however they are spelt.

    Attributes
    ----------
    name
        As the user wrote it, in lower case.
    method
        ``scf``, ``xtb``, or one of `CORRELATED` and `EXCITED`.
    functional
        That of the SCF (``hf`` under a correlated method), or the xTB Hamiltonian.
    df, ae, cart
        Density fitting; all electrons correlated; Cartesian functions.
    grid, conv, cycles
        PySCF's grid level; the SCF energy converges to 10^-conv Hartree; the iterations of a first attempt.
    """

    name: str = field(compare=False)
    method: str
    functional: str
    basis: str
    df: bool = False
    ae: bool = False
    cart: bool = False
    grid: int = 3
    conv: int = 10
    cycles: int = 100

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(text: str) -> "Level":
        """Read ``method/basis~setting~setting``. Whether the functional and the basis exist is the engine's to say."""
        name = text.strip().lower()
        head, *words = name.split("~")
        if name in XTB:
            return Level(name, "xtb", name, "")
        method, _, basis = head.partition("/")
        if method in XTB:
            raise InputError(f"The level {text!r} takes no basis and no settings. Write {method}.")
        if not (_WORD.fullmatch(method) and _WORD.fullmatch(basis)):
            raise InputError(f"Cannot read the level {text!r}. Write method/basis, such as mp2/cc-pvdz, or gfn2-xtb.")
        settings = dict(map(_setting, words))
        if len(settings) < len(words):
            raise InputError(f"The level {text!r} has a setting twice. Give each once.")
        level = Level(name, *_method(method), basis, **settings)
        if "ae" in settings and level.method not in CORRELATED:
            raise InputError(f"In {text!r}, ~ae has no effect: only correlated methods freeze the core. Remove it.")
        if "grid" in settings and level.functional == "hf":
            raise InputError(f"In {text!r}, ~grid has no effect: only density functionals use a grid. Remove it.")
        return level

    def sibling(self, method: str) -> "Level":
        """Another method (``scf`` for the reference) with this level's basis and settings."""
        basis, *words = self.name.partition("/")[2].split("~")
        if method == "scf":
            method, words = self.functional, [word for word in words if word != "ae"]
        return Level.parse("~".join([f"{method}/{basis}", *words]))

    @property
    def reference(self) -> "Level":
        """The SCF that this level starts from."""
        return self if self.method in ("scf", "xtb") else self.sibling("scf")

    @property
    def free(self) -> list["Level"]:
        """The levels whose energies fall out of this one's calculation, cheapest first."""
        steps = {"scf": 0, "xtb": 0, "ccsd": 2, "ccsd(t)": 3, "eom-ccsd": 3}.get(self.method, 1)
        return [self.sibling(method) for method in ("scf", "mp2", "ccsd")[:steps]]

    def check(self, name: str, open_shell: bool) -> None:
        """Refuse a property that this level does not offer."""
        if cause := self._obstacle(name, open_shell):
            raise InputError(f"Cannot compute {name} at {self.name}: {cause}")

    def _obstacle(self, name: str, open_shell: bool) -> str | None:
        excited = self.method in EXCITED
        apart = "Levels can be given different properties in separate runs on one store."
        if excited and open_shell:
            return "excited states are singlets of closed shells, and some frames are open shells. Leave those out."
        if (root(name) or name == "excitation_forces") and not excited:
            return f"it is a ground-state method. Use tda-FUNCTIONAL, td-FUNCTIONAL or eom-ccsd. {apart}"
        if name in ORBITAL_PROPERTIES and self.method in CORRELATED:
            return f"its orbitals are those of {self.reference.name}. Ask that level. {apart}"
        if name in ("dipole", "atomization") and excited:
            return f"it is offered for ground states only. Ask {self.free[-1].name}. {apart}"
        if name in FORCES and self.method == "eom-ccsd":
            return "PySCF has no EOM-CCSD gradient. Leave the level out of --forces."
        if name in FORCES and self.df and (excited or self.method == "mp2" or (open_shell and self.method != "scf")):
            return "PySCF has no such gradient with density fitting. Remove ~df, or leave the level out of --forces."
        return None


def _method(text: str) -> tuple[str, str]:
    if text in CORRELATED:
        return text, "hf"
    prefix, _, functional = {"cis": "tda-hf", "tdhf": "td-hf"}.get(text, text).partition("-")
    return (prefix, functional) if prefix in EXCITED and functional else ("scf", text)


def _setting(word: str) -> tuple[str, Any]:
    if word in _SWITCHES:
        return word, True
    key = word.rstrip("0123456789")
    if key not in _RANGES:
        raise unknown("setting", word, [*_SWITCHES, *(f"{name}N" for name in _RANGES)])
    low, high = _RANGES[key]
    if not (0 < len(digits := word[len(key) :]) < 5 and low <= int(digits) <= high):
        raise InputError(f"The setting ~{word} needs a number from {low} to {high}, as in ~{key}{high}.")
    return key, int(digits)


def root(name: str) -> int:
    """The excited state that a property belongs to, from 1; 0 for the ground state's."""
    match = _ROOT.fullmatch(name)
    return int(match[2] or 1) if match else 0


def of_root(name: str, number: int) -> str:
    """The property `name` of an excited state: ``excitation``, ``excitation2``, ..."""
    return name if number == 1 else f"{name}{number}"


def property_name(text: str) -> str:
    """A property as it is stored, or an error."""
    name = text.strip().lower()
    if name not in PROPERTIES and not root(name):
        raise unknown("property", text, [*PROPERTIES, "excitation2"])
    if root(name) > MAX_ROOTS:
        raise InputError(f"{text} asks for more than the limit of {MAX_ROOTS} excited states.")
    return name
