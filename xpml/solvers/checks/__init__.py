"""Fast routes propose, and these checks decide.

Each judges a result against the problem as the user posed it: their rows, units and objective.
"""
