import asyncio
import threading
from functools import partial

import pytest
import torch

from genai_serving.pipelines.batcher import Batcher, Item, stop_if_abandoned
from tests.support.spy import wait_until

pytestmark = pytest.mark.anyio


def batcher_of(run):
    """Its inputs are numbers. Those below 0 are large, and those below -1 are long too."""

    def prepare(number):
        return Item(number, tokens=100 + number, is_long=number < -1)

    return Batcher(prepare, run, max_batch=4, is_large=lambda number: number < 0, on_cpu=True)


async def test_two_lanes_keep_each_result_with_its_input_and_a_failure_alone(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    threads = set()

    def run(batch):
        threads.add((threading.get_ident(), torch.get_num_threads()))
        return [60 // item.payload for item in batch]

    batcher, numbers = batcher_of(run), [-2, -1, *range(1, 60)]
    good, bad = await asyncio.gather(
        batcher.submit("a", numbers), batcher.submit("a", [0]), return_exceptions=True
    )
    assert [result.output for result in good] == [60 // number for number in numbers]
    assert isinstance(bad, ZeroDivisionError)
    assert 1 in dict(threads).values()


async def test_requests_take_turns():
    order, both_are_in = [], threading.Event()

    def run(batch):
        both_are_in.wait()
        order.extend(item.payload for item in batch)
        return batch

    batcher = batcher_of(run)
    requests = asyncio.gather(batcher.submit("a", [1] * 2000), batcher.submit("a", [300]))
    await asyncio.sleep(0)
    both_are_in.set()
    await requests
    assert order.index(300) < 40


async def test_a_long_input_keeps_nobody_waiting_and_stops_when_its_client_leaves():
    endless = []

    def run(batch):
        if batch[0].payload == -9:
            endless.append("began")
            try:
                wait_until(stop_if_abandoned)
            finally:
                endless.append("ended")
        return batch

    batcher = batcher_of(run)
    long = asyncio.create_task(batcher.submit("a", [-9]))
    await asyncio.to_thread(wait_until, lambda: endless)
    assert len(await batcher.submit("a", [1, -2])) == 2
    assert endless == ["began"]
    long.cancel()
    await asyncio.to_thread(wait_until, lambda: "ended" in endless, 5)
