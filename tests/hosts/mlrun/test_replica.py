"""A function under a stand-in for Nuclio's asynchronous wrapper, with the members of it that we use."""

import json
import os
import subprocess
import sys

from tests.support.project import ROOT

WRAPPER = """
import asyncio, json, os, socket, sys, time
import mlrun, msgpack, nuclio_sdk
from mlrun.serving import serving_wrapper
from mlrun.serving.server import v2_serving_init
from onnx_genai_serving import OnnxGenaiModelServer

class EventSocketDisconnected(Exception): ...

class Wrapper:
    _event_deserializer_kind = nuclio_sdk.event.EventDeserializerKinds.msgpack
    _process_connection = _resolve_event = None
    def _resolve_unpacker(self): return msgpack.Unpacker()
    def control(self, message): ...

class Slow(OnnxGenaiModelServer):
    def load(self):
        time.sleep(2)
        super().load()

async def main(model):
    function = mlrun.new_function("f", kind="serving", project="mine")
    function.add_model("m", class_name="Slow", model_path=model)
    function.spec.parameters["genai_serving_init_seconds"] = 0
    os.environ.update(SERVING_SPEC_ENV=function._get_serving_spec(), GENAI_SERVING_ALLOW_UNAUTHENTICATED="1")
    wrapper, trigger, loop = Wrapper(), nuclio_sdk.TriggerInfo("http", "http"), asyncio.get_running_loop()
    platform = nuclio_sdk.Platform("kube", on_control_callback=wrapper.control)
    context = nuclio_sdk.Context(nuclio_sdk.Logger(level=50), platform, 0, trigger)
    v2_serving_init(context, globals())

    async def call(path, body=None):
        fields = dict.fromkeys("id url type type_version version size shard_id num_shards".split(), "")
        packed = msgpack.packb(fields | {
            "path": path, "body": json.dumps(body).encode(), "method": "POST" if body else "GET",
            "trigger": vars(trigger), "content_type": "application/json", "fields": {}, "headers": {},
            "timestamp": 0,
        })
        ends = socket.socketpair()
        for end in ends:
            end.setblocking(False)
        sending = loop.sock_sendall(ends[0], packed)
        _, event = await asyncio.gather(sending, wrapper._resolve_event(ends[1], len(packed)))
        return await serving_wrapper.handler(context, event)

    def report(name, value):
        print("REPORT", json.dumps({name: value}), flush=True)

    report("health while loading", (await call("/health")).status_code)
    large = [call("/tokenize", {"prompt": "Hi", "note": letter * 2_000_000}) for letter in "ab"]
    report("large bodies", [reply.status_code for reply in await asyncio.gather(*large)])
    if os.path.exists(model):
        stream = await call("/v2/models/m/generate_stream", {"text_input": "Hi", "max_tokens": 1})
        report("frames", len([frame async for frame in stream.body]))
        context._server.graph["m"]._object.backend.is_alive = lambda: False
    await asyncio.sleep(20)

asyncio.run(main(sys.argv[1]))
"""


def run_wrapper(model):
    ended = subprocess.run(
        [sys.executable, "-c", WRAPPER, model], cwd=ROOT, env=os.environ, capture_output=True, text=True
    )
    lines = [line.removeprefix("REPORT") for line in ended.stdout.splitlines() if line.startswith("REPORT")]
    return {name: value for line in lines for name, value in json.loads(line).items()}, ended


def test_it_starts_before_its_model_takes_large_bodies_at_once_and_exits_when_its_engine_dies(smol):
    reports, ended = run_wrapper(str(smol))
    assert reports == {"health while loading": 503, "large bodies": [200, 200], "frames": 2}, ended.stderr
    assert (ended.returncode, "engine has stopped" in ended.stderr.splitlines()[-1]) == (1, True)


def test_it_exits_when_a_model_fails_to_load_after_its_start():
    reports, ended = run_wrapper("/no/such/model")
    assert reports["large bodies"] == [503, 503]
    assert (ended.returncode, "cannot load m" in ended.stderr.splitlines()[-1]) == (1, True)
