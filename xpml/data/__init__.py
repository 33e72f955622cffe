"""From what users pass to checked arrays, and from arrays to blocks of rows."""

from xpml.data.blocks import Block, Largest
from xpml.data.rows import Rows

__all__ = ["Block", "Largest", "Rows"]
