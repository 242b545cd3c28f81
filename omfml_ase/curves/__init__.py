"""Learning curves: the test error against the number of labels and against their CPU time."""
