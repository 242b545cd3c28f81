"""Correlation functions and spectra of a property along a trajectory. docs/spectra.md states the conventions."""
