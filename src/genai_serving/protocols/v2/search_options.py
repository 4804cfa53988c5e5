"""onnxruntime-genai's search options."""

from typing import Annotated, Self

from pydantic import NonNegativeInt, PositiveInt

from genai_serving.core.errors import InvalidRequestError
from genai_serving.core.fields import only
from genai_serving.core.requests import Chat, Message, Request
from genai_serving.core.sampling import IMPLY_SAMPLING, RANDOM_SEED, Sampling


class SearchOptions(Sampling):
    max_length: PositiveInt | None = None
    min_length: NonNegativeInt = 0
    do_sample: bool = False
    random_seed: int = RANDOM_SEED

    # The rest of a `search` section, so that one can be pasted from genai_config.json.
    num_beams: Annotated[int, only(1)] = 1
    num_return_sequences: Annotated[int, only(1)] = 1
    diversity_penalty: Annotated[float, only(0)] = 0
    length_penalty: Annotated[float, only(1)] = 1
    # These cannot change the answer of a search with one beam.
    early_stopping: bool = True
    past_present_share_buffer: bool = True
    batch_size: PositiveInt = 1

    def under(self, overrides: "SearchOptions") -> Self:
        given = overrides.model_dump(exclude_unset=True)
        # Sampling options would otherwise be ignored; only `do_sample: false` beside them does that.
        return self.model_copy(update={"do_sample": True} | given if given.keys() & IMPLY_SAMPLING else given)

    def request(self, messages: list[Message], *, greedy_by_default: bool = True) -> Request:
        if self.max_length and self.min_length > self.max_length:
            raise InvalidRequestError(f"min_length {self.min_length} is above max_length {self.max_length}")
        seed = self.seed if self.random_seed == RANDOM_SEED else self.random_seed
        greedy = not self.do_sample if "do_sample" in self.model_fields_set else greedy_by_default
        sampling = self.sampling(greedy=greedy, seed=seed)
        return Request(Chat(messages), sampling, max_length=self.max_length, min_length=self.min_length)
