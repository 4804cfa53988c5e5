"""For each kind of host, a function from a path and a body to a status and a text."""

import json

import httpx

_client = httpx.Client(timeout=300, limits=httpx.Limits(max_keepalive_connections=0))


def over_http(url):
    def send(path, body):
        response = _client.request("POST" if body else "GET", url + path, json=body)
        return response.status_code, response.text

    return send


def through_mock(mock):
    def send(path, body):
        reply = mock.test(path, body, silent=True)
        if hasattr(reply, "status_code"):
            return reply.status_code, reply.body
        return 200, json.dumps(reply) if isinstance(reply, dict) else "".join(reply)

    return send


def through_runpod(jobs):
    def send(path, body):
        result = jobs.submit({"openai_route": path, "openai_input": body}).result()
        if "error" in result:
            return json.loads(result["error"])["code"], result["error"]
        return 200, "".join(each if isinstance(each, str) else json.dumps(each) for each in result["output"])

    return send
