"""The models that one host serves: found by name, held to the limits, and counted."""

from genai_serving.service.model import Model
from genai_serving.service.records import Record
from genai_serving.service.registry import Service

__all__ = ["Model", "Record", "Service"]
