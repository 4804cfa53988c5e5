"""The shape of a pipeline's output when one input has several results."""

from genai_serving.generation import Json


def as_output(results: list[Json]) -> Json:
    """The first result, which is all that the class in MLRun's hub returns, and beside it every one."""
    return (results[0] if results else {}) | {"results": results}
