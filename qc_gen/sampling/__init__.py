"""Geometries to label: thermal ones of a molecule, some of a trajectory's, or relaxed ones of many molecules."""

from qc_gen.notices import SamplingWarning
from qc_gen.sampling.methods import METHODS, sample, sample_frames

__all__ = ["METHODS", "SamplingWarning", "sample", "sample_frames"]
