"""Recommend for a new user without a refit, on made-up ratings of films in three genres."""

import numpy as np

import xpml

rng = np.random.default_rng(0)
genres = ["comedy", "horror", "western"]
pairs, stars = [], []
for user in range(500):
    tastes = rng.uniform(1, 5, len(genres))
    for film in rng.choice(90, 25, replace=False):
        pairs.append([f"user {user}", f"{genres[film % 3]} {film // 3}"])
        stars.append(np.clip(round(tastes[film % 3] + rng.normal(0, 0.5)), 1, 5))

model = xpml.CollaborativeFilter(random_state=0).fit(pairs, stars)
model.fold_in([["you", "western 1"], ["you", "western 2"], ["you", "horror 1"]], [5, 5, 1])

for _, film, score in zip(*model.recommend("you", n=5), strict=True):
    print(f"{score:.1f}  {film}")
