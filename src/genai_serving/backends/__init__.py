"""A backend is a kind of model."""
