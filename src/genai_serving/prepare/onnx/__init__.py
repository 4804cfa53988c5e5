"""Preparing a graph for ONNX Runtime."""
