"""A local language model: text around the engine."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Hashable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path

from genai_serving.backends.base import Backend, Load
from genai_serving.backends.jobs import Jobs, check_tokens
from genai_serving.backends.model_defaults import model_defaults
from genai_serving.backends.tokenizing import Tokenizing
from genai_serving.core.concurrency import merged
from genai_serving.core.errors import InvalidRequestError
from genai_serving.core.requests import Prompt, Request
from genai_serving.core.settings import ChatSettings
from genai_serving.engine.loop import Engine
from genai_serving.engine.scores import Score
from genai_serving.engine.sequence import Job, Progress
from genai_serving.events import Delta, Event, Logprob, Started, Usage
from genai_serving.runners.base import Runner
from genai_serving.text.answer import Answer
from genai_serving.text.chat import ChatFormat, Encoded
from genai_serving.text.formats import MARKERS
from genai_serving.text.grammars import Grammars
from genai_serving.text.replies import ReplyShape

log = logging.getLogger(__name__)


class LanguageModel(Backend):
    kind = "a language model"

    def __init__(
        self,
        chat: ChatFormat,
        runner: Runner,
        vocab_size: int,
        end_tokens: list[int],
        folder: Path,
        settings: ChatSettings,
    ) -> None:
        self._chat, self._settings, self._vocab_size = chat, settings, vocab_size
        self._tokenizing = Tokenizing()
        self._end_tokens = frozenset(end_tokens)
        added = chat.tokenizer.get_added_vocab()
        self._markers = frozenset(added[marker] for marker in MARKERS & added.keys())
        self._grammars = Grammars(chat.tokenizer, vocab_size, self._end_tokens, settings.max_compile_seconds)
        self.sampling_defaults = model_defaults(folder) if settings.generation_config else {}
        self._jobs = Jobs(runner.capacity.context, vocab_size, self._end_tokens)
        self.context, self.return_token_ids = runner.capacity.context, settings.return_token_ids
        self.engine = Engine(runner)
        log.info(
            "The context is %d tokens; up to %d sequences at once share %d tokens of KV cache",
            *(self.context, runner.capacity.slots, runner.capacity.tokens),
        )

    async def generate(self, request: Request) -> AsyncGenerator[Event, None]:
        self._jobs.check_room(self._chat.fewest_tokens(request.prompt), exact=False)
        prompt = await self._encode(request.prompt, request.owner)
        shape = self._chat.reply_shape(request.prompt, prompt, request.tool_use)
        jobs = await self._prepare(request, prompt, shape)
        markers = self._markers if shape.tool_use or shape.thought else frozenset()
        tokenizer = self._chat.tokenizer.backend_tokenizer
        answers = [Answer(i, request, shape, tokenizer, self._end_tokens, markers) for i in range(request.n)]
        started, cached = Started(prompt.text, prompt.tokens), [0] * request.n

        async def choice(index: int) -> AsyncGenerator[Event, None]:
            whole = Delta(index)
            async with aclosing(self.engine.generate(jobs[index])) as steps:
                async for step in steps:
                    if jobs[index].prompt_logprobs is not None and not answers[index].tokens:
                        yield replace(
                            started, logprobs=await asyncio.to_thread(self._prompt_logprobs, prompt, step)
                        )
                    cached[index] = step.cached_tokens
                    delta = answers[index].push(step.tokens, step.finish_reason)
                    delta.logprobs = list(map(self._logprob, step.scores[: len(delta.tokens)]))
                    if jobs[index].grammar:
                        whole.extend(delta)
                        if delta.finish_reason not in (None, "length"):
                            await asyncio.to_thread(
                                self._grammars.check, whole, request.constraint, shape.tool_use
                            )
                    yield delta
                    if delta.finish_reason:
                        return

        choices = list(map(choice, range(request.n)))
        async with aclosing(choices[0]):
            yield started if request.prompt_logprobs is None else await anext(choices[0])
            async with aclosing(merged(choices)) as events:
                async for event in events:
                    yield event
        yield Usage(
            prompt_tokens=len(prompt.tokens),
            completion_tokens=sum(answer.tokens for answer in answers),
            cached_tokens=min(cached),
            reasoning_tokens=sum(answer.reasoning_tokens for answer in answers),
        )

    async def tokenize(self, prompt: Prompt) -> list[int]:
        return (await self._encode(prompt)).tokens

    async def detokenize(self, tokens: list[int]) -> str:
        return (await self._encode(tokens)).text

    def load(self) -> Load:
        return Load(self.engine.waiting, self.engine.scheduler.seats.cache.share_in_use)

    def is_alive(self) -> bool:
        return self.engine.is_alive

    def wait_until_idle(self, seconds: float) -> None:
        self.engine.join(seconds)

    async def _encode(self, prompt: Prompt, owner: Hashable = None) -> Encoded:
        if isinstance(prompt, list):
            check_tokens("the prompt", prompt, self._vocab_size)
        return await self._tokenizing.run(partial(self._chat.encode, prompt), prompt, owner)

    async def _prepare(self, request: Request, prompt: Encoded, shape: ReplyShape) -> list[Job]:
        use, grammar = request.tool_use, None
        if use and not use.required and not self._settings.enable_auto_tool_choice:
            raise InvalidRequestError('tool_choice "auto" is off for this model: see enable_auto_tool_choice')
        if request.constraint is not None or (
            use and (use.required or any(tool.strict for tool in use.tools))
        ):
            grammar = await asyncio.to_thread(self._grammars.matcher, request.constraint, shape)
        if request.logprobs is not None:
            await asyncio.to_thread(lambda: self._grammars.vocabulary)
        return self._jobs.for_request(request, prompt.tokens, grammar)

    def _prompt_logprobs(self, prompt: Encoded, step: Progress) -> list[Logprob]:
        return list(map(self._logprob, [[Score(prompt.tokens[0], 0, 0)], *step.prompt_scores]))

    def _logprob(self, scores: list[Score]) -> Logprob:
        spell = self._grammars.vocabulary.decode_bytes
        own, *top = (Logprob(token, spell([token]), logprob, rank) for token, logprob, rank in scores)
        return replace(own, top=top)
