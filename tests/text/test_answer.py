"""However an answer's tokens are spelt and grouped, its reader sees the same."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from tokenizers import Tokenizer

from genai_serving.core.requests import PlainText, Request, Tool, ToolUse
from genai_serving.events import Delta
from genai_serving.text.answer import Answer
from genai_serving.text.formats import thought_format, tool_format
from genai_serving.text.replies import ReplyShape

USE = ToolUse((Tool("add", {}), Tool("add_up", {})))
CALL = r'{"name": "add", "arguments": {"a": "x}\"\\", "b": ["</tool_call>"]}}'
MARKERS = ["<tool_call>", "</tool_call>", "<think>", "</think>", "[TOOL_CALLS]", "add[ARGS]", "functools"]
FRAGMENTS = [CALL, CALL[:30], '{"name":"add_up","parameters":{}}', *MARKERS, *'{}[]", \n<a🦩時', "EN", "D"]


class Streaming(RuleBasedStateMachine):
    def __init__(self, tokenizer):
        super().__init__()
        self.tokenizer = tokenizer

    @initialize(
        parser=st.sampled_from(["hermes", "llama3_json", "mistral", "phi4_mini_json"]),
        stops=st.sets(st.sampled_from(["END", "D🦩", "\n\n"])).map(sorted),
    )
    def start(self, parser, stops):
        shape = ReplyShape(tool_format("", parser), USE, thought_format("", "qwen3"))
        request = Request(PlainText(""), stop=tuple(stops))
        self.new_answer = lambda: Answer(0, request, shape, self.tokenizer, frozenset(), frozenset())
        self.answer, self.seen, self.text, self.unsent = self.new_answer(), Delta(0), "", []

    @rule(fragment=st.sampled_from(FRAGMENTS), cut=st.integers(0, 12))
    def say(self, fragment, cut):
        self.text += fragment
        self.unsent += self.encode(fragment[:cut]) + self.encode(fragment[cut:])

    @rule(count=st.integers(1, 40))
    def deliver(self, count):
        if not self.seen.finish_reason:
            self.seen.extend(self.answer.push(self.unsent[:count], None))
            del self.unsent[:count]

    @invariant()
    def no_character_is_broken(self):
        assert "\ufffd" not in str(self.seen.pieces)

    def teardown(self):
        if hasattr(self, "answer"):
            if not self.seen.finish_reason:
                self.seen.extend(self.answer.push(self.unsent, "stop"))
            assert as_read(self.seen) == as_read(self.new_answer().push(self.encode(self.text), "stop"))

    def encode(self, text):
        return self.tokenizer.encode(text).ids


def as_read(delta):
    return delta.thought, delta.text, delta.calls, delta.finish_reason, delta.stop_reason


def test_any_split_reads_as_the_whole_text(smol):
    tokenizer = Tokenizer.from_file(str(smol / "tokenizer.json"))
    run_state_machine_as_test(lambda: Streaming(tokenizer))
