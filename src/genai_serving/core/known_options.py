"""Options that change an answer on some server: OpenAI's, vLLM, llama.cpp, Ollama, transformers' or this one.

A body that does not take one refuses it by name, except at a value with which it does nothing.
Any other unknown field is the client's own bookkeeping.
"""

from collections.abc import Mapping

# For each option, the values at which it does nothing.
Options = Mapping[str, tuple[object, ...]]


def _each(names: str, *neutral: object) -> Options:
    return dict.fromkeys(names.split(), neutral)


_EMPTY: tuple[object, ...] = ("", [], {})

# Nothing but an option goes by these names, so they are known even among a graph's own data.
GENERATION: Options = {
    **_each(
        """temperature top_p typical_p typ_p tfs_z tfs repetition_penalty repeat_penalty rep_pen
        length_penalty encoder_repetition_penalty guidance_scale cfg_scale best_of num_beams num_beam_groups
        n_cmpl num_return_sequences""",
        1,
    ),
    **_each(
        """min_p top_a frequency_penalty presence_penalty no_repeat_ngram_size min_tokens min_new_tokens
        min_length mirostat mirostat_mode dynatemp_range dynamic_temperature dry_multiplier xtc_probability
        smoothing_factor epsilon_cutoff eta_cutoff penalty_alpha diversity_penalty n_probs n_indent
        top_logprobs logprobs use_beam_search ignore_eos include_stop_str_in_output
        continue_final_message return_token_ids return_tokens_as_token_ids return_full_text
        post_sampling_probs return_assistant_tokens_mask""",
        0,
    ),
    **_each("top_k top_n_sigma nsigma adaptive_target t_max_predict_ms", 0, -1),
    **_each("seed random_seed repeat_last_n n_predict num_predict truncate_prompt_tokens", -1),
    **_each(
        "skip_special_tokens spaces_between_special_tokens add_generation_prompt include_reasoning", True
    ),
    **_each("parallel_tool_calls do_sample detokenize penalize_newline add_special_tokens", True),
    **_each(
        """logit_bias bad_words bad_words_ids banned_tokens banned_strings suppress_tokens sequence_bias
        stop_token_ids stop_sequence stop_sequences stop_strings logits_processors samplers lora json_schema
        structured_outputs structural_tag chat_template chat_template_kwargs mm_processor_kwargs vllm_xargs
        repetition_detection extra_body sampling_params search_options generation_config model_kwargs
        generate_kwargs previous_response_id context_management input_prefix input_suffix input_extra
        data_sources cache_salt logprob_token_ids""",
        *_EMPTY,
    ),
    **_each(
        """max_tokens max_completion_tokens max_output_tokens max_new_tokens max_length max_time eos_token_id
        allowed_token_ids prompt_logprobs prompt_embeds guided_json guided_regex guided_choice guided_grammar
        guided_whitespace_pattern web_search_options reasoning_effort reasoning_budget thinking_budget
        thinking_token_budget thinking_budget_tokens num_ctx function_call"""
    ),
    "enable_thinking": (),
    "response_format": ({"type": "text"},),
    "tool_choice": ("auto", "none"),
    "reasoning_format": ("auto", "deepseek", "parsed"),
}

REQUEST: Options = {
    **GENERATION,
    **_each(
        """prompt messages input inputs instructions system system_prompt template context conversation suffix
        stop tools functions documents images audio format grammar options parameters reasoning text include
        plugins moderation""",
        *_EMPTY,
    ),
    **_each("stream echo raw background details watermark", False),
    **_each("temp think thinking return_token_strs truncate data_url dimensions"),
    "n": (1,),
    "modalities": (["text"],),
    "verbosity": ("medium",),
    "truncation": ("disabled", False),
}

MESSAGE: Options = {**_each("images audio video parts", *_EMPTY), **_each("prefix partial", False)}
# Where other APIs keep a function's parameters.
FUNCTION: Options = _each(
    "input_schema inputSchema schema args_schema arguments properties required", *_EMPTY
)
EMBEDDING: Options = {
    **REQUEST,
    **_each("task input_type prompt_name instruction normalize normalized embd_normalize use_activation"),
    **_each("output_dimension output_dimensionality output_dtype late_chunking truncation_side"),
    "embed_dtype": ("float32",),
    "endianness": ("native", "little"),
}
# A pipeline's options belong in an input, or in `parameters`.
INFER: Options = {
    **REQUEST,
    **_each(
        """outputs text_pair function_to_apply aggregation_strategy ignore_labels stride candidate_labels
        hypothesis_template multi_label targets question max_answer_len early_stopping return_timestamps
        chunk_length_s language"""
    ),
}
