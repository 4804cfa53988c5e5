"""The text of any OpenAI route as the `prompt` or `messages` that a remote model's steps read, and back."""

from typing import Any

from genai_serving.core.errors import InvalidRequestError
from genai_serving.core.requests import Json
from genai_serving.protocols.openai.messages import as_messages, as_prompt_or_messages, joined

CHAT, COMPLETIONS, RESPONSES, EMBEDDINGS = "/chat/completions", "/completions", "/responses", "/embeddings"
# For each route, the fields that hold its text.
TEXT_FIELDS = {
    CHAT: ("messages",),
    COMPLETIONS: ("prompt",),
    RESPONSES: ("input", "instructions"),
    EMBEDDINGS: ("input",),
}


def shown(route: str, body: Json) -> Json:
    """Several prompts, or several texts to embed, are a user's message each."""
    given = body.get(TEXT_FIELDS[route][0])
    if route in (COMPLETIONS, EMBEDDINGS):
        return as_prompt_or_messages([{"role": "user", "content": text} for text in texts_of(route, body)])
    if not isinstance(items := as_messages(given), list):
        return {"messages": given}
    if route == RESPONSES:
        system = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        items = system + list(map(_as_message, items))
    return as_prompt_or_messages(list(map(_with_plain_content, items)))


def texts_of(route: str, body: Json) -> list[Any]:
    """Of a completion or an embedding. Each is a string, or token ids."""
    given = body.get(TEXT_FIELDS[route][0])
    return given if isinstance(given, list) and given and not isinstance(given[0], int) else [given]


def asked(route: str, fields: Json, original: Json) -> Json:
    """The route's own fields, for the `prompt` or `messages` that the steps have left."""
    if ("messages" in fields) == ("prompt" in fields):
        raise InvalidRequestError("give either prompt or messages")
    messages = fields.get("messages") or [{"role": "user", "content": fields.get("prompt")}]
    if route == CHAT:
        return {"messages": messages}
    if route == RESPONSES:
        return {"input": [item for message in messages for item in _as_items(message)]}
    if len(messages) != len(texts_of(route, original)):
        raise InvalidRequestError(
            f"a step has added or removed messages, and /v1{route} has no chat for them"
        )
    return {TEXT_FIELDS[route][0]: [message.get("content") for message in messages]}


def _with_plain_content(message: Any) -> Any:
    if not isinstance(message, dict) or "content" not in message:
        return message
    try:
        return message | {"content": joined(message["content"])}
    except ValueError:  # it has an image, say
        return message


def _as_message(item: Any) -> Any:
    """Items of other types stay as they are."""
    match item:
        case {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}:
            call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            return {"role": "assistant", "content": "", "tool_calls": [call]}
        case {"type": "function_call_output", "call_id": call_id, "output": output}:
            return {"role": "tool", "tool_call_id": call_id, "content": output}
        case {"role": role, "content": content}:
            return {"role": role, "content": content}
    return item


def _as_items(message: Any) -> list[Any]:
    match message:
        case {"role": "tool", "tool_call_id": call_id, "content": output}:
            return [{"type": "function_call_output", "call_id": call_id, "output": output}]
        case {"role": "assistant", "tool_calls": list(calls)}:
            said = [{"role": "assistant", "content": message["content"]}] if message.get("content") else []
            return said + [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in calls]
    return [message]
