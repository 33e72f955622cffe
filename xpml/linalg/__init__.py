"""Linear algebra on blocks of rows: moments, square roots, rank, the row space and eigenpairs."""
