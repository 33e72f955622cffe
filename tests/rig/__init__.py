"""The rig: every estimator on awkward but ordinary tables, judged by independent answers.

A judge is a function of a `Draw`, registered in `judges.py`. It takes a `Case` from the draw, fits
a model to it through `case.fit`, and asserts what must hold. Any warning fails it.

`test_rig.py` runs a fixed slice of small cases, and `python -m tests.rig` a long run.
"""
