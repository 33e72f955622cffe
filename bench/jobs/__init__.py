"""The jobs, a module for each model."""

from bench.jobs import descent, gaussian, linear, logistic, networks, pca, recommender

ALL = [
    *logistic.JOBS,
    *linear.JOBS,
    *descent.JOBS,
    *networks.JOBS,
    *pca.JOBS,
    *gaussian.JOBS,
    *recommender.JOBS,
]
