import httpx
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error

from genai_serving.server import Server


def test_each_route_lists_the_models_that_can_serve_it(server):
    paths = httpx.get(f"{server.url}/openapi.json").json()["paths"]
    body = paths["/v1/embeddings"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert body["properties"]["model"]["enum"] == ["minilm", "remote", "remote-minilm"]
    assert "minilm" not in paths["/v2/models/{name}/generate"]["post"]["parameters"][0]["schema"]["enum"]


def test_requests_drawn_from_the_specification_never_fail_the_server(smol):
    with Server(smol, max_context=48, max_n=2) as server:
        specification = schemathesis.openapi.from_url(f"{server.start()}/openapi.json")
        specification.validate()

        @settings(max_examples=100, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
        @given(specification.as_strategy())
        def ask(case):
            case.call_and_validate(checks=[not_a_server_error])

        ask()
