"""The least chat endpoint over OpenVINO GenAI. It runs in the peers' environment.

python openvino_server.py MODEL_FOLDER PORT THREADS
"""

import asyncio
import itertools
import json
import sys
import threading

import openvino_genai as genai
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

folder, port, threads = sys.argv[1:]
scheduling = genai.SchedulerConfig()
scheduling.enable_prefix_caching = True
pipeline = genai.ContinuousBatchingPipeline(
    folder, scheduling, "CPU", {"INFERENCE_NUM_THREADS": int(threads)}
)
tokenizer, ids = pipeline.get_tokenizer(), itertools.count()
readers, has_work = {}, threading.Event()


def step_for_ever():
    while has_work.wait():
        has_work.clear()
        while readers:
            pipeline.step()
            for handle, deliver in list(readers.items()):
                while handle.can_read():
                    deliver([token for output in handle.read().values() for token in output.generated_ids])
                if handle.get_status() != genai.GenerationStatus.RUNNING:
                    del readers[handle]
                    deliver(None)


async def chat(request):
    body, config = await request.json(), genai.GenerationConfig()
    config.max_new_tokens, config.ignore_eos = body["max_tokens"], True
    config.do_sample, config.temperature = body["temperature"] > 0, body["temperature"] or 1
    config.rng_seed = number = next(ids)
    prompt = tokenizer.encode(tokenizer.apply_chat_template(body["messages"], True), add_special_tokens=False)
    loop, news = asyncio.get_running_loop(), asyncio.Queue()
    handle = pipeline.add_request(number, prompt.input_ids, config)
    readers[handle] = lambda tokens: loop.call_soon_threadsafe(news.put_nowait, tokens)
    has_work.set()

    async def frames():
        made = 0
        while (tokens := await news.get()) is not None:
            made += len(tokens)
            yield f"data: {json.dumps({'choices': [{'delta': {'content': tokenizer.decode(tokens)}}]})}\n\n"
        yield f"data: {json.dumps({'choices': [], 'usage': {'completion_tokens': made}})}\n\n"

    return StreamingResponse(frames(), media_type="text/event-stream")


threading.Thread(target=step_for_ever, daemon=True).start()
routes = [
    Route("/v1/chat/completions", chat, methods=["POST"]),
    Route("/v1/models", lambda _: JSONResponse({"data": [{"id": "model"}]})),
]
uvicorn.run(Starlette(routes=routes), port=int(port), log_level="warning")
