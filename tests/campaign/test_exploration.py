"""The walkers against the calculator's guard."""

from dataclasses import replace

import pytest
from ase.optimize import BFGS
from synthetic import labelled, rattled

from omfml_ase import OMFMLCalculator, OutOfDomainError, train
from omfml_ase.campaign.exploration import explore
from qc_gen.base.frames import Frames


def test_a_walker_above_the_energy_ceiling_has_escaped():
    model, (atoms,) = train(labelled("H2", {"high": 30}, forces=["high"], amplitude=0.1)), rattled("H2", 1)
    atoms.calc = OMFMLCalculator(model)
    BFGS(atoms, logfile=None).run(fmax=1e-3)
    starts = Frames.from_atoms([atoms] * 8, labels=False)
    assert explore(model, starts, 100, 2.0, [0]).escapes == 0

    # The same dynamics passes this ceiling, which is a tenth of kT above the minimum.
    low = replace(model, domain=replace(model.domain, ceiling=atoms.get_potential_energy() + 1e-3))
    found = explore(low, starts, 100, 2.0, [0])
    assert found.escapes == len(found.frames) == 8
    assert not low.serve(found.frames).outside.any()  # Each gives its last frame that the guard accepts.
    atoms.calc = OMFMLCalculator(low)
    atoms.set_distance(0, 1, atoms.get_distance(0, 1) + 0.02)
    with pytest.raises(OutOfDomainError, match="in energy"):
        atoms.get_potential_energy()
