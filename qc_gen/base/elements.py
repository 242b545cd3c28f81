"""From the name that a file gives an atom to its element."""

import re
from collections.abc import Mapping

from ase.data import atomic_numbers, chemical_symbols

from qc_gen.base.errors import InputError

VIRTUAL = 0
# Massless sites of four- and five-point waters, lone pairs and dummy atoms.
_VIRTUAL_NAME = re.compile(r"(X|XX|M|MW|OM|EP|EPW|LP|DU|DUM|BQ)\d*", re.IGNORECASE)


def element_of(name: str) -> int | None:
    """The atomic number meant by ``Cl``, ``CL``, ``Cl2`` or ``17``; `VIRTUAL` for a dummy; None for other names."""
    if re.fullmatch(r"[0-9]{1,3}(\.0*)?", name):
        return int(float(name)) if float(name) < len(chemical_symbols) else None
    if _VIRTUAL_NAME.fullmatch(name):
        return VIRTUAL
    symbol = name.rstrip("0123456789").capitalize()
    return atomic_numbers.get("H" if symbol == "D" else symbol)


def stated_elements(elements: Mapping[str, str] | None) -> dict[str, int]:
    """The user's atom name -> symbol, as upper-case name -> atomic number. The symbol X marks a virtual site."""
    numbers = {}
    for name, symbol in (elements or {}).items():
        if (number := element_of(symbol.strip())) is None:
            raise InputError(f"{symbol!r}, given for the atoms named {name}, is no element. Write a symbol such as N.")
        numbers[name.strip().upper()] = number
    return numbers
