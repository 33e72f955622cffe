"""The jobs, a module for each model."""

from bench.jobs import linear, logistic

ALL = [*logistic.JOBS, *linear.JOBS]
