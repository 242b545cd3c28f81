"""Nested multifidelity quantum-chemistry data from PySCF."""
