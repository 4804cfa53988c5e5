"""Tiny, seeded, random models, in the shapes in which real ones are published."""

import json
import os
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors, trainers

from tests.support import warm
from tests.support.project import ROOT

VOCABULARY = 640
WINDOW = 2047
ROTARY_SWITCH = 4096
CONTROL_TOKENS = ["<|endoftext|>", "<|assistant|>", "<|system|>", "<|end|>", "<|user|>"]
END_TOKENS = [600, 601, 603]

# As first published, Phi-3's template wrote BOS itself and had no place for a system message.
PHI3_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}"
    "{% if turn.role == 'user' %}{{ '<|user|>\n' ~ turn.content ~ '<|end|>\n<|assistant|>\n' }}"
    "{% elif turn.role == 'assistant' %}{{ turn.content ~ '<|end|>\n' }}{% endif %}{% endfor %}"
)

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 1,
    "eos_token_id": 600,
    "pad_token_id": 600,
    # Large weights make attention sharp, so that a wrong position or window shows in the logits.
    "initializer_range": 0.15,
}
_PHI3 = {"num_key_value_heads": 4, "max_position_embeddings": 4096, "sliding_window": WINDOW}


def _long_rope(pairs):
    factors = {
        "short_factor": [1 + i / 10 for i in range(pairs)],
        "long_factor": [2.0 + i for i in range(pairs)],
    }
    return {"rope_scaling": {"type": "longrope", **factors}}


FAMILIES = {
    "llama": ("llama", {}),
    "mistral": ("mistral", {"sliding_window": 32}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma": ("gemma", {"head_dim": 16}),
    "gemma2": ("gemma2", {"head_dim": 16, "sliding_window": 32, "query_pre_attn_scalar": 16}),
    "phi4": ("phi3", {"original_max_position_embeddings": 256}),
    "phi4-mini": (
        "phi3",
        {
            "hidden_size": 256,
            "partial_rotary_factor": 0.75,
            "tie_word_embeddings": True,
            "initializer_range": 0.05,
        }
        | {"original_max_position_embeddings": 128}
        | _long_rope(24),
    ),
    "llama-linear": ("llama", {"rope_scaling": {"type": "linear", "factor": 4}}),
    "qwen2-yarn": (
        "qwen2",
        {"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}},
    ),
    "phi4-attention-factor": (
        "phi3",
        {"original_max_position_embeddings": 128}
        | {"rope_scaling": _long_rope(8)["rope_scaling"] | {"attention_factor": 1.5}},
    ),
    "llama-longrope": ("llama", {"original_max_position_embeddings": 128} | _long_rope(8)),
    "llama-biased": ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 1}),
    "llama-dynamic": ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    "llama3": (
        "llama",
        {
            "rope_scaling": {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
            | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
        },
    ),
    "qwen2-window": ("qwen2", {"use_sliding_window": True, "sliding_window": 32, "max_window_layers": 1}),
    "phi3-head-96": ("phi3", {"hidden_size": 384, "initializer_range": 0.05}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
    "gemma3": (
        "gemma3_text",
        {"head_dim": 32, "sliding_window": 32, "query_pre_attn_scalar": 24}
        | {"layer_types": ["sliding_attention", "full_attention"]}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    # The builder leaves its clipping out.
    "olmo-clipped": ("olmo", {"clip_qkv": 0.5}),
    "gpt-neox": ("gpt_neox", {}),
    "phi3-4k": ("phi3", _PHI3),
    "phi3-128k": (
        "phi3",
        _PHI3 | {"max_position_embeddings": 131072, "sliding_window": 262144} | _long_rope(8),
    ),
}
NATIVE_FAMILIES = [family for family, (kind, _) in FAMILIES.items() if kind not in ("olmo", "gpt_neox")]
# On both sides of the window, or of the rotary switch.
PHI3_LENGTHS = {
    "phi3-4k": [WINDOW + 150, 9, WINDOW - 1, 4095],
    "phi3-128k": [ROTARY_SWITCH + 1, 9, ROTARY_SWITCH, ROTARY_SWITCH + 150],
}


def spelt_out(folder):
    return transformers.AutoConfig.from_pretrained(folder).to_dict()


def write_safetensors(family, folder):
    kind, options = FAMILIES[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(_SIZES | options)))
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # biases and norms start as constants, which would hide their loss
                parameter += 0.1 * torch.randn_like(parameter)
    model.generation_config.eos_token_id = END_TOKENS
    model.save_pretrained(folder)
    write_tokenizer(folder)


def write_tokenizer(folder):
    """SentencePiece as Phi-3 has it: byte fallback, a leading BOS, control tokens that eat spaces."""
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    prose = (resources.files("genai_serving.prepare") / "samples/quality.txt").read_text()
    learner.train_from_iterator(prose.split(), trainers.BpeTrainer(vocab_size=341, show_progress=False))
    learned = json.loads(learner.to_str())["model"]
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    vocabulary, merges = {piece: i for i, piece in enumerate(pieces)}, list(map(tuple, learned["merges"]))

    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = learner.normalizer
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.add_special_tokens(
        [AddedToken(token, rstrip=True, normalized=False) for token in CONTROL_TOKENS]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "<|endoftext|>"}
    config |= {"add_bos_token": True, "legacy": False, "chat_template": PHI3_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def write_export(source, folder, *options, precision="fp32", provider="cpu"):
    """What today's builder writes, unrepaired."""
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", precision, "-e", provider]
    arguments = ["-i", source, "-o", folder, "--extra_options", "hf_token=false", *options]
    warm.run([*builder, *arguments], check=True, cwd=folder.parent)
    return folder


def write_early_export(source, folder, precision, provider="cpu", rotary="inside"):
    """A folder as Microsoft published Phi-3's."""
    early, python = ROOT / ".venv/early-builder", ROOT / ".venv/mlrun/bin/python"
    assert early.is_dir(), "`make test` installs the early builder"
    staged = shutil.copytree(source, folder.with_name(f"{folder.name}-source"))
    config = json.loads((source / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope["rope_theta"]
    if "long_factor" in rope:
        config["rope_scaling"] = {"type": "su", **{key: rope[key] for key in ("short_factor", "long_factor")}}
    (staged / "config.json").write_text(json.dumps(config))

    script = Path(__file__).with_name("early_export.py")
    environment = os.environ | {"PYTHONPATH": str(early), "HF_HUB_OFFLINE": "1", "HF_TOKEN": "unused"}
    subprocess.run([python, script, staged, folder, precision, provider, rotary], env=environment, check=True)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(staged / name, folder)
    add_remote_code(folder)


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def add_remote_code(folder):
    """Python files that the configurations point to, and that fail whatever runs them."""
    for name, auto_map in {
        "config.json": {"AutoConfig": "configuration_phi3.Phi3Config"},
        "tokenizer_config.json": {"AutoTokenizer": ["configuration_phi3.Tokenizer", None]},
    }.items():
        edit_json(folder / name, auto_map=auto_map)
    (folder / "configuration_phi3.py").write_text("raise SystemExit('the code in a model folder ran')")
