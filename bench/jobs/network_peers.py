"""One hidden ReLU layer trained by Adam, in other libraries. Each returns a `predict` function."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bench.peers import load

BATCH = 256


class Plan(NamedTuple):
    hidden: int
    epochs: int
    rate: float = 1e-3


def with_sklearn(X: Any, y: Any, plan: Plan) -> Callable[[Any], Any]:
    network = load("sklearn.neural_network.MLPClassifier")(plan.hidden, batch_size=BATCH, tol=0)
    network.set_params(max_iter=plan.epochs, learning_rate_init=plan.rate, random_state=0)
    return network.fit(X, y).predict


def with_torch(X: Any, y: Any, plan: Plan, graphed: bool = False) -> Callable[[Any], Any]:
    import torch
    from torch import nn

    torch.manual_seed(0)
    X, y = torch.from_dlpack(X), torch.from_dlpack(y)
    network = nn.Sequential(
        nn.Linear(X.shape[1], plan.hidden), nn.ReLU(), nn.Linear(plan.hidden, 10)
    )
    network.to(X.device)
    adam = torch.optim.Adam(network.parameters(), plan.rate, fused=True, capturable=graphed)

    def step(rows: Any) -> None:
        adam.zero_grad()
        nn.functional.cross_entropy(network(X[rows]), y[rows]).backward()
        adam.step()

    if graphed:
        slot, side, graph = (
            torch.arange(BATCH, device=X.device),
            torch.cuda.Stream(),
            torch.cuda.CUDAGraph(),
        )
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step(slot)
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            step(slot)
    for _ in range(plan.epochs):
        for rows in torch.randperm(len(X), device=X.device).split(BATCH):
            if graphed and len(rows) == BATCH:
                slot.copy_(rows)
                graph.replay()
            elif not graphed:  # A graph has one shape, so it is let off the short last batch.
                step(rows)
    return lambda X: network(torch.from_dlpack(X)).argmax(1)


def with_jax(X: Any, y: Any, plan: Plan) -> Callable[[Any], Any]:
    import jax
    import optax

    X, y, keys = (
        jax.numpy.from_dlpack(X),
        jax.numpy.from_dlpack(y),
        jax.random.split(jax.random.key(0), 3),
    )
    sizes, steps = [X.shape[1], plan.hidden, 10], len(X) // BATCH
    layers = [
        (
            jax.random.normal(keys[j], sizes[j : j + 2]) / sizes[j] ** 0.5,
            jax.numpy.zeros(sizes[j + 1]),
        )
        for j in range(2)
    ]
    adam = optax.adam(plan.rate)

    def logits(layers: Any, X: Any) -> Any:
        return jax.nn.relu(X @ layers[0][0] + layers[0][1]) @ layers[1][0] + layers[1][1]

    @jax.jit
    def epoch(state: Any, key: Any, X: Any, y: Any) -> Any:
        def loss(layers: Any, rows: Any) -> Any:
            return optax.softmax_cross_entropy_with_integer_labels(
                logits(layers, X[rows]), y[rows]
            ).mean()

        def step(state: Any, rows: Any) -> Any:
            moves, moments = adam.update(jax.grad(loss)(state[0], rows), state[1])
            return (optax.apply_updates(state[0], moves), moments), None

        order = jax.random.permutation(key, len(X))[: steps * BATCH]
        return jax.lax.scan(step, state, order.reshape(steps, BATCH))[0]

    state = layers, adam.init(layers)
    for key in jax.random.split(keys[2], plan.epochs):
        state = epoch(state, key, X, y)
    jax.block_until_ready(state)
    return lambda X: logits(state[0], jax.numpy.from_dlpack(X)).argmax(1)
