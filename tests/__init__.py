import os

os.environ.setdefault("MPLBACKEND", "agg")
# One of scikit-learn's checks is skipped unless this is set before SciPy is imported.
os.environ.setdefault("SCIPY_ARRAY_API", "1")
