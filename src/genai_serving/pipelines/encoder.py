"""An embedding model: from texts to tokens, and from tokens to vectors."""

from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from genai_serving.core.checkpoint import read_config
from genai_serving.core.settings import ModelSettings
from genai_serving.pipelines.loading import load_model, load_tokenizer, longest_input
from genai_serving.pipelines.sentence_modules import SentenceModules


class Encoder:
    def __init__(self, folder: Path, settings: ModelSettings) -> None:
        self._modules = modules = SentenceModules(folder)
        folder, options = modules.transformer_folder, modules.transformer_options
        is_t5 = read_config(folder / "config.json").get("model_type") in ("t5", "mt5", "umt5")
        self.model = load_model(folder, settings, "AutoModelForTextEncoding" if is_t5 else "AutoModel")
        self.tokenizer = load_tokenizer(folder, settings)
        self.context = options.get("max_seq_length") or longest_input(self.model, self.tokenizer)
        self.normalised = modules.normalised
        modules.layers.to(self.model.device)
        self._lower_case = options.get("do_lower_case")
        self._as_message = "message" in options.get("modality_config", ())

        # The tokens that stand before and after every text, such as [CLS] and [SEP].
        one, other = (self._tokenized("", word) for word in ("a", "the"))
        self._opening, self._closing = _common_start(one, other), _common_start(one[::-1], other[::-1])[::-1]
        self._unpooled = 0
        if modules.prompt and not modules.pools_prompt:
            self._unpooled = len(self.tokens("", None)) - len(self._closing)

    def tokens(self, text: str, most: int | None) -> list[int]:
        return self.shortened(self._tokenized(self._modules.prompt, text), most)

    def are_own(self, tokens: list[int]) -> bool:
        """Whether this model's tokenizer could have made these ids. Another's would mean nothing here."""
        opening, closing = self._opening, self._closing
        if opening or closing:
            return tokens[: len(opening)] == opening and tokens[len(tokens) - len(closing) :] == closing
        in_range = all(0 <= token < len(self.tokenizer) for token in tokens)
        return in_range and self.tokenizer.encode(self.tokenizer.decode(tokens)) == tokens

    def shortened(self, tokens: list[int], most: int | None) -> list[int]:
        """Only the text is cut, and not the tokens around it."""
        if most is None or len(tokens) <= most:
            return tokens
        text = tokens[len(self._opening) : len(tokens) - len(self._closing)]
        excess = min(len(tokens) - most, len(text))
        kept = text[excess:] if self.tokenizer.truncation_side == "left" else text[: len(text) - excess]
        return self._opening + kept + self._closing

    def encode(self, rows: list[list[int]]) -> NDArray[np.float32]:
        lengths = torch.tensor(list(map(len, rows)))
        mask = (torch.arange(int(lengths.max())) < lengths[:, None]).long().to(self.model.device)
        padded = [row + [self.tokenizer.pad_token_id or 0] * (mask.shape[1] - len(row)) for row in rows]
        with torch.inference_mode():
            states = self.model(torch.tensor(padded, device=self.model.device), attention_mask=mask)[0]
            mask[:, : self._unpooled] = 0
            return np.asarray(self._modules.vectors(states.float(), mask).cpu().numpy())

    def _tokenized(self, prompt: str, text: str) -> list[int]:
        if self._lower_case:
            prompt, text = prompt.lower(), text.lower()
        if not self._as_message:
            return list(self.tokenizer.encode(prompt + text))
        messages = [{"role": "system", "content": prompt}] * bool(prompt) + [
            {"role": "user", "content": text}
        ]
        return list(
            self.tokenizer.apply_chat_template(messages, sanitize_control_tokens=True, return_dict=False)
        )


def _common_start(one: list[int], other: list[int]) -> list[int]:
    return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]
