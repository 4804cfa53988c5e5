"""One choice's tokens, turned into the pieces that its reader sees."""

from tokenizers import Tokenizer

from genai_serving.core.requests import Chat, Request
from genai_serving.events import Delta, FinishReason
from genai_serving.text.detokenizer import Detokenizer
from genai_serving.text.replies import ReplyParser, ReplyShape
from genai_serving.text.stops import StopStrings


class Answer:
    def __init__(
        self,
        choice: int,
        request: Request,
        shape: ReplyShape,
        tokenizer: Tokenizer,
        end_tokens: frozenset[int],
        markers: frozenset[int],
    ) -> None:
        self._choice, self._request, self._markers = choice, request, markers
        self._hidden = end_tokens if request.include_stop else end_tokens | request.stop_tokens
        opens_text = isinstance(request.prompt, Chat) and request.prompt.ending != "same turn"
        self._detokenizer = Detokenizer(
            tokenizer, keep_space=not opens_text or request.constraint is not None
        )
        self._stops = StopStrings(request.stop, include=request.include_stop)
        self._parser = ReplyParser(shape)
        self.tokens = self.reasoning_tokens = 0

    def push(self, tokens: list[int], finish_reason: FinishReason | None) -> Delta:
        """Takes the tokens up to the one that ends the answer, if one does."""
        delta, stops, parser = Delta(self._choice), self._stops, self._parser
        for token in tokens:
            delta.tokens.append(token)
            self.tokens += 1
            if token not in self._hidden:
                shown = token in self._markers or not self._request.skip_special_tokens
                text = self._detokenizer.push(token, show_special=shown)
                delta.pieces += parser.push(stops.push(text, armed=self.tokens > self._request.min_tokens))
            self.reasoning_tokens += parser.in_thought
            if stops.found or parser.done:
                break
        if finish_reason or stops.found or parser.done:
            self._finish(delta, cut_short=finish_reason == "length")
        return delta

    def _finish(self, delta: Delta, *, cut_short: bool) -> None:
        stops, parser = self._stops, self._parser
        cut_short = cut_short and not parser.done
        rest = "" if stops.found else stops.push(self._detokenizer.flush()) + stops.flush()
        delta.pieces += parser.push(rest, last=True)
        delta.stop_reason = stops.found or next(iter(self._request.stop_tokens & set(delta.tokens)), None)
        delta.finish_reason = (
            "length" if cut_short and not stops.found else "tool_calls" if parser.calls else "stop"
        )
