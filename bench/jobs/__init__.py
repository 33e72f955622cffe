"""The jobs, a module for each model."""

from bench.jobs import descent, linear, logistic, networks

ALL = [*logistic.JOBS, *linear.JOBS, *descent.JOBS, *networks.JOBS]
