"""From a model's entry in a file of format 1, which used Python's names, to format 2."""

from typing import Any

# Any other attribute just loses its underscores.
_RENAMED = {
    "n_features_in_": "n_features",
    "feature_names_in_": "feature_names",
    "_earlier_": "distances_of_fit",
    "_spread_": "output_scale",
    "_summary_": "moments",
}
_RESUMING = {
    *("moments", "scatter_root", "count", "stream", "penalty", "added", "weight_unit", "center"),
    *("distances", "distances_of_fit", "reservoir", "tuning", "quarantine", "unused"),
}


def from_format_1(entry: dict[str, Any]) -> dict[str, Any]:
    """The file has every parameter of its time. Those added since must keep what it did."""
    kind, params, state = entry["class"], entry["params"], {}
    for attribute, node in entry["state"].items():
        is_root = isinstance(node, dict) and node.get("record", [None])[0] == "Factored"
        name = "scatter_root" if is_root else _RENAMED.get(attribute, attribute.strip("_"))
        state[name] = _with_plain_records(node, params)
    if kind in ("LinearRegression", "LogisticRegression", "PCA"):
        state["method"] = "not recorded"
    if kind in ("LinearRegression", "LogisticRegression"):
        params = params | {"l1": 0.0, "cv": 5, "standardize": "auto"}
        l2 = params["l2"] if type(params["l2"]) in (int, float) and params["l2"] > 0 else 0.0
        state |= {"l1": 0.0, "l2": l2}
    if kind == "CollaborativeFilter":
        params = params | {"rank_by": "rating", "confidence": "auto"}
        state |= {"interest": None, "added": None, "weight_unit": 1.0}
        state["center"] = params["center"] if params["center"] in ("biases", "item_mean") else None
    if kind == "GaussianAnomalyDetector":
        params = params | {"robust": False, "n_components": 1, "half_life": None}
        state |= {"mixture": None, "n_excluded": 0, "quarantine": None, "unused": 0.0}
    if kind == "StandardScaler":
        state["count"] = state["n_samples_seen"]
    return entry | {
        "params": params,
        "fitted": {name: node for name, node in state.items() if name not in _RESUMING},
        "resuming": {name: node for name, node in state.items() if name in _RESUMING},
    }


def _with_plain_records(node: Any, params: dict[str, Any]) -> Any:
    match node:
        case {"record": [kind, dict(fields)]}:
            fields = {name: _with_plain_records(inner, params) for name, inner in fields.items()}
            if kind == "Stream":
                fields |= {"keeps_function": fields.pop("is_settled"), "n_rows": 0, "strays": 0}
            if kind == "Ratings":
                fields["weights"] = None
            if kind == "Distances":  # Any rate will do in place of one that no fit would take.
                rate = params["false_alarm_rate"]
                fields["rate"] = rate if type(rate) is float and 0 < rate < 1 else 0.5
            return {"record": fields}
    return node
