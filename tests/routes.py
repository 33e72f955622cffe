"""Moving the thresholds that choose a fit's route, so that small data takes any of them."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

#: For each way of seeming larger, the values that thresholds get.
AS_IF = {
    "large": {
        "xpml.data.rows.Rows._block_rows": lambda rows, *_: max(rows.n_rows // 5, 1),
        "xpml.speed.FREE_FLOAT64_BYTES": 0,
        "xpml.speed.FREE_REFINEMENT_BYTES": 0,
        "xpml.speed.NEWTON_VALUES": 0,
        "xpml.speed.EXACT_HESSIAN_FLOPS": 0,
        "xpml.speed.WORKING_SET_ROWS": 0,
        "xpml.speed.PANEL_LEAST_ROWS": 0,
        "xpml.speed.PANEL_ROWS": 3,
        "xpml.speed.ADMM_FIRST_FEATURES": 2,
    },
    "too broad to square": {
        "xpml.speed.BROAD_SPARSE_FEATURES": 4,
        "xpml.data.cluster_rows.ClusterRows.square_limit": 4,
    },
    "beyond rescue": {
        "xpml.speed.VERY_BROAD_FEATURES": 0,
    },
    "many wide rows": {
        "xpml.speed.NEWTON_VALUES": 0,
        "xpml.speed.LARGE_WIDE_ROWS": 0,
    },
    "dear Hessians": {
        "xpml.speed.NEWTON_VALUES": 0,
        "xpml.speed.FIRST_HESSIAN_PASSES": -20,
    },
    "worth a low rank": {
        "xpml.speed.NEWTON_VALUES": 0,
        "xpml.speed.LOW_RANK_PASSES": 0,
    },
    "too broad to search at once": {
        "xpml.speed.SEARCH_GRAM_FEATURES": 0,
    },
    "too many in use": {
        "xpml.speed.WORKING_SET_PARAMETERS": 8,
        "xpml.speed.WORKING_SET_SPARE": 1,
    },
    "long": {
        "xpml.speed.SEARCH_IN_TURN_ROWS": 0,
        "xpml.speed.SCIPY_CODES": 0,
        "xpml.speed.SPARSE_PRODUCT_COST": 0,
        "xpml.speed.THREADED_COLUMN_ROWS": 0,
    },
    "worth sampling": {
        "xpml.speed.KMEANS_SAMPLE_ROWS": 50,
        "xpml.speed.KMEANS_ROWS_PER_CLUSTER": 20,
        "xpml.speed.KMEANS_SEEDING_ROWS": 10,
    },
    "too broad to decompose": {
        "xpml.speed.SUBSPACE_FEATURES": 0,
        "xpml.speed.SUBSPACE_FEATURES_PER_VECTOR": 0,
    },
    "worth iterating": {
        "xpml.speed.LANCZOS_PASSES": 0,
        "xpml.speed.LANCZOS_SIDE": 30,
    },
}


@contextmanager
def as_if(*ways):
    with ExitStack() as patches:
        for way in ways:
            for target, value in AS_IF[way].items():
                patches.enter_context(patch(target, value))
        yield
