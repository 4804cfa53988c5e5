import asyncio
import threading
from functools import partial

import pytest
import torch

from genai_serving.pipelines.batcher import Batcher, Item


@pytest.mark.anyio
async def test_two_lanes_keep_each_result_with_its_input_and_a_failure_alone(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    threads = set()

    def run(batch):
        threads.add((threading.get_ident(), torch.get_num_threads()))
        return [60 // item.payload for item in batch]

    batcher = Batcher(lambda number: Item(number, tokens=100 + number), run, max_batch=4, on_cpu=True)
    numbers = list(range(1, 60))
    good, bad = await asyncio.gather(
        batcher.submit("a", numbers), batcher.submit("a", [0]), return_exceptions=True
    )
    assert [result.output for result in good] == [60 // number for number in numbers]
    assert isinstance(bad, ZeroDivisionError)
    assert 1 in dict(threads).values()
