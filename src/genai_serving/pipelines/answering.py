"""Extractive question answering, for which transformers no longer has a pipeline."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from genai_serving.core.requests import Json
from genai_serving.core.settings import ModelSettings
from genai_serving.pipelines.loading import load_model, load_tokenizer, longest_input


class AnsweringPipeline:
    """A long context is read in windows that overlap."""

    def __init__(self, folder: Path, settings: ModelSettings, task: str, model_class: str) -> None:
        self.model, self.tokenizer = (
            load_model(folder, settings, model_class),
            load_tokenizer(folder, settings),
        )

    def __call__(
        self, pairs: list[tuple[str, str]], batch_size: int, top_k: int, max_answer_len: int
    ) -> list[Any]:
        questions, contexts = map(list, zip(*pairs, strict=True))
        length = longest_input(self.model, self.tokenizer)
        windows = self.tokenizer(
            *(questions, contexts),
            **{"truncation": "only_second", "max_length": length, "stride": length // 4, "padding": True},
            return_overflowing_tokens=True,
            return_tensors="pt",
        )
        spans: list[dict[tuple[int, int], float]] = [{} for _ in pairs]
        for row, owner in enumerate(windows.pop("overflow_to_sample_mapping").tolist()):
            if row % batch_size == 0:
                scored = self.model(
                    **{k: v[row : row + batch_size].to(self.model.device) for k, v in windows.items()}
                )
            logits = torch.stack([scored.start_logits[row % batch_size], scored.end_logits[row % batch_size]])
            for span, score in _best_spans(
                windows.encodings[row], logits.float().cpu(), top_k, max_answer_len
            ):
                spans[owner][span] = max(score, spans[owner].get(span, 0))

        def answers(found: dict[tuple[int, int], float], context: str) -> list[Json]:
            best = sorted(found, key=found.__getitem__, reverse=True)[:top_k]
            return [{"score": found[a, b], "start": a, "end": b, "answer": context[a:b]} for a, b in best]

        return [each if top_k > 1 else each[0] for each in map(answers, spans, contexts)]


def _best_spans(
    window: Any, logits: Any, count: int, longest: int
) -> Iterator[tuple[tuple[int, int], float]]:
    """Character spans of whole words, and their probabilities."""
    in_context = torch.tensor([part == 1 for part in window.sequence_ids])
    # The first token stands for "not in this window", and takes its share of the probability.
    competing = in_context.index_fill(0, torch.tensor(0), value=True)
    starts, ends = logits.masked_fill(~competing, -torch.inf).softmax(-1) * in_context
    best = starts.outer(ends).triu().tril(longest - 1).flatten().topk(min(count, int(in_context.sum())))
    for score, place in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        if score > 0:
            first, last = (
                window.word_to_chars(window.word_ids[token], 1) for token in divmod(place, len(starts))
            )
            yield (first[0], last[1]), score
