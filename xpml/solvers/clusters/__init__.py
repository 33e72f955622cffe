"""K-means: its starts and its steps."""
