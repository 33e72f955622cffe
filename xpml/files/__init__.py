"""Model files: a JSON header and plain arrays in one `.npz`, as docs/model-files.md describes."""
