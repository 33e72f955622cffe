"""Scores for predictions, on any backend. Each takes the truth first and returns Python floats."""

from xpml.metrics.errors import r2, rmse
from xpml.metrics.ranking import ndcg_at_k, precision_at_k
from xpml.metrics.scores import accuracy, average_precision, log_loss, precision_recall_f1, roc_auc

__all__ = [
    "accuracy",
    "average_precision",
    "log_loss",
    "ndcg_at_k",
    "precision_at_k",
    "precision_recall_f1",
    "r2",
    "rmse",
    "roc_auc",
]
