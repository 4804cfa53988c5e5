"""MLRun and Nuclio."""
