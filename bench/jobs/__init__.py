"""The jobs: a module for fitting each model, and others for everything else."""

from bench.jobs import (
    clicks,
    clusters,
    descent,
    functions,
    gaussian,
    large,
    linear,
    logistic,
    methods,
    networks,
    pca,
    penalties,
    recommender,
    tables,
    transfer,
)

ALL = [
    *logistic.JOBS,
    *linear.JOBS,
    *penalties.JOBS,
    *tables.JOBS,
    *descent.JOBS,
    *networks.JOBS,
    *pca.JOBS,
    *gaussian.JOBS,
    *recommender.JOBS,
    *clicks.JOBS,
    *clusters.JOBS,
    *methods.JOBS,
    *functions.JOBS,
    *large.JOBS,
    *transfer.JOBS,
]
