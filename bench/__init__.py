"""xpml beside other libraries: the same objective, on the same data, to the same quality."""

import os

# scikit-learn only accepts GPU arrays if this is set before SciPy is imported.
os.environ.setdefault("SCIPY_ARRAY_API", "1")
# Otherwise JAX takes most of the GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
