"""The program that `checkpoint` runs: transformers spells out a configuration, and saves a tokenizer whole.

Its classes for these import torch wherever it is installed, which takes seconds and stays in memory.
"""

import json
import sys


def main(source: str, tokenizer_source: str, folder: str) -> None:
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    from transformers import AutoConfig, AutoTokenizer

    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_source, trust_remote_code=False)
    tokenizer.save_pretrained(folder)
    text = config.get_text_config().to_dict()
    ends = [config.to_dict().get("eos_token_id"), text.get("eos_token_id"), tokenizer.eos_token_id]
    text["quantization_config"] = config.to_dict().get("quantization_config")
    json.dump([text, ends], sys.stdout, default=str)


if __name__ == "__main__":
    main(*sys.argv[1:])
