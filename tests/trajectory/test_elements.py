"""Elements from what a topology says of its atoms."""

import pytest
from ase.symbols import Symbols

from qc_gen.base.errors import InputError
from qc_gen.base.topology import select_molecules

mda = pytest.importorskip("MDAnalysis")


def symbols(names, stated=None, **attributes):
    universe = mda.Universe.empty(len(names.split()), trajectory=True)
    for name, values in {"names": names.split(), **attributes}.items():
        universe.add_TopologyAttr(name, values)
    return " ".join(Symbols(select_molecules(universe, "all", False, stated or {}).numbers))


def test_names_inside_a_molecule_are_not_metals():
    assert symbols("MG NA CA HG 1HO CL1 LP1 FE") == "Mg N C H H Cl Fe"


def test_an_atom_by_itself_is_an_ion():
    assert [symbols("NA"), symbols("Cl-"), symbols("SOD", masses=[22.99])] == ["Na", "Cl", "Na"]
    with pytest.raises(InputError, match="--element SOD="):
        symbols("SOD")


def test_masses_confirm_metals_even_when_repartitioned():
    assert symbols("CO CA HE DC1", masses=[58.93, 9.99, 3.02, 0.4]) == "Co C H"


def test_the_user_overrides_the_topology():
    assert symbols("NA C1 Q", {"NA": 7, "Q": 0}, elements=["Na", "C", ""]) == "N C"
