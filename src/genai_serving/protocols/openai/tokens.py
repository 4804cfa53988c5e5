"""vLLM's `/tokenize` and `/detokenize`."""

from genai_serving.core.body import OpenBody
from genai_serving.core.errors import validated
from genai_serving.core.fields import Tokens, ValidText
from genai_serving.core.requests import Json, PlainText, Prompt
from genai_serving.protocols.openai.conversation import Conversation
from genai_serving.protocols.wire import Reply
from genai_serving.service.model import Model


class TokenizeText(OpenBody):
    model: str | None = None
    prompt: ValidText
    add_special_tokens: bool = True


class TokenizeChat(Conversation):
    model: str | None = None


class DetokenizeBody(OpenBody):
    model: str | None = None
    tokens: Tokens


async def tokenize(model: Model, data: Json) -> Reply:
    """The token ids of a text or a chat."""
    prompt: Prompt
    if "messages" in data:
        prompt = validated(TokenizeChat, data).chat()
    else:
        body = validated(TokenizeText, data)
        prompt = PlainText(body.prompt, body.add_special_tokens)
    tokens = await model.tokenize(prompt)
    return Reply({"tokens": tokens, "count": len(tokens), "max_model_len": model.backend.context})


async def detokenize(model: Model, data: Json) -> Reply:
    """The text of token ids."""
    return Reply({"prompt": await model.backend.detokenize(validated(DetokenizeBody, data).tokens)})
