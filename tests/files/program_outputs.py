"""The parts of ORCA's and Gaussian's output that cclib reads, laid out as the programs print them."""

import numpy as np
from ase.units import Bohr, Hartree, invcm

RULE = " " + "-" * 69 + "\n"


def orca(atoms, energy, forces=None, states=None, basis="def2-SVP"):
    """A B3LYP job. `states` is ``{"SINGLETS": [eV, ...], "TRIPLETS": [...]}``."""
    text = f"""
                                 * O   R   C   A *
                         Program Version 5.0.4 -  RELEASE  -

Your calculation utilizes the basis: {basis}
                                       INPUT FILE
{"=" * 80}
NAME = job.inp
|  1> ! B3LYP {basis}
|  2>                          ****END OF INPUT****
{"=" * 80}
CARTESIAN COORDINATES (ANGSTROEM)
---------------------------------
"""
    text += "".join(f"  {a.symbol:2} {a.x:12.6f}{a.y:12.6f}{a.z:12.6f}\n" for a in atoms)
    text += f"""
 Density Functional     Method          .... DFT(GTOs)
 Total Charge           Charge          ....    {atoms.info.get("charge", 0)}
 Multiplicity           Mult            ....    1
--------------
SCF ITERATIONS
--------------
ITER       Energy         Delta-E        Max-DP      RMS-DP      [F,P]     Damp
  0    -74.9043925498   0.000000000000 0.07436164  0.01858097  0.1929404 0.7000

               *           SCF CONVERGED AFTER   6 CYCLES          *
Total Energy       :     {energy / Hartree:18.8f} Eh {energy:18.5f} eV
  Last Energy change         ...   -9.1771e-07  Tolerance :   1.0000e-06
  Last MAX-Density change    ...    8.6153e-04  Tolerance :   1.0000e-05
  Last RMS-Density change    ...    1.8044e-04  Tolerance :   1.0000e-06

"""
    for spin, energies in (states or {}).items():
        text += f"TD-DFT/TDA EXCITED STATES ({spin})\n\n"
        for root, ev in enumerate(energies, 1):
            text += f"STATE {root:2}:  E= {ev / Hartree:10.6f} au {ev:10.3f} eV {ev / invcm:10.1f} cm**-1\n"
            text += "     4a ->   5a  :     0.990000 (c= -0.99498744)\n\n"
        text += "\n"
    text += f"FINAL SINGLE POINT ENERGY {(energy + (states['SINGLETS'][0] if states else 0)) / Hartree:22.12f}\n"
    if forces is not None:
        text += "CARTESIAN GRADIENT\n------------------\n\n"
        for index, (symbol, row) in enumerate(zip(atoms.symbols, -forces * Bohr / Hartree, strict=True), 1):
            text += f"{index:4}   {symbol:2}  :" + "".join(f"{value:15.9f}" for value in row) + "\n"
    return text + "\n****ORCA TERMINATED NORMALLY****\nTOTAL RUN TIME: 0 days 0 hours 1 minutes 30 seconds 0 msec\n"


def gaussian(atoms, energy, forces, rotation, method="RHF", extra=""):
    """A job that turns the molecule into a standard orientation, but prints its forces in the input's."""
    text = " Copyright (c) 1988-2019, Gaussian, Inc.  All Rights Reserved.\n"
    text += f" Charge =  0 Multiplicity = {atoms.info.get('multiplicity', 1)}\n"
    standard = (atoms.positions - atoms.positions.mean(axis=0)) @ rotation
    for title, positions in (("Input", atoms.positions), ("Standard", standard)):
        text += f"{' ' * (26 if title == 'Input' else 25)}{title} orientation:\n{RULE}"
        text += " Center     Atomic      Atomic             Coordinates (Angstroms)\n"
        text += f" Number     Number       Type             X           Y           Z\n{RULE}"
        for index, (number, (x, y, z)) in enumerate(zip(atoms.numbers, positions, strict=True), 1):
            text += f"{index:7}{number:11}{0:12}    {x:12.6f}{y:12.6f}{z:12.6f}\n"
        text += RULE
    text += f" SCF Done:  E({method}) =  {energy / Hartree:.10f}     A.U. after   10 cycles\n{extra}{RULE}"
    text += " Center     Atomic                   Forces (Hartrees/Bohr)\n"
    text += f" Number     Number              X              Y              Z\n{RULE}"
    for index, (number, row) in enumerate(zip(atoms.numbers, np.array(forces) * Bohr / Hartree, strict=True), 1):
        text += f"{index:7}{number:9}       " + "".join(f"{value:15.9f}" for value in row) + "\n"
    text += f"{RULE} Job cpu time:       0 days  0 hours  0 minutes 12.0 seconds.\n"
    return text + " Normal termination of Gaussian 16 at Mon Jan  1 00:00:00 2024.\n"
