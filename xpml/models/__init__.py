"""The estimators, one to a file: check the input, call a solver, keep the results."""
