"""`plan` against the cache that real vLLM makes for the kinds of attention that the small model lacks."""

import json
import shutil
from functools import partial

import pytest

from compat.running import check_cache_size, run_job, write_manifest
from harness import tools

pytestmark = pytest.mark.timeout(3600)

TINY = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_hidden_layers": 4,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}
SLIDING = {
    "architectures": ["Gemma2ForCausalLM"],
    "model_type": "gemma2",
    "num_key_value_heads": 2,
    "head_dim": 128,
    "sliding_window": 512,
}
MLA = {
    "architectures": ["DeepseekV2ForCausalLM"],
    "model_type": "deepseek_v2",
    "num_key_value_heads": 4,
    "kv_lora_rank": 512,
    "q_lora_rank": None,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "first_k_dense_replace": 4,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
}
# The CPU's defaults for these differ from a GPU's, which are those that `plan` assumes.
SCHEDULING = ["--block-size=32", "--max-num-batched-tokens=256", "--no-async-scheduling"]
CASES = {
    "sliding window, fp8": (SLIDING, [*SCHEDULING, "--kv-cache-dtype=fp8"]),
    "MLA": (MLA, []),
}


@pytest.mark.parametrize("case", CASES)
def test_plan_gives_the_size_of_the_cache(case, tmp_path, cell):
    config, flags = CASES[case]
    # The engine makes up the weights. The small model's are there only for `plan` to find some.
    shutil.copytree(tools.model_dir(), tmp_path / "model")
    (tmp_path / "model/config.json").write_text(json.dumps(TINY | config))
    model = {"name": "tiny", "uri": "model", "enforceEager": True, "maxModelLen": 4096, "maxNumSeqs": 4}
    model["extraArgs"] = ["--load-format=dummy", *flags]
    row = {"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "Hello", "max_tokens": 1}}

    job = run_job(tools.VLLM_VERSION, write_manifest(tmp_path, model, [row]))

    check_cache_size(job, partial(cell, f"`plan` / logged KV cache, in tokens: {case}", tools.VLLM_VERSION))
