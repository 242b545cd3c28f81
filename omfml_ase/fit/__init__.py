"""Estimators: from labels to the stages of a model."""
