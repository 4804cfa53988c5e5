"""Preparing a decoder for our own kernels: two readers, a float pass, and a writer."""
