"""Calibrating a Gaussian's threshold on its own rows."""
