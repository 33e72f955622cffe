"""Gaussians and their mixtures: leaving out anomalies, EM, and calibrating a threshold."""
