"""Model files: a JSON header and plain arrays in one `.npz`, as docs/model-files.md describes."""

from xpml.files.header import Contents, read_models, write_models

__all__ = ["Contents", "read_models", "write_models"]
