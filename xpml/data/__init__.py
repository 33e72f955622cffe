"""From what users pass to checked arrays, and from arrays to blocks of rows."""
