"""Numerical methods, one to a file. They know rows and objectives, but no estimator or label."""
