"""Training a network on scaled data, and folding the scaling into its weights."""
