import asyncio
import threading
from functools import partial

import pytest

from genai_serving.backends.tokenizing import Tokenizing
from genai_serving.core.requests import Chat, PlainText

pytestmark = pytest.mark.anyio

SHORT = PlainText("Hi")


@pytest.mark.parametrize(
    "long",
    [PlainText("雨" * 40_000), Chat([{"role": "user", "content": "a"}] * 2000), [5] * 200_000],
    ids=["text", "chat", "ids"],
)
async def test_a_short_prompt_does_not_wait_for_a_long_one(long):
    tokenizing, short_is_done = Tokenizing(), threading.Event()
    work = tokenizing.run(partial(short_is_done.wait, 5), long), tokenizing.run(short_is_done.set, SHORT)
    assert await asyncio.gather(*work) == [True, None]


async def test_requests_take_turns():
    tokenizing, all_are_in, order = Tokenizing(), threading.Event(), []
    work = [tokenizing.run(partial(order.append, owner), SHORT, owner) for owner in "aaaab"]
    waiting = asyncio.gather(tokenizing.run(all_are_in.wait, SHORT), *work)
    await asyncio.sleep(0)
    all_are_in.set()
    await waiting
    assert "".join(order) == "abaaa"
