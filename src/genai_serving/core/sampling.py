"""How the next token is chosen. Every form of request takes these options, under these names."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, NonNegativeInt

from genai_serving.core.body import Body
from genai_serving.core.fields import RepetitionPenalty, Temperature, TopK, TopP

RANDOM_SEED = -1
# A request that gives one of these wants sampling, whatever the default.
IMPLY_SAMPLING = {"temperature", "top_k", "top_p", "min_p"}

_Penalty = Annotated[float, Field(ge=-2, le=2)]


class Sampling(Body):
    synonyms = {"repeat_penalty": "repetition_penalty"}

    temperature: Temperature = 1.0
    top_k: TopK = 0
    top_p: TopP = 1.0
    min_p: TopP = 0.0
    repetition_penalty: RepetitionPenalty = 1.0
    frequency_penalty: _Penalty = 0.0
    presence_penalty: _Penalty = 0.0
    no_repeat_ngram_size: NonNegativeInt = 0
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}
    seed: Annotated[int | None, AfterValidator(lambda seed: None if seed == RANDOM_SEED else seed)] = None

    @property
    def greedy(self) -> bool:
        # Dividing by a smaller temperature overflows, and would choose the same token anyway.
        return self.temperature < 1e-5

    def sampling(self, *, greedy: bool = False, **changes: Any) -> "Sampling":
        """These options alone, of a request that has others too. Those that it left unset stay so."""
        own = {name: getattr(self, name) for name in self.model_fields_set & Sampling.model_fields.keys()}
        return Sampling(**own | changes | ({"temperature": 0} if greedy else {}))


def greedy() -> Sampling:
    return Sampling(temperature=0)
