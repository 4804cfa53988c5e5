"""A Hugging Face pipeline, with its requests batched."""

import copy
import json
import threading
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from pydantic_core import to_jsonable_python

from genai_serving.backends.base import Backend, Load
from genai_serving.core.batches import map_inputs
from genai_serving.core.errors import InvalidRequestError, last_line, validated
from genai_serving.core.requests import Json
from genai_serving.core.settings import ModelSettings
from genai_serving.events import Usage
from genai_serving.pipelines.batcher import Batcher, Item, stop_if_abandoned
from genai_serving.pipelines.inputs import TaskInput
from genai_serving.pipelines.loading import SETTINGS, device_for
from genai_serving.pipelines.tasks import TASKS


class PipelineBackend(Backend):
    def __init__(self, settings: ModelSettings, source: Path, task: str) -> None:
        self.task, self.kind = task, f"a pipeline for {task}"
        self._schema = TASKS[task].schema
        limit = self._schema.media_limit
        settings.allow_only(SETTINGS | {limit or ""}, self.kind)
        self.pipe = TASKS[task].load(source, settings, task, TASKS[task].model_class)
        if limit:
            self.takes_media, self.pipe.media_limit = True, getattr(settings, limit)
        self.pipe.model.register_forward_pre_hook(stop_if_abandoned)
        self._batcher = Batcher(
            self._prepare,
            self._run,
            settings.max_batch,
            is_large=attrgetter("is_large"),
            on_cpu=device_for(settings) == "cpu",
        )
        self._local = threading.local()

    async def run_pipeline(self, inputs: list[Json]) -> tuple[list[Any], Usage]:
        items = await self._batcher.submit(
            "inputs", map_inputs("inputs", partial(validated, self._schema), inputs)
        )
        return [item.output for item in items], Usage(sum(item.tokens for item in items))

    def load(self) -> Load:
        return Load(self._batcher.waiting)

    def _prepare(self, given: TaskInput) -> Item:
        payload = given.payload(pipe := self.pipe)
        options = given.options(pipe, payload) | ({} if given.may_be_padded(pipe) else {"batch_size": 1})
        key = json.dumps(options, sort_keys=True)
        return Item((given, payload), given.tokens(pipe), key, given.is_long(pipe, payload))

    def _run(self, batch: list[Item]) -> list[Any]:
        given, payloads = zip(*(item.payload for item in batch), strict=True)
        options = {"batch_size": len(batch)} | json.loads(str(batch[0].key))
        try:
            with torch.inference_mode():
                results = self._own_pipe()(list(payloads), **options)
        except ValueError as error:  # how transformers refuses options that do not go together
            raise InvalidRequestError(f"the pipeline refuses this input: {last_line(error)}") from None
        if self.task == "fill-mask" and len(batch) == 1:  # it alone unwraps a list of one
            results = [results]
        outputs = [
            each.output(result, item.tokens) for each, result, item in zip(given, results, batch, strict=True)
        ]
        return list(to_jsonable_python(outputs, fallback=lambda number: number.item()))

    def _own_pipe(self) -> Any:
        """Each call sets its tokenizer's truncation and padding, so threads cannot share one."""
        if not hasattr(self._local, "pipe"):
            self._local.pipe = copy.copy(self.pipe)
            self._local.pipe.tokenizer = copy.deepcopy(self.pipe.tokenizer)
        return self._local.pipe
