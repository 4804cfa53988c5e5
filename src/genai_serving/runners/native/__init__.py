"""The runner on our own kernels."""
