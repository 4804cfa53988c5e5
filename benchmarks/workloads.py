"""The five workloads, on prose that no server has seen before."""

import random
import re
from dataclasses import dataclass
from pydoc_data.topics import topics

from tokenizers import Tokenizer

SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
REWRITE = "Repeat this text, fixing typos:\n\n"


@dataclass(frozen=True)
class Workload:
    clients: int
    requests: int
    tokens_in: int
    tokens_out: int
    system_tokens: int = 0
    rewrite: bool = False

    @property
    def is_latency(self):
        return self.tokens_out == 1


WORKLOADS = {
    "solo": Workload(1, 3, 130, 128),
    "chat": Workload(16, 2, 255, 64),
    "shared": Workload(8, 2, 60, 64, system_tokens=1000),
    "long": Workload(1, 2, 2000, 1),
    "rewrite": Workload(1, 3, 275, 160, rewrite=True),
}


class Prose:
    """Paragraphs of Python's language reference, which every interpreter carries, in a random order."""

    def __init__(self, tokenizer: Tokenizer, seed: int):
        self._tokenizer, self._random = tokenizer, random.Random(seed)
        blocks = (block for topic in topics.values() for block in topic.split("\n\n"))
        plain = (block for block in blocks if len(block) > 200 and re.match(r"[A-Z][a-z]", block))
        self._paragraphs = sorted({" ".join(block.split()) for block in plain})
        self._unused = []

    def take(self, tokens):
        text = ""
        while len((encoding := self._tokenizer.encode(text, add_special_tokens=False)).ids) <= tokens:
            self._unused = self._unused or self._random.sample(self._paragraphs, len(self._paragraphs))
            text += self._unused.pop() + "\n\n"
        return text[: encoding.offsets[tokens][0]]

    def with_typos(self, text):
        """Swaps two letters in about one word in twenty."""

        def slip(match):
            word = match[0]
            return word[0] + word[2] + word[1] + word[3:] if self._random.random() < 0.1 else word

        return re.sub(r"[a-z]{4,}", slip, text)


def request_bodies(workload: Workload, prose: Prose, template_tokens: int):
    """For each client, its requests. `tokens_in` includes what the chat template adds."""
    system = (
        [{"role": "system", "content": prose.take(workload.system_tokens)}] if workload.system_tokens else []
    )

    def body():
        text = prose.take(workload.tokens_in - (0 if system else template_tokens))
        content = REWRITE + prose.with_typos(text) if workload.rewrite else text
        return {
            "messages": [*system, {"role": "user", "content": content}],
            "max_tokens": workload.tokens_out,
            "temperature": 0 if workload.rewrite else 0.8,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }

    return [[body() for _ in range(workload.requests)] for _ in range(workload.clients)]
