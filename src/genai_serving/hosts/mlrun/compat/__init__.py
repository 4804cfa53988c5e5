"""Every use of a private name of MLRun, storey and Nuclio, in one file for each.

pyproject.toml pins the releases that have them, and tests/test_private_names.py says which one has moved.
"""
