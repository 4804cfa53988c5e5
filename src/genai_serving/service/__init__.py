"""The models that one host serves: found by name, held to the limits, and counted."""
