"""How much of a prompt one step may read while other sequences wait for their next token."""

_STEP_SECONDS = 0.4
# However slow a step is, prompts must move on.
_FEWEST_TOKENS = 32


class Pace:
    """A token's cost depends on the model, the CPU and its position, so the last step is the guide."""

    def __init__(self) -> None:
        self.tokens = _FEWEST_TOKENS

    def observe(self, prompt_tokens: int, seconds: float) -> None:
        # In a step with fewer, the time is mostly that of reading the weights.
        if prompt_tokens >= _FEWEST_TOKENS:
            self.tokens = max(_FEWEST_TOKENS, int(prompt_tokens * _STEP_SECONDS / seconds))
