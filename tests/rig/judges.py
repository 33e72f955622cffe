"""Every judge, and running one on a draw."""

import warnings

import dask

from tests.rig import clusters, coded, detector, linear_models, networks, penalties, transformers

#: Each judge, and its share of a run.
JUDGES = {
    "linear": (linear_models.linear, 6),
    "logistic": (linear_models.logistic, 6),
    "many-categories": (linear_models.many_categories, 1),
    "coded": (coded.on_codes, 2),
    "penalised": (penalties.one_fit, 3),
    "search": (penalties.search, 1),
    "pca": (transformers.pca, 4),
    "scaler": (transformers.scaler, 1),
    "network-classifier": (networks.classifier, 1),
    "network-regressor": (networks.regressor, 1),
    "logistic-stream": (networks.logistic_stream, 1),
    "detector": (detector.density, 1),
    "false-alarms": (detector.false_alarms, 0.5),
    "dirty": (clusters.dirty, 1),
    "k-means": (clusters.k_means, 1),
    "polynomials": (transformers.polynomials, 0.2),
}


def judge(name, draw):
    """Raise if the judge finds a wrong result, a crash or a warning."""
    with warnings.catch_warnings(), dask.config.set(scheduler="synchronous"):
        warnings.simplefilter("error")
        try:
            JUDGES[name][0](draw)
        except Exception as error:
            error.add_note(", ".join(map(str, draw.facts)))
            error.add_note(
                f"python -m tests.rig {name} --seed {draw.seed} --cases 1 "
                f"--most-values {draw.most_values} --backend {draw.backend}"
            )
            raise
