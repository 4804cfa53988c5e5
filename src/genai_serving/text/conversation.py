"""Rewriting messages for a template that has no place for some part of them."""

import json

from genai_serving.core.requests import Json, Message
from genai_serving.text.formats import ToolFormat


def with_tools_described(messages: list[Message], tools: list[Json], form: ToolFormat) -> list[Message]:
    listing = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = form.write([("function_name", {"argument_name": "value"})])
    lesson = (
        f"You can call these functions:\n{listing}\n\n"
        f"To call one, answer in exactly this form:\n{example}\n\n"
        "If no function is needed, or you have its result, answer in plain words."
    )
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": lesson}, *messages]
    return [messages[0] | {"content": f"{messages[0]['content']}\n\n{lesson}"}, *messages[1:]]


def with_calls_as_text(messages: list[Message], form: ToolFormat) -> list[Message]:
    """Calls join the assistant's text, and their results become one user turn."""
    turns: list[Message] = []
    for previous, message in zip([{}, *messages], messages, strict=False):
        if calls := message.get("tool_calls"):
            written = form.write(
                [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
            )
            message = {"role": "assistant", "content": f"{message['content']}\n{written}".lstrip()}
        elif message["role"] == "tool":
            message = {"role": "user", "content": f"<tool_response>\n{message['content']}\n</tool_response>"}
        if previous.get("role") == "tool" and message["role"] == "user":
            message = {"role": "user", "content": f"{turns.pop()['content']}\n{message['content']}"}
        turns.append(message)
    return turns


def with_names_as_text(messages: list[Message]) -> list[Message]:
    """Users' only: a model would imitate a name before its own turns."""
    return [
        {"role": "user", "content": f"{message['name']}: {message['content']}"}
        if message["role"] == "user" and message.get("name")
        else message
        for message in messages
    ]


def with_system_as_user(messages: list[Message]) -> list[Message]:
    """System text opens the next user turn."""
    turns, held = [], []
    for message in messages:
        if message["role"] == "system":
            held.append(message["content"])
        elif message["role"] == "user":
            turns.append(message | {"content": "\n\n".join([*held, message["content"]])})
            held = []
        else:
            turns.append(message)
    return [*turns, {"role": "user", "content": "\n\n".join(held)}] if held else turns
