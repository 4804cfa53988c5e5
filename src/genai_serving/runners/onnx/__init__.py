"""The batched runner on ONNX Runtime."""
