"""The options that a model's authors give it in generation_config.json."""

import logging
from pathlib import Path

from pydantic import Field, PositiveInt

from genai_serving.core import known_options
from genai_serving.core.checkpoint import GENERATION_CONFIG, read_config
from genai_serving.core.errors import ModelError, validated
from genai_serving.core.requests import Json
from genai_serving.core.sampling import Sampling

log = logging.getLogger(__name__)

# `max_length` is usually the context, or transformers' old default of 20.
_SETTLED_ELSEWHERE = {"do_sample", "eos_token_id", "max_length"}


class _Options(Sampling):
    max_tokens: PositiveInt | None = Field(None, validation_alias="max_new_tokens")


def model_defaults(folder: Path) -> Json:
    """Under the names that OpenAI requests give them."""
    config = {
        name: value for name, value in read_config(folder / GENERATION_CONFIG).items() if value is not None
    }
    # A seed there would give every request the same answer.
    taken = {name: value for name, value in config.items() if name in _Options.field_names() - {"seed"}}
    if config.get("do_sample") is False:
        taken["temperature"] = 0
    try:
        defaults = validated(_Options, taken, ModelError).model_dump(exclude_unset=True)
    except ModelError as error:
        raise ModelError(
            f"{GENERATION_CONFIG}: {error}. Mend it, or set generation_config to false"
        ) from None

    known, left = known_options.GENERATION, config.keys() - taken.keys() - _SETTLED_ELSEWHERE
    if defaults:
        log.info(
            "Defaults from %s: %s", GENERATION_CONFIG, ", ".join(f"{k}={v}" for k, v in defaults.items())
        )
    if unused := sorted(name for name in left & known.keys() if config[name] not in known[name]):
        log.warning("Not applied from %s: %s", GENERATION_CONFIG, ", ".join(unused))
    return defaults
