"""A Hugging Face config.json is read by its conventions, and no model's code is run.

These are the conventions, each with families that follow it:

- Plain heads: num_key_value_heads, head_dim, v_head_dim, multi_query (Llama, Qwen, Phi-3, Mixtral, GPT-2).
- layer_types, which overrules all patterns (gpt-oss, Ministral, Gemma 3n and 4, Granite 4, Qwen3.5).
- sliding_window alone is every layer's, unless use_sliding_window is false or it spans the whole length
  (Mistral, Qwen3-MoE, Phi-3). It may be a list (Ministral).
- sliding_window_pattern, a number or letters (Gemma 3, Cohere 2, EXAONE), or max_window_layers (Qwen2.5).
- hybrid_layer_pattern or local_layer_ids, with `swa_*` heads (MiMo-V2, Inkling).
- attention_chunk_size with no_rope_layers (Llama 4).
- Heads that differ by layer: per_layer_config, or else global_head_dim and, unless attention_k_eq_v is false,
  num_global_key_value_heads (Gemma 4); attention_other_setting (Step-3.5); num_attention_heads_per_layer and
  num_key_value_heads_per_layer (Laguna); block_configs (Llama-Nemotron).
- Latent attention: kv_lora_rank (DeepSeek-V3, Kimi).
- Sparse attention: index_topk with indexer_types, index_topk_pattern or index_topk_freq, and index_kpool
  (DeepSeek-V3.2, GLM-5); sparse_attention_config (MiniMax-M3); indexer_budget, ple_layer_ids
  (Qwen3.8-Flash-Next).
- Compressed attention: compress_ratios, kv_source_layer_ids (DeepSeek-V4 and V4.1).
- Short convolutions: conv_L_cache (LFM2), sconv_kernel_size (Inkling).
- Shared caches: num_kv_shared_layers, kv_reuse_group (Gemma 3n, Hymba).
- Mamba layers: attn_layer_period, attn_layer_indices, hybrid_override_pattern (Jamba, Bamba, Nemotron-H).
  A layer may have attention and a state (Hymba, Falcon-H1). Hymba's 128 meta tokens take no room in the pool.
- Linear attention: full_attention_interval, linear_attn_config, layer_group_size (Qwen3-Next, Kimi Linear and
  K3, Ling).
- Vision: text_config or llm_config with a vision_config (Gemma 3, LLaVA, Qwen2.5-VL, InternVL, Phi-3 Vision),
  and cross_attention_layers (Llama 3.2 Vision).
- Experts: their number, size and layers, shared ones, and a latent size (DeepSeek, Qwen, Llama 4, Jamba,
  Granite, gpt-oss, Nemotron-3, Kimi-K3).
- Multi-token prediction: num_nextn_predict_layers, mtp_num_hidden_layers (DeepSeek, GLM, Qwen3.5).

To teach jsim a new family:

1. If transformers knows the family, write defaults.json again with scripts/config_defaults.py. What only the
   family's code shows, such as a gate that no field announces, goes in families.toml.
2. If it has a new name for a known field, add the name where that field is read, in `layers`, `mixers`,
   `sparse` or `mlps`. Write defaults.json again, and add a line to `CONVENTIONS` in
   tests/models/test_configs.py.
3. For a preset, save what `jsim model NAME --toml` prints in jsim/models/presets, and add its `source`.
"""
