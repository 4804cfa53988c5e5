"""The tasks that are served."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genai_serving.core.settings import ModelSettings
from genai_serving.pipelines import inputs
from genai_serving.pipelines.answering import AnsweringPipeline
from genai_serving.pipelines.first_token import keep_only_first_token
from genai_serving.pipelines.loading import load_pipeline
from genai_serving.pipelines.text_to_text import TextToTextPipeline


@dataclass(frozen=True)
class Task:
    schema: type[inputs.TaskInput]
    model_class: str
    load: Callable[[Path, ModelSettings, str, str], Any] = load_pipeline


def _load_speech(folder: Path, settings: ModelSettings, task: str, model_class: str) -> Any:
    is_ctc = "ForCTC" in (folder / "config.json").read_text()
    return load_pipeline(folder, settings, task, "AutoModelForCTC" if is_ctc else model_class)


def _load_classifier(folder: Path, settings: ModelSettings, task: str, model_class: str) -> Any:
    pipe = load_pipeline(folder, settings, task, model_class)
    keep_only_first_token(pipe.model)
    return pipe


_TEXT_TO_TEXT = Task(inputs.TextToText, "AutoModelForSeq2SeqLM", TextToTextPipeline)
TASKS = {
    "text-classification": Task(
        inputs.TextClassification, "AutoModelForSequenceClassification", _load_classifier
    ),
    "token-classification": Task(inputs.TokenClassification, "AutoModelForTokenClassification"),
    "zero-shot-classification": Task(inputs.ZeroShot, "AutoModelForSequenceClassification", _load_classifier),
    "fill-mask": Task(inputs.FillMask, "AutoModelForMaskedLM"),
    "feature-extraction": Task(inputs.FeatureExtraction, "AutoModel"),
    "question-answering": Task(inputs.QuestionAnswering, "AutoModelForQuestionAnswering", AnsweringPipeline),
    "summarization": _TEXT_TO_TEXT,
    "translation": _TEXT_TO_TEXT,
    "text2text-generation": _TEXT_TO_TEXT,
    "image-classification": Task(inputs.ImageClassification, "AutoModelForImageClassification"),
    "automatic-speech-recognition": Task(inputs.SpeechRecognition, "AutoModelForSpeechSeq2Seq", _load_speech),
}
