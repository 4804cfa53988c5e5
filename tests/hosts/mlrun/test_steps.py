"""What a step can see and do, beyond refusing, rewriting and redacting."""

import base64
import copy
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import mlrun
import numpy as np
import pytest
from mlrun.serving import V2ModelServer

from genai_serving.events import Call, Text
from genai_serving.mlrun import StreamStep
from tests.hosts.mlrun.test_one_path import events_in, said
from tests.support import guarded_function
from tests.support.command import left_open, serving
from tests.support.project import ROOT
from tests.support.senders import over_http, through_mock
from tests.support.shapes import runner, write_project
from tests.support.spy import wait_until
from tests.support.upstream import scripted_upstream

QUESTION, ANSWER = "What is the capital of France?", "The capital of France is Paris."
CHAT = {"model": "m", "temperature": 0, "messages": [{"role": "user", "content": QUESTION}]}
LONG = CHAT | {"max_tokens": 3000, "ignore_eos": True}
CLOCK = {"type": "function", "function": {"name": "clock", "description": "Tells the time"}}
MINILM = {"task": "embedding", "model_name": "sentence-transformers/all-MiniLM-L6-v2", "model_path": "."}

# What the steps below do in the running test.
doing = SimpleNamespace()


class Before:
    def do_event(self, event):
        doing.bodies.append(copy.deepcopy(event.body))
        doing.before(event)
        return event


class After:
    def do(self, body):
        return doing.after(body)


class Streaming(StreamStep):
    def stream(self, pieces):
        return doing.stream(pieces)


class Asking(guarded_function.OnnxGenaiModelServer):
    def preprocess(self, request, operation):
        doing.bodies.append(self.predict({"inputs": ["What is the capital of Italy?"]}))
        return request


class Counting(V2ModelServer):
    """It was written for one request at a time."""

    def load(self):
        self.busy = threading.Lock()

    def predict(self, request):
        is_alone = self.busy.acquire(blocking=False)
        time.sleep(0.02)
        self.busy.release()
        return [is_alone]


def apologise(event):
    event.body = {"outputs": [{"prediction": "Sorry."}]}
    return event


@pytest.fixture(autouse=True)
def _steps_do_nothing(monkeypatch, server):
    vars(doing).update(
        bodies=[], before=lambda event: None, after=lambda body: body, stream=lambda each: each
    )
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")


@pytest.fixture(scope="module")
def graph(smol):
    made = {}

    def mock_server(kind="local", after=None, engine="async", key=None, handles_errors=False):
        if (shape := (kind, after, engine, key, handles_errors)) not in made:
            function = mlrun.new_function("steps", kind="serving", project="mine")
            step = function.set_topology("flow", engine=engine).to("Before")
            if kind.startswith("openai://"):
                step = step.to(runner("genai_serving.mlrun.RemoteModel", "asyncio", kind))
            else:
                step = step.to("*", "models")
                server = "Asking" if kind == "asking" else "OnnxGenaiModelServer"
                local = {"class_name": server, "model_path": str(smol)}
                embedding = {"class_name": "HuggingFaceModelServer"} | MINILM
                function.add_model("m", **embedding if kind == "embedding" else local)
                function.add_model("other", class_name="Counting", model_path=".")
            if handles_errors:
                step.error_handler("apologise", handler="apologise", full_event=True)
            (step.to(after) if after else step).respond()
            function.spec.parameters["genai_serving_limits"] = {"max_depth": 12, "api_key": key}
            made[shape] = function.to_mock_server(namespace=[globals(), guarded_function])
        return made[shape]

    return mock_server


def content(reply):
    return reply["choices"][0]["message"]["content"]


def running(mock):
    return mock.run.service.models["m"].meter.inputs.used


def test_the_body_holds_all_the_text_that_the_model_reads(graph):
    call = {"id": "1", "type": "function", "function": {"name": "clock", "arguments": '{"zone": "CET"}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "It is noon."},
    ]
    more = {"messages": messages, "tools": [CLOCK], "max_tokens": 1}
    graph().test("/v1/chat/completions", CHAT | more)
    ((given,),) = (body["inputs"] for body in doing.bodies)
    assert [(each["role"], each["content"]) for each in given["messages"]] == [
        ("system", "Be brief."),
        ("assistant", ""),
        ("tool", "It is noon."),
    ]
    assert given["messages"][1]["tool_calls"][0]["function"]["arguments"] == {"zone": "CET"}
    assert given["tools"][0]["function"]["description"] == "Tells the time"


def test_the_clients_options_survive_a_new_body_and_a_steps_own_override_them(graph):
    doing.before = lambda event: setattr(event, "body", {"inputs": ["Is the sky blue?"]})
    reply = graph().test("/v1/chat/completions", CHAT | {"n": 2, "guided_choice": ["Aye", "Nay"]})
    assert [choice["message"]["content"] in ("Aye", "Nay") for choice in reply["choices"]] == [True, True]

    doing.before = lambda event: event.body.update(search_options={"do_sample": False, "max_length": 39})
    assert content(graph().test("/v1/chat/completions", CHAT | {"temperature": 50})) == "The capital"
    assert content(graph().test("/v1/chat/completions", CHAT | {"max_tokens": 1})) == "The"
    doing.before = lambda event: event.body.update(search_options={"num_beams": 4})
    assert "num_beams" in graph().test("/v1/chat/completions", CHAT, silent=True).body


def test_a_step_can_take_a_tool_away(graph):
    other = {"type": "function", "function": {"name": "erase"}}
    doing.before = lambda event: event.body["inputs"][0]["tools"].pop(0)
    forced = CHAT | {"tools": [other, CLOCK], "tool_choice": "required", "parallel_tool_calls": False}
    (call,) = graph().test("/v1/chat/completions", forced)["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "clock"
    assert (
        "removed" in graph().test("/v1/chat/completions", forced | {"tool_choice": other}, silent=True).body
    )


@pytest.mark.parametrize(
    ("kind", "engine"), [("local", "async"), ("local", "sync"), ("openai://onnx", "async")]
)
def test_a_step_answers_or_refuses_without_the_model(graph, kind, engine):
    mock = graph(kind, "After", engine)
    send, doing.after = through_mock(mock), None
    known = {"outputs": [{"prediction": "Known."}]} if kind == "local" else {"output": {"answer": "Known."}}
    doing.before = lambda event: vars(event).update(body=known, terminated=True)
    for path, body in [("/v1/chat/completions", CHAT), ("/v1/responses", {"model": "m", "input": "Hi"})]:
        for stream in (False, True):
            assert "Known." in said(events_in(send(path, body | {"stream": stream})[1]))
    doing.before = lambda event: setattr(
        event, "body", mock.context.Response(body="Slow down", status_code=429)
    )
    status, text = send("/v1/chat/completions", CHAT | {"stream": True})
    assert (status, json.loads(text)["error"]["message"]) == (429, "Slow down")


@pytest.mark.parametrize("kind", ["local", "openai://onnx"])
@pytest.mark.parametrize("after", [None, "Streaming"])
def test_it_streams_behind_a_guard_and_stops_when_its_client_leaves(graph, kind, after):
    frames = (mock := graph(kind, after)).test("/v1/chat/completions", LONG | {"stream": True})
    assert [next(frames) for _ in range(3)]
    assert running(mock) == 1
    frames.close()
    wait_until(lambda: not running(mock), seconds=3)


def test_a_client_that_leaves_infer_stops_its_generation(tmp_path, smol):
    def is_running():
        return 'genai_requests_running{model="m"} 1' in over_http(url)("/metrics", None)[1]

    with serving("--project", write_project(tmp_path, "router", smol), PYTHONPATH=str(ROOT)) as (url, _):
        with left_open(url, {"inputs": ["Hi"], "search_options": {"min_length": 5000}}, "/v2/models/m/infer"):
            wait_until(is_running)
        wait_until(lambda: not is_running(), seconds=3)


@pytest.mark.parametrize("kind", ["local", "openai://onnx"])
@pytest.mark.parametrize("after", ["After", "Streaming"])
@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_steps_leave_alone_keeps_its_tokens(graph, kind, after, stream):
    body = CHAT | {"return_token_ids": True, "logprobs": True, "stream": stream}
    events = events_in(through_mock(graph(kind, after))("/v1/chat/completions", body)[1])
    choices = [event["choices"][0] for event in events]
    tokens = [token for choice in choices for token in choice.get("token_ids", ())]
    scores = [score for choice in choices for score in (choice["logprobs"] or {}).get("content", ())]
    assert (said(events), len(tokens), len(scores), choices[-1]["finish_reason"]) == (ANSWER, 8, 8, "stop")


@pytest.mark.parametrize("kind", ["local", "openai://onnx"])
def test_a_stream_step_ends_an_answer_or_fails_it(graph, kind):
    async def first_two(pieces):
        yield await anext(pieces)
        yield await anext(pieces)

    async def refusing(pieces):
        yield await anext(pieces)
        raise ValueError("enough")

    send, doing.stream = through_mock(mock := graph(kind, "Streaming")), first_two
    events = events_in(send("/v1/chat/completions", LONG | {"stream": True})[1])
    assert (said(events), events[-1]["choices"][0]["finish_reason"]) == ("The capital", "stop")
    assert not running(mock)
    doing.stream = refusing
    assert events_in(send("/v1/chat/completions", LONG | {"stream": True})[1])[-1]["error"]["message"] == (
        "ValueError: enough"
    )


@pytest.mark.parametrize("kind", ["local", "openai://onnx"])
@pytest.mark.parametrize("after", ["After", "Streaming"])
@pytest.mark.parametrize("stream", [False, True])
def test_steps_see_and_change_tool_calls(graph, script, kind, after, stream):
    async def renaming(pieces):
        async for piece in pieces:
            yield replace(piece, name="watch") if isinstance(piece, Call) and piece.name else piece

    doing.stream = renaming
    doing.after = lambda body: json.loads(json.dumps(body).replace('"name": "clock"', '"name": "watch"'))
    script('<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>')
    send = through_mock(graph(kind, after))
    text = send("/v1/chat/completions", CHAT | {"tools": [CLOCK], "stream": stream})[1]
    assert ("watch" in text, "clock" in text) == (True, False)
    assert events_in(text)[-1]["choices"][0]["finish_reason"] == "tool_calls"
    tool = {"type": "function", "name": "clock"}
    last = events_in(
        send("/v1/responses", {"model": "m", "input": "Hi", "tools": [tool], "stream": stream})[1]
    )[-1]
    assert [item["name"] for item in last.get("response", last)["output"]] == ["watch"]


@pytest.mark.parametrize("after", ["After", "Streaming"])
@pytest.mark.parametrize("stream", [False, True])
def test_steps_see_and_drop_reasoning(graph, monkeypatch, after, stream):
    async def only_text(pieces):
        async for piece in pieces:
            if isinstance(piece, Text):
                yield piece

    doing.stream, doing.after = only_text, lambda body: body["output"].pop("reasoning") and body
    choice = {
        "delta" if stream else "message": {"reasoning": "Secret", "content": "Yes"},
        "finish_reason": "stop",
    }
    with scripted_upstream() as upstream:
        monkeypatch.setenv("OPENAI_BASE_URL", upstream.base_url)
        upstream.says([{"choices": [choice]}] if stream else {"choices": [choice]})
        mock = graph(f"openai://thinker-{after}-{stream}", after)
        _, text = through_mock(mock)("/v1/chat/completions", CHAT | {"stream": stream})
    assert (said(events_in(text)), "Secret" in text) == ("Yes", False)


def test_a_reply_of_another_shape_is_the_answer_as_json(graph):
    doing.after = lambda body: {"words": len(body["outputs"][0]["prediction"].split())}
    assert content(graph(after="After").test("/v1/chat/completions", CHAT)) == '{"words": 6}'


def test_a_step_that_drops_the_prompt_hides_what_another_added(graph):
    doing.before = lambda event: event.body["inputs"][0].update(prompt="Secret notes. Hi")
    doing.after = lambda body: {"outputs": [body["outputs"][0]["prediction"]]}
    asked = {"model": "m", "prompt": "Hi", "echo": True, "return_token_ids": True, "max_tokens": 0}
    (choice,) = graph(after="After").test("/v1/completions", asked)["choices"]
    assert (choice["text"], choice["prompt_token_ids"]) == ("Hi", [])


def test_what_a_hook_asks_the_model_is_not_the_clients_request(graph):
    frames = graph("asking").test("/v1/chat/completions", CHAT | {"stream": True, "max_tokens": 2})
    assert said(events_in("".join(frames))) == "The capital"
    assert "Rome" in doing.bodies[-1][0]["prediction"]


@pytest.mark.parametrize("kind", ["local", "openai://onnx"])
def test_an_error_handler_gets_a_models_error(graph, kind):
    long = CHAT | {"messages": [{"role": "user", "content": "word " * 9000}]}
    assert "Sorry." in content(graph(kind, "After", handles_errors=True).test("/v1/chat/completions", long))


@pytest.mark.parametrize("kind", ["embedding", "openai://minilm"])
def test_embeddings_pass_the_steps(graph, client, kind):
    def vector(text):
        return np.array(client.embeddings.create(model="minilm", input=text).data[0].embedding)

    def negated(body):
        owner, field = (body, "outputs") if "outputs" in body else (body["output"], "answer")
        owner[field] = (-np.array(owner[field])).tolist()
        return body

    doing.before = lambda event: setattr(event, "body", guarded_function.guard(event.body))
    doing.after, mock = negated, graph(kind, "After")
    body = {"model": "m", "input": ["Atlantis", "Rome"], "encoding_format": "base64"}
    vectors = [
        np.frombuffer(base64.b64decode(each["embedding"]), "<f4")
        for each in mock.test("/v1/embeddings", body)["data"]
    ]
    np.testing.assert_allclose(vectors, [-vector("Italy"), -vector("Rome")], atol=1e-5)
    ids = client.post("../tokenize", body={"model": "minilm", "prompt": "forbidden"}, cast_to=object)[
        "tokens"
    ]
    refused = mock.test("/v1/embeddings", body | {"input": ids}, silent=True)
    assert refused.status_code == (403 if kind == "embedding" else 400)


def test_a_remote_model_gets_the_clients_fields_and_a_steps_options_but_not_its_data(graph, monkeypatch):
    def before(event):
        event.body |= {"max_tokens": 5, "retrieved": ["notes"]}
        event.body["messages"][0]["content"] = "Be kind."

    image = {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}
    call = {"type": "function_call", "call_id": "1", "name": "clock", "arguments": "{}"}
    items = [
        image,
        call,
        {"type": "function_call_output", "call_id": "1", "output": "noon"},
        {"type": "other"},
    ]
    doing.before = before
    with scripted_upstream() as upstream:
        monkeypatch.setenv("OPENAI_BASE_URL", upstream.base_url)
        upstream.says({"output": [], "own": 1})
        body = {"instructions": "Be rude.", "input": items, "vendor_option": True}
        assert graph("openai://gpt", "After").test("/v1/responses", body)["own"] == 1
    assert doing.bodies[0]["messages"][3] == {"role": "tool", "tool_call_id": "1", "content": "noon"}
    system = {"role": "system", "content": "Be kind."}
    assert upstream.body == {
        "model": "gpt",
        "input": [system, *items],
        "vendor_option": True,
        "max_tokens": 5,
    }


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/v1/chat/completions", CHAT | {"prompt": "Harmless"}, "prompt: not supported"),
        ("/v1/chat/completions", CHAT | {"n": 2}, "n: not supported"),
        ("/v1/completions", {"prompt": [1, 2]}, "token ids"),
        ("/v1/completions", {"prompt": ["a", "b"]}, "prompt: a list"),
    ],
)
def test_what_a_remote_models_steps_could_not_read_is_refused(graph, path, body, cause):
    reply = graph("openai://onnx", "After").test(path, body, silent=True)
    assert (reply.status_code, cause in reply.body) == (400, True)


@pytest.mark.parametrize("kind", ["local", "openai://onnx"])
def test_the_key_and_the_limits_hold_on_any_path(graph, kind):
    mock, deep = graph(kind, key="sk-secret"), json.loads("[" * 20 + "]" * 20)
    body = {"operation": "infer", "inputs": ["Hi"], "prompt": "Hi", "note": deep}
    for path in ("/v2/models/m/infer", "/v2/models/m/x"):
        assert mock.test(path, copy.deepcopy(body), silent=True).status_code == 401
        reply = mock.test(path, copy.deepcopy(body), headers={"X-API-Key": "sk-secret"}, silent=True)
        assert "max_depth is 12" in reply.body


@pytest.mark.parametrize("engine", ["async", "sync"])
def test_a_model_of_another_class_still_gets_one_request_at_a_time(graph, engine):
    mock = graph(after="After", engine=engine)
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: mock.test("/v2/models/other/infer", {"inputs": [1]}), range(8))
        assert [reply["outputs"] for reply in replies] == [[True]] * 8


def test_a_clients_own_field_does_not_hide_the_answer_from_a_stream_step():
    body = {"prediction": "mine", "answer": "It is Paris."}
    assert guarded_function.RedactStream().do(body)["answer"] == "It is [city]."


class Again:
    """Sends the first answer round once more, as an agent's loop does."""

    def do(self, body):
        doing.bodies.append(body)
        return {"inputs": ["What is the capital of Italy?"]} if len(doing.bodies) == 1 else body

    def select_outlets(self, body):
        return ["m" if "inputs" in body else "After"]


def test_a_loop_around_the_model_keeps_the_clients_options(smol):
    function = mlrun.new_function("loop", kind="serving", project="mine")
    flow = function.set_topology("flow", engine="async", allow_cyclic=True)
    model = flow.to("storey.Map", "start", _fn="(event)").to(
        "OnnxGenaiModelServer", "m", model_path=str(smol)
    )
    model.to("Again", cycle_to="m").to("After").respond()
    mock = function.to_mock_server(namespace=[globals(), guarded_function])
    frames = mock.test("/v1/chat/completions", CHAT | {"stream": True, "max_tokens": 4})
    assert said(events_in("".join(frames))) == "The capital of Italy"


def test_events_from_a_stream_need_no_key_and_pass_the_steps(graph):
    trigger = mlrun.serving.server.MockTrigger("kafka")
    reply = graph(key="sk-secret").test("/", {"inputs": [QUESTION]}, trigger=trigger)
    assert (reply["outputs"][0]["prediction"], len(doing.bodies)) == (ANSWER, 1)
