import pytest
import torch
import transformers

from genai_serving.pipelines.first_token import keep_only_first_token

SIZES = {
    "vocab_size": 99,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}


@pytest.mark.parametrize(
    ("family", "tokens_kept"), [("bert", 1), ("roberta", 1), ("gpt2", 7), ("modernbert", 7)]
)
def test_logits_stay_the_same_whether_or_not_the_shortcut_applies(family, tokens_kept):
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(
        transformers.AutoConfig.for_model(family, **SIZES)
    ).eval()
    tokens = torch.randint(3, 99, (2, 7))
    expected = model(tokens).logits
    keep_only_first_token(model)
    torch.testing.assert_close(model(tokens).logits, expected)
    assert model.base_model(tokens)[0].shape[1] == tokens_kept
