"""Choosing a linear model's penalties by cross-validation, with all folds in each pass."""
