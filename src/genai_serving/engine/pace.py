"""How many tokens of prompts one step may take, so that nobody waits long for its end."""

# The seconds of a step, and the tokens that it takes however slow they are.
_IN_COMPANY = 0.4, 32
# A lone request keeps only the next to arrive waiting, and matmuls are fastest on many rows.
_ALONE = 0.8, 192


class Pace:
    """A token's cost depends on the model, the CPU and its position, so the last step is the guide."""

    def __init__(self) -> None:
        self._tokens_per_second = 0.0

    def tokens(self, *, alone: bool) -> int:
        seconds, fewest = _ALONE if alone else _IN_COMPANY
        return max(fewest, int(seconds * self._tokens_per_second))

    def observe(self, prompt_tokens: int, seconds: float) -> None:
        # In a step with fewer, the time is mostly that of reading the weights.
        if prompt_tokens >= _IN_COMPANY[1]:
            self._tokens_per_second = prompt_tokens / seconds
