"""A client's JSON schemas and patterns: fitting them to the grammar's compiler, and checking answers by them.

Only `sandbox` is for the server to import. The rest runs in its worker processes.
"""
