"""Numbers and figures that say how good a model is, and what each of its levels contributes."""
