"""A RunPod serverless worker."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncGenerator
from pathlib import Path

from genai_serving.core.errors import ServingError
from genai_serving.core.requests import Json
from genai_serving.core.settings import ModelSettings
from genai_serving.protocols.runpod import Output, grouped, outputs
from genai_serving.service.policy import Policy
from genai_serving.service.registry import Service
from genai_serving.system import extras
from genai_serving.system.logs import log

_SECONDS_BETWEEN_POSTS = 0.1
# These go at once: a chat's opening chunk, and its first token.
_PROMPT_POSTS = 2


def work(models: dict[str, ModelSettings], policy: Policy, max_concurrency: int) -> None:
    extras.require("runpod", "a RunPod worker")
    if "RUNPOD_WEBHOOK_GET_JOB" not in os.environ and not Path("test_input.json").exists():
        raise ServingError(
            "this is not a RunPod worker's container; to try one job, put it in test_input.json"
        )
    if policy.api_key:
        raise ServingError("api_key: not supported on RunPod, which checks its own key")
    # At its own default level, DEBUG, the SDK logs every output.
    os.environ.setdefault("RUNPOD_LOG_LEVEL", "INFO")
    import runpod

    log.propagate = False  # the SDK adds a root handler, which would repeat each line
    service = Service(policy).load(models)

    async def handler(job: Json) -> AsyncGenerator[Output, None]:
        async for output in _in_groups(outputs(service, job.get("input"), job["id"])):
            yield output

    def concurrency(_: int) -> int:
        """The SDK asks before it takes jobs. A worker that can serve none ends, to be replaced."""
        if not service.is_healthy:
            signal.raise_signal(signal.SIGTERM)
        return max_concurrency

    del sys.argv[1:]  # the SDK reads the command line too
    runpod.serverless.start(
        {
            "handler": handler,
            "concurrency_modifier": concurrency,
            "return_aggregate_stream": True,
        }
    )


async def _in_groups(results: AsyncGenerator[Output, None]) -> AsyncGenerator[Output, None]:
    """Reads ahead while the SDK posts, and then hands over all that has gathered."""
    waiting: list[Output] = []
    news = asyncio.Event()

    async def read() -> None:
        async for result in results:
            waiting.append(result)
            news.set()

    reading, job = asyncio.create_task(read()), asyncio.current_task()
    reading.add_done_callback(lambda _: news.set())
    # The SDK stops a job by cancelling its task, and never closes the handler.
    assert job
    job.add_done_callback(lambda _: reading.cancel())

    posts = 0
    while waiting or not reading.done():
        if posts >= _PROMPT_POSTS:
            await asyncio.wait([reading], timeout=_SECONDS_BETWEEN_POSTS)
        await news.wait()
        news.clear()
        gathered, waiting[:] = grouped(waiting), []
        posts += 1
        for output in gathered:
            yield output
