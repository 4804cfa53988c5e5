"""For each task, the keys that an input may have, and how it enters and leaves its pipeline."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from genai_serving.core.body import Body
from genai_serving.core.errors import InvalidRequestError, TooLongError
from genai_serving.core.fields import (
    RepetitionPenalty,
    Temperature,
    TokenCount,
    TopK,
    TopP,
    ValidText,
    as_list,
)
from genai_serving.core.requests import Json
from genai_serving.core.tasks import as_output
from genai_serving.pipelines import media
from genai_serving.pipelines.loading import longest_input

_LONG_CHARACTERS, _LONG_SECONDS = 8192, 30
# This much can be minutes of compressed speech.
_LONG_BASE64 = 2**18

_Activation = Literal["sigmoid", "softmax", "none"]
_Words = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1, max_length=1024)]


def _named(*names: str) -> Any:
    """The input itself, under the names that pipelines have had for it."""
    return Field(validation_alias=AliasChoices("inputs", *names))


class TaskInput(Body):
    # The setting that bounds the input, if it is an image or a recording.
    media_limit: ClassVar[str | None] = None

    @property
    def is_large(self) -> bool:
        """Whether its payload or its tokens may take long to find."""
        return False

    def is_long(self, pipe: Any, payload: Any) -> bool:
        """Whether it would keep other inputs waiting."""
        return self.is_large

    def payload(self, pipe: Any) -> Any:
        raise NotImplementedError

    def tokens(self, pipe: Any) -> int:
        return 0

    def options(self, pipe: Any, payload: Any) -> Json:
        """The pipeline's keyword arguments. Inputs with equal options can share a batch."""
        return self.model_dump(exclude_unset=True, exclude={"inputs"})

    def may_be_padded(self, pipe: Any) -> bool:
        return True

    def output(self, result: Any, tokens: int) -> Any:
        return as_output(result) if isinstance(result, list) else result


class TextInput(TaskInput):
    inputs: ValidText = _named("text")
    truncation: bool = False

    @property
    def is_large(self) -> bool:
        return sum(len(text or "") for text in self._texts()) > _LONG_CHARACTERS

    def payload(self, pipe: Any) -> Any:
        return self.inputs

    def tokens(self, pipe: Any) -> int:
        count, limit = (
            len(pipe.tokenizer(*self._texts()).input_ids),
            longest_input(pipe.model, pipe.tokenizer),
        )
        if count > limit and not self._may_be_longer():
            raise TooLongError(f"the input has {count} tokens, and the model takes {limit}")
        return min(count, limit)

    def may_be_padded(self, pipe: Any) -> bool:
        pad = pipe.tokenizer.pad_token_id
        return (
            pad is not None
            and pipe.model.config.pad_token_id == pad
            and pipe.tokenizer.padding_side == "right"
        )

    def _texts(self) -> tuple[str | None, ...]:
        return (self.inputs,)

    def _may_be_longer(self) -> bool:
        return self.truncation


class TextClassification(TextInput):
    text_pair: ValidText | None = None
    top_k: PositiveInt | None = None
    function_to_apply: _Activation | None = None
    max_length: TokenCount | None = None
    # Padding cannot change a result.
    padding: bool = Field(False, exclude=True)

    def __init__(self, /, **data: Any) -> None:
        # For this pipeline, null asks for every label.
        super().__init__(**data | ({"top_k": 2**30} if data.get("top_k", 1) is None else {}))

    def payload(self, pipe: Any) -> Any:
        if self.max_length and self.max_length > (limit := longest_input(pipe.model, pipe.tokenizer)):
            raise InvalidRequestError(f"max_length is {self.max_length}, and the model takes {limit}")
        return {"text": self.inputs, "text_pair": self.text_pair}

    def options(self, pipe: Any, payload: Any) -> Json:
        return self.model_dump(exclude_unset=True, exclude={"inputs", "text_pair"})

    def _texts(self) -> tuple[str | None, ...]:
        return self.inputs, self.text_pair


class TokenClassification(TextInput):
    aggregation_strategy: Literal["none", "simple", "first", "average", "max"] = "none"
    ignore_labels: list[str] = ["O"]
    stride: NonNegativeInt | None = None
    # The pipeline always truncates, and takes no such option.
    truncation: bool = Field(False, exclude=True)

    def _may_be_longer(self) -> bool:
        return self.truncation or self.stride is not None


def _split_labels(labels: Any) -> Any:
    return (
        [label.strip() for label in labels.split(",") if label.strip()] if isinstance(labels, str) else labels
    )


class ZeroShot(TextInput):
    inputs: Annotated[str, Field(min_length=1)] = _named("sequences", "text")
    candidate_labels: Annotated[_Words, BeforeValidator(_split_labels)]
    # It goes through `str.format`, so nothing but a bare {} may be in braces.
    hypothesis_template: Annotated[str, Field(pattern=r"^[^{}]*\{\}[^{}]*$")] = "This example is {}."
    multi_label: bool = False
    truncation: bool = Field(False, exclude=True)

    def is_long(self, pipe: Any, payload: Any) -> bool:
        """Each label is a pass over the text."""
        return len(self.inputs) * len(self.candidate_labels) > _LONG_CHARACTERS

    def _texts(self) -> tuple[str | None, ...]:
        return self.inputs, self.hypothesis_template.format(max(self.candidate_labels, key=len))


class FillMask(TextInput):
    top_k: PositiveInt = 5
    targets: Annotated[_Words, BeforeValidator(as_list)] | None = None
    truncation: Literal[False] = Field(False, exclude=True)

    def payload(self, pipe: Any) -> Any:
        if pipe.tokenizer.mask_token not in self.inputs:
            raise InvalidRequestError(f"the input lacks this model's mask token, {pipe.tokenizer.mask_token}")
        return self.inputs

    def output(self, result: Any, tokens: int) -> Any:
        if isinstance(result[0], dict):
            return as_output(result)
        # With several masks there is a list for each.
        return as_output([each | {"mask": index} for index, results in enumerate(result) for each in results])


class FeatureExtraction(TextInput):
    def output(self, result: Any, tokens: int) -> Any:
        return result[0][:tokens]


class QuestionAnswering(TextInput):
    inputs: ValidText = _named("context")
    question: ValidText
    top_k: Annotated[int, Field(ge=1, le=100)] = 1
    max_answer_len: PositiveInt = 15
    truncation: Literal[False] = Field(False, exclude=True)

    def payload(self, pipe: Any) -> Any:
        if not self.inputs.strip():
            raise InvalidRequestError("the context is empty")
        if len(pipe.tokenizer(self.question).input_ids) > (
            limit := longest_input(pipe.model, pipe.tokenizer) // 4
        ):
            raise TooLongError(f"the question has more than {limit} tokens")
        return self.question, self.inputs

    def options(self, pipe: Any, payload: Any) -> Json:
        return self.model_dump(include={"top_k", "max_answer_len"})

    def _may_be_longer(self) -> bool:
        return True


class Decoding(Body):
    max_new_tokens: Annotated[int, Field(ge=1, le=4096)] | None = None
    num_beams: Annotated[int, Field(ge=1, le=16)] | None = None
    temperature: Annotated[Temperature, Field(gt=0)] | None = None
    repetition_penalty: RepetitionPenalty | None = None
    no_repeat_ngram_size: NonNegativeInt | None = None


class TextToText(TextInput, Decoding):
    max_length: Annotated[int, Field(ge=2, le=4096)] | None = None
    min_length: NonNegativeInt | None = None
    min_new_tokens: NonNegativeInt | None = None
    do_sample: bool = False
    top_k: TopK = 0
    top_p: TopP = 1.0
    length_penalty: float = 1.0
    early_stopping: bool = False
    num_return_sequences: Annotated[int, Field(ge=1, le=16)] = 1

    def payload(self, pipe: Any) -> Any:
        return pipe.prefix + self.inputs

    def tokens(self, pipe: Any) -> int:
        return TextInput.tokens(self.model_copy(update={"inputs": self.payload(pipe)}), pipe)


class ImageClassification(TaskInput):
    media_limit = "max_image_pixels"
    inputs: str = _named("images", "image")
    top_k: PositiveInt = 5
    function_to_apply: _Activation | None = None

    def payload(self, pipe: Any) -> Any:
        return media.read_image(self.inputs, int(pipe.media_limit))

    def may_be_padded(self, pipe: Any) -> bool:
        return "height" in dict(getattr(pipe.image_processor, "crop_size", None) or pipe.image_processor.size)


class SpeechDecoding(Decoding):
    language: str | None = None
    task: Literal["transcribe", "translate"] | None = None


class SpeechRecognition(TaskInput):
    media_limit = "max_audio_seconds"
    inputs: str = _named("audio")
    return_timestamps: bool | Literal["word", "char"] = False
    chunk_length_s: Annotated[PositiveFloat, Field(ge=1)] | None = None
    generate_kwargs: SpeechDecoding | None = None

    @property
    def is_large(self) -> bool:
        return len(self.inputs) > _LONG_BASE64

    def is_long(self, pipe: Any, payload: Any) -> bool:
        return bool(len(payload) > _LONG_SECONDS * pipe.feature_extractor.sampling_rate)

    def payload(self, pipe: Any) -> Any:
        if self.generate_kwargs and not pipe.model.can_generate():
            raise InvalidRequestError("generate_kwargs: not supported by this model")
        return media.read_audio(self.inputs, pipe.feature_extractor.sampling_rate, pipe.media_limit)

    def options(self, pipe: Any, payload: Any) -> Json:
        options = super().options(pipe, payload)
        # Whisper finds its way through more than one window by timestamps.
        is_long = self.may_be_padded(pipe) and len(payload) > pipe.feature_extractor.n_samples
        return (
            options | {"return_timestamps": self.return_timestamps or True, "batch_size": 1}
            if is_long
            else options
        )

    def may_be_padded(self, pipe: Any) -> bool:
        """Whisper pads every window itself. Other models hear padding."""
        return bool(pipe.type == "seq2seq_whisper")
