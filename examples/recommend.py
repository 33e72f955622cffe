"""Top lists from made-up purchases, for a new customer and a new film too, without a refit."""

import numpy as np

import xpml

rng = np.random.default_rng(0)
genres = ["comedy", "horror", "western"]
purchases = []
for customer in range(600):
    tastes = rng.dirichlet([0.3] * len(genres))
    for genre in rng.choice(genres, 12, p=tastes):
        purchases.append([f"customer {customer}", f"{genre} {int(40 * rng.random() ** 2)}"])

model = xpml.CollaborativeFilter(random_state=0).fit(purchases[1::2])
print(f"NDCG@10 on the other half: {model.score(purchases[::2]):.2f}")
print("for a stranger:", model.recommend("stranger", n=3).items)

first_buyers = {who for who, film in purchases[:2400] if film == "horror 0"}
model.fold_in([[who, "premiere"] for who in sorted(first_buyers)])
print("like the premiere:", model.similar_items("premiere", n=3).items)

model.fold_in([["you", "western 1"], ["you", "western 7"]])
print("for you:", model.recommend("you", n=3).items)
