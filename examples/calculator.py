"""Optimization, vibrations and molecular dynamics with the model that `omfml run examples/water.toml` makes.

python examples/calculator.py water-run/model.omfml
"""

import sys

import numpy as np
from ase import units
from ase.build import molecule
from ase.md.langevin import Langevin
from ase.optimize import BFGS
from ase.vibrations import VibrationsData

from omfml_ase import OMFMLCalculator

atoms = molecule("H2O")
atoms.calc = OMFMLCalculator(sys.argv[1])

BFGS(atoms, logfile=None).run(fmax=1e-4)
print(f"O-H length: {atoms.get_distance(0, 1):.4f} A, angle: {atoms.get_angle(1, 0, 2):.2f} degrees")

frequencies = VibrationsData.from_2d(atoms, atoms.calc.get_hessian(atoms)).get_frequencies()[6:].real
print("Harmonic frequencies:", ", ".join(f"{own:.0f}" for own in frequencies), "cm-1")

lengths = []
dynamics = Langevin(
    atoms, 0.5 * units.fs, temperature_K=300, friction=0.05 / units.fs, fixcm=False, rng=np.random.default_rng(0)
)
dynamics.attach(lambda: lengths.append(atoms.get_distance(0, 1)), interval=10)
dynamics.run(10_000)
print(f"O-H length over 5 ps at 300 K: {np.mean(lengths):.3f} +- {np.std(lengths):.3f} A")
print(f"Uncertainty of the last energy: {1000 * atoms.calc.get_property('uncertainty', atoms):.3f} meV")
