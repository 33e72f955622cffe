"""Compress a photograph by giving each pixel the nearest of a few colours. It needs Pillow."""

import numpy as np
from sklearn.datasets import load_sample_image

import xpml

pixels = load_sample_image("china.jpg").reshape(-1, 3)

for k in (2, 4, 16):
    model = xpml.KMeans(k).fit(pixels)
    compressed = model.cluster_centers_[model.labels_]
    error = np.sqrt(np.mean((compressed - pixels) ** 2))
    print(f"{k:>2} colours: {24 / np.log2(k):2.0f} times smaller, error {error:.0f} of 255")
