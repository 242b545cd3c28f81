"""Multifidelity kernel models of molecular properties, served through ASE."""
