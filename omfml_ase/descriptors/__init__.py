"""Descriptors: feature vectors that do not change when a molecule is moved or rotated."""

import importlib
from typing import Any

from qc_gen.base.errors import unknown

# Descriptors of one molecule, which take its atoms in a fixed order.
PAIR_DESCRIPTORS = ("inverse-distance", "log-distance", "coulomb")
DESCRIPTORS = (*PAIR_DESCRIPTORS, "sorted-coulomb", "slatm", "atom-centred", "mean-environment")

# The classes that a model file may name, and where they are.
MODULES = {
    "PairDistances": "descriptors.pairs",
    "CoulombMatrix": "descriptors.coulomb",
    "Slatm": "descriptors.slatm",
    "AtomCentred": "descriptors.atomic",
    "MeanEnvironment": "descriptors.atomic",
    "Hinted": "descriptors.hinted",
    "Network": "nn.network",
    "Components": "nn.inputs",
    "Soap": "nn.inputs",
}


def descriptor_class(name: str) -> Any:
    """The class of that name. Its module is imported only now, since some need the compiler."""
    return getattr(importlib.import_module(f"omfml_ase.{MODULES[name]}"), name)


def descriptor_name(name: str) -> str:
    """A descriptor's name as it is stored, from any letter case."""
    if name.lower() not in DESCRIPTORS:
        raise unknown("descriptor", name, DESCRIPTORS)
    return name.lower()
