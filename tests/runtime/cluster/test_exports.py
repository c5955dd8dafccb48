"""Stock vLLM, given an exported adapter or merged model, samples from the policy that was trained."""

import json
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from tests.runtime.cluster.island import ON_CPU
from tests.runtime.families import FAMILIES, train_adapter
from tests.runtime.tiny import plain_evaluate
from tests.runtime.vision import TOWERS

PROMPT = [2, 5, 6, 7, 3]
SAMPLING = """
import json, sys, vllm
from vllm.lora.request import LoRARequest
exports, options, prompt = json.loads(sys.argv[1])
settings = vllm.SamplingParams(max_tokens=8, seed=0, logprobs=0, ignore_eos=True, detokenize=False)
# An engine that is collected takes the process groups with it.
llms = [vllm.LLM(model, dtype="float32", max_model_len=32, enable_lora=bool(a), **options) for model, a in exports]
for llm, (model, adapter) in zip(llms, exports):
    request = adapter and LoRARequest("trained", 1, adapter)
    found = llm.generate({"prompt_token_ids": prompt}, settings, lora_request=request)[0].outputs[0]
    with open(f"{model}.json", "w") as file:
        json.dump([(token, entry[token].logprob) for token, entry in zip(found.token_ids, found.logprobs)], file)
"""
# vLLM's wheel has no CPU kernels for linear attention, nor for an adapter on experts. It needs `norm_topk_prob`, which
# the published Qwen3-VL configs have.
CHANGES = {"qwen3_5": {"layer_types": ["full_attention"] * 2}, "qwen3_vl_moe": {"norm_topk_prob": True}}
MIXTURES = ("mixtral", "qwen2_moe", "qwen3_moe", "qwen3_vl_moe")


@pytest.mark.slow
@pytest.mark.parametrize("kind", FAMILIES)
def test_vllm_gives_the_trained_logprobs(workspace, island, verlc, torchvision, kind):
    """`handoff/test_families.py` holds PEFT's model to the learner."""
    run = train_adapter(workspace, kind, **CHANGES.get(kind, {}))
    for options in (["--out", "adapter"], ["--out", "merged", "--merge"]):
        assert verlc("export-adapter", "--run", run.folder, *options).exit_code == 0
    loader = AutoModelForImageTextToText if kind in TOWERS else AutoModelForCausalLM
    trained = PeftModel.from_pretrained(loader.from_pretrained(kind, attn_implementation="eager"), "adapter")
    exports = [("merged", None)] + [(kind, "adapter")] * (kind not in MIXTURES)
    inputs = {"language_model_only": True} if kind in TOWERS else {"skip_tokenizer_init": True}
    task = json.dumps([exports, ON_CPU | inputs | {"enable_prefix_caching": False}, PROMPT])
    done = island.python("-c", SAMPLING, task, VLLM_ENABLE_V1_MULTIPROCESSING="0")
    assert done.returncode == 0, done.stderr[-1500:]
    for model, _ in exports:
        tokens, logprobs = zip(*json.loads(Path(f"{model}.json").read_text()), strict=True)
        assert_close(torch.tensor([logprobs]), plain_evaluate(trained, [(PROMPT, tokens)])[0], rtol=0, atol=1e-3)
