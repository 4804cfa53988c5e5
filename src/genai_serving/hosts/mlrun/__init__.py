"""MLRun and Nuclio. All use of their internals is in this package."""
