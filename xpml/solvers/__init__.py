"""What only one family of models needs. Solvers know rows and objectives, but no label."""
