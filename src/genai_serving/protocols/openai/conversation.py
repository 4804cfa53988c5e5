"""The fields that make a chat's prompt: messages, tools, and the template's variables."""

from typing import Annotated, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from genai_serving.core import known_options
from genai_serving.core.body import Body, OpenBody
from genai_serving.core.fields import ValidText
from genai_serving.core.requests import Chat, Json, Tool, ToolUse
from genai_serving.protocols.openai.messages import Messages

_Mode = Literal["none", "auto", "required"]
_NO_PARAMETERS = {"properties": {}, "additionalProperties": False}


class Function(OpenBody):
    known = known_options.FUNCTION

    name: Annotated[str, Field(pattern=r"^[\w.:/-]+$")]
    description: ValidText = ""
    parameters: Json = {}
    strict: bool = False

    def tool(self) -> Tool:
        parameters = {"type": "object"} | (self.parameters or _NO_PARAMETERS)
        return Tool(self.name, parameters, self.description, self.strict)


class FunctionTool(OpenBody):
    known = {**known_options.FUNCTION, "parameters": (), "strict": (False,)}

    type: Literal["function"] = "function"
    function: Function


class AllowedTools(Body):
    mode: _Mode
    tools: list[FunctionTool] | None = None
    once: bool = False


def _as_allowed_tools(choice: object) -> object:
    """Every form of `tool_choice` and `function_call` is a mode, and perhaps a subset of the tools."""
    if not isinstance(choice, dict):
        return {"mode": choice}
    if choice.get("type") == "allowed_tools":
        return choice.get("allowed_tools")
    return {"mode": "required", "tools": [choice if "type" in choice else {"function": choice}], "once": True}


_ToolChoice = Annotated[AllowedTools, BeforeValidator(_as_allowed_tools, json_schema_input_type=_Mode | Json)]


class Conversation(OpenBody):
    messages: Messages
    tools: Annotated[list[FunctionTool], Field(fail_fast=True)] = []
    tool_choice: _ToolChoice = Field(default_factory=lambda: AllowedTools(mode="auto"))
    parallel_tool_calls: bool = True
    # The older names of the two above.
    functions: list[Function] = []
    function_call: _ToolChoice | None = None

    chat_template_kwargs: Json = {}
    reasoning_effort: str | None = None
    enable_thinking: bool | None = Field(None, validation_alias=AliasChoices("enable_thinking", "think"))
    add_generation_prompt: bool = True
    continue_final_message: bool = False

    @model_validator(mode="after")
    def _choice_is_possible(self) -> Self:
        self.tools = self.tools + [FunctionTool(function=function) for function in self.functions]
        self.tool_choice = choice = self.function_call or self.tool_choice
        names = [tool.function.name for tool in self.tools]
        if len(set(names)) < len(names):
            raise ValueError("two tools have the same name")
        if unknown := {tool.function.name for tool in choice.tools or []} - set(names):
            raise ValueError(f"tool_choice names {', '.join(sorted(unknown))}, which is not in tools")
        if choice.mode == "required" and not self.tool_use():
            raise ValueError("tool_choice asks for a call, but there are no tools")
        return self

    def chat(self) -> Chat:
        thinking = self.model_dump(include={"reasoning_effort", "enable_thinking"}, exclude_none=True)
        return Chat(
            messages=[message.message() for message in self.messages],
            # A model that sees tools writes calls, which would reach the caller as text.
            tools=tuple(tool.function.tool() for tool in self.tools if self.tool_choice.mode != "none"),
            template_variables=thinking | self.chat_template_kwargs,
            ending="same turn"
            if self.continue_final_message
            else "new turn"
            if self.add_generation_prompt
            else "nothing",
        )

    def tool_use(self) -> ToolUse | None:
        choice = self.tool_choice
        allowed = {tool.function.name for tool in (self.tools if choice.tools is None else choice.tools)}
        tools = tuple(tool.function.tool() for tool in self.tools if tool.function.name in allowed)
        if not tools or choice.mode == "none":
            return None
        parallel = self.parallel_tool_calls and not self.functions and not choice.once
        return ToolUse(tools, required=choice.mode == "required", parallel=parallel)
