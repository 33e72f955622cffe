"""Moving the thresholds that choose a fit's route, so that small data takes any of them."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

#: For each way of seeming larger, the values that thresholds get.
AS_IF = {
    "large": {
        "xpml.data.rows.Rows._block_rows": lambda rows, *_: max(rows.n_rows // 5, 1),
        "xpml.linalg.moments._SMALL_BYTES": 0,
        "xpml.thresholds.FREE_REFINEMENT_BYTES": 0,
        "xpml.thresholds.NEWTON_VALUES": 0,
        "xpml.solvers.linear.sampling._EXACT_FLOPS": 0,
    },
    "too broad to square": {
        "xpml.data.sparse_rows._MOST_FEATURES_SQUARED": 4,
        "xpml.data.cluster_rows.ClusterRows.square_limit": 4,
    },
    "beyond rescue": {
        "xpml.thresholds.MOST_FEATURES_SQUARED": 0,
    },
    "many wide rows": {
        "xpml.thresholds.NEWTON_VALUES": 0,
        "xpml.thresholds.QUICK_ROW_SPACE_ROWS": 0,
    },
    "dear Hessians": {
        "xpml.thresholds.NEWTON_VALUES": 0,
        "xpml.solvers.linear.curvature._FIRST_BUDGET": -20,
    },
    "worth iterating": {
        "xpml.linalg.principal_axes._USUAL_PASSES": 0,
        "xpml.linalg.principal_axes._LEAST_ITERATED_SIDE": 30,
    },
}


@contextmanager
def as_if(*ways):
    with ExitStack() as patches:
        for way in ways:
            for target, value in AS_IF[way].items():
                patches.enter_context(patch(target, value))
        yield
