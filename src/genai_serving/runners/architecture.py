"""What runners must know of a model."""

from pydantic import BaseModel

from genai_serving.kernels.layout import kv_bytes

# The `dtype` of the native runner's cache, which has keys in 16 bits and values in 8.
PAGED = "int16+int8"


class CacheShape(BaseModel):
    """What decides the size of a model's KV cache."""

    context: int
    layers: int
    kv_heads: int
    head_size: int
    dtype: str
    # Sequences longer than this use a second set of rotary factors, from their first token on.
    rotary_switch: int | None

    @property
    def kv_bytes_per_token(self) -> int:
        floats = 2 * self.head_size * (4 if self.dtype == "float32" else 2)
        return self.layers * self.kv_heads * (kv_bytes(self.head_size) if self.dtype == PAGED else floats)


class Architecture(CacheShape):
    """Of a prepared model."""

    # The file that describes it: an ONNX graph, or a native decoder's JSON.
    graph: str
    vocab_size: int
    end_tokens: list[int]
