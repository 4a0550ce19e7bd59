"""Tiny random models of real architectures, made from their configs."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

BOS, EOS = 256, 257
COMMON = {
    "vocab_size": 264,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "pad_token_id": None,
}
GROUPED = {
    "n_routed_experts": 16,
    "num_experts_per_tok": 4,
    "n_group": 4,
    "topk_group": 2,
    "n_shared_experts": 1,
    "first_k_dense_replace": 2,
    "routed_scaling_factor": 2.5,
    "moe_intermediate_size": 64,
}
FAMILIES = {
    "granitemoe": {"num_local_experts": 8, "num_experts_per_tok": 3},
    "mixtral": {"num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen3_moe": {
        "num_experts": 16,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 64,
        "mlp_only_layers": [1],
        "head_dim": 64,
    },
    "glm4_moe": GROUPED | {"head_dim": 64},
    "deepseek_v3": GROUPED | {"q_lora_rank": 32, "kv_lora_rank": 32},
    "gpt_oss": {
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
        "head_dim": 64,
        "sliding_window": 16,
    },
    "llama": {},
    "qwen2": {},
    "qwen3": {"head_dim": 64, "num_key_value_heads": 1, "tie_word_embeddings": True},
    "gemma2": {"head_dim": 64, "sliding_window": 16, "final_logit_softcapping": 2.0},
    "qwen3_5_text": {"head_dim": 64, "linear_num_key_heads": 2, "linear_num_value_heads": 2},
}
CHAT_TEMPLATE = (
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def byte_tokenizer():
    """One token for each byte, after a BOS."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>"])
    core.add_tokens(["false", "true"])
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=CHAT_TEMPLATE
    )


def save(family, folder, seed=0, **overrides):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **COMMON | FAMILIES[family] | overrides)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, tensor in model.state_dict().items():
        if name.endswith(("e_score_correction_bias", "router.bias", "proj.bias")):
            tensor.normal_(0, 0.2)
        elif name.endswith("norm.weight"):
            tensor += 0.1 * torch.randn_like(tensor)
    # Random weights seldom reach one stop token, so there are many.
    model.generation_config.eos_token_id = list(range(0, config.vocab_size, 9))
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder
