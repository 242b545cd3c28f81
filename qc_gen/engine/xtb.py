"""GFN-xTB labels, from tblite."""

from collections.abc import Collection
from typing import Any

import numpy as np
from ase.units import Bohr, Hartree
from tblite.interface import Calculator

from qc_gen.base.frames import Array
from qc_gen.engine.orbitals import frontier
from qc_gen.engine.stages import Stages
from qc_gen.jobs import Job, NoResult
from qc_gen.levels import ORBITAL_PROPERTIES, Level

ACCURACY = 0.01
_ATTEMPTS: tuple[dict[str, float], ...] = ({}, {"mixer-damping": 0.1, "max-iter": 1000})


class XtbCalculation:
    """The counterpart of `Calculation`. One run gives every property, forces included."""

    def __init__(self, job: Job) -> None:
        self.stages, self._job = Stages(), job

    def values(self, level: Level, names: Collection[str]) -> dict[str, Any]:
        """The properties among `names` other than forces."""
        calculator, result = self.stages.run(level, _single_point, self._job, level, names)
        values = {name: result[name] * unit for name, unit in (("energy", Hartree), ("dipole", Bohr)) if name in names}
        if not set(names).isdisjoint(ORBITAL_PROPERTIES):
            # Both spins have the same orbitals, which are listed once for each.
            energies, occupations = result["orbital-energies"], result["orbital-occupations"]
            electrons, unpaired = round(occupations.sum()), self._job.multiplicity - 1
            filled = np.arange(len(energies)) < np.array([[electrons + unpaired], [electrons - unpaired]]) // 2
            owners = calculator.get("shell-map")[calculator.get("orbital-map")]
            orbitals = np.tile(result["orbital-coefficients"], 2)
            values |= frontier(names, np.tile(energies, 2), filled.ravel(), orbitals, result["overlap-matrix"], owners)
        return values

    def forces(self, level: Level, names: Collection[str]) -> Array:
        """Minus the derivative of the level's ``energy``."""
        return -self.stages.run(level, _single_point, self._job, level, names)[1]["gradient"] * Hartree / Bohr


def _single_point(job: Job, level: Level, names: Collection[str]) -> tuple[Any, Any]:
    overlap = not set(names).isdisjoint(ORBITAL_PROPERTIES)
    return converged_xtb(job, level.functional, {"accuracy": ACCURACY, "save-integrals": int(overlap)})


def converged_xtb(job: Job, method: str, settings: dict[str, float]) -> tuple[Any, Any]:
    """tblite's calculator and its result, from a fresh guess."""
    method = method.upper().replace("XTB", "xTB")
    for attempt in _ATTEMPTS:
        try:
            calculator = Calculator(method, job.numbers, job.positions / Bohr, job.charge, job.multiplicity - 1)
            for name, value in ({"verbosity": 0} | settings | attempt).items():
                calculator.set(name, value)
            return calculator, calculator.singlepoint()
        except RuntimeError as error:
            cause = str(error)
    raise NoResult(f"xTB failed, also with damping: {cause}")


class Surface:
    """The GFN2-xTB energy surface of one molecule, for dynamics: each SCF starts from the last."""

    def __init__(self, start: Job, accuracy: float = 10.0) -> None:
        self._start, self._settings = start, {"accuracy": accuracy}
        self._calculator, self._result = converged_xtb(start, "gfn2-xtb", self._settings)

    def energy(self, positions: Array) -> float:
        """In eV."""
        return float(self._at(positions)["energy"]) * Hartree

    def forces(self, positions: Array) -> Array:
        """In eV/A."""
        return self._at(positions)["gradient"] * (-Hartree / Bohr)

    def _at(self, positions: Array) -> Any:
        try:
            self._calculator.update(positions / Bohr)
            self._calculator.singlepoint(self._result)
        except RuntimeError:
            job = self._start._replace(positions=positions)
            self._calculator, self._result = converged_xtb(job, "gfn2-xtb", self._settings)
        return self._result
