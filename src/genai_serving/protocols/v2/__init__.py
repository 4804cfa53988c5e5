"""MLRun's `/v2` routes, and the Open Inference Protocol that they come from."""
