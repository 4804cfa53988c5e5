"""An OpenAPI document, made from the route table and the classes that check its bodies."""

from pydantic.json_schema import models_json_schema

from genai_serving import __version__
from genai_serving.core.requests import Json
from genai_serving.protocols.exchange import HEALTH_PATHS
from genai_serving.protocols.wire import EVENT_STREAM, Route
from genai_serving.service.registry import Service

_ERROR = {"type": "object", "properties": {"message": {"type": "string"}, "type": {"type": "string"}}}
_RESPONSES = {
    "200": {
        "description": "The reply, or its stream.",
        "content": {"application/json": {"schema": {"type": "object"}}, EVENT_STREAM: {}, "text/plain": {}},
    },
    "default": {
        "description": "A refusal or a failure.",
        "content": {"application/json": {"schema": {"properties": {"error": _ERROR}, "required": ["error"]}}},
    },
}


def document(routes: list[Route], service: Service) -> Json:
    bodies = [(body, "validation") for route in routes for body in route.bodies]
    references, schemas = models_json_schema(bodies, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
    paths: Json = {}
    for route in routes:
        names = [name for name, model in service.models.items() if route.is_served_by(model.backend)]
        for path in route.paths if names else ():
            operation = _operation(
                route, path, names, [references[body, "validation"] for body in route.bodies]
            )
            paths.setdefault(path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "genai-serving", "version": __version__},
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}] if service.policy.api_key else [],
    }


def _operation(route: Route, path: str, names: list[str], bodies: list[Json]) -> Json:
    operation: Json = {"summary": route.handler.__doc__, "responses": _RESPONSES}
    name = {"type": "string", "enum": names}
    body: Json = {"anyOf": bodies}
    if "{name}" in path:
        operation["parameters"] = [{"name": "name", "in": "path", "required": True, "schema": name}]
    else:
        body |= {"properties": {"model": name}, "required": ["model"] * (len(names) > 1)}
    if bodies:
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": body}}}
    return operation | ({"security": []} if path in HEALTH_PATHS else {})
