"""Hugging Face models on torch. Nothing here is imported until such a model is loaded."""
