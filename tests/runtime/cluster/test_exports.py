"""Stock vLLM, given an exported adapter or merged model, samples from the policy that was trained."""

import json
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from torch.testing import assert_close

from tests.runtime.cluster.island import ON_CPU
from tests.runtime.families import train_adapter
from tests.runtime.tiny import plain_evaluate

PROMPT = [2, 5, 6, 7, 3]
SAMPLING = """
import json, sys, vllm
from vllm.lora.request import LoRARequest
model, adapter, options, prompt = json.loads(sys.argv[1])
llm = vllm.LLM(model, skip_tokenizer_init=True, dtype="float32", max_model_len=32, enable_lora=bool(adapter), **options)
settings = vllm.SamplingParams(max_tokens=8, seed=0, logprobs=0, ignore_eos=True, detokenize=False)
request = adapter and LoRARequest("trained", 1, adapter)
found = llm.generate({"prompt_token_ids": prompt}, settings, lora_request=request)[0].outputs[0]
with open("sampled", "w") as file:
    json.dump([(token, entry[token].logprob) for token, entry in zip(found.token_ids, found.logprobs)], file)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama", "qwen3", "phi3", "qwen3_moe"])
def test_vllm_gives_the_trained_logprobs(workspace, island, verlc, kind):
    """`training/test_families.py` holds PEFT's model to the learner."""
    run = train_adapter(workspace, kind)
    for options in (["--out", "adapter"], ["--out", "merged", "--merge"]):
        assert verlc("export-adapter", "--run", run.folder, *options).exit_code == 0
    trained = AutoPeftModelForCausalLM.from_pretrained("adapter")
    # vLLM has no CPU kernels for an adapter on experts.
    for model, adapter in [("merged", None)] + [(kind, "adapter")] * (kind != "qwen3_moe"):
        task = json.dumps([model, adapter, ON_CPU, PROMPT])
        done = island.python("-c", SAMPLING, task, VLLM_ENABLE_V1_MULTIPROCESSING="0")
        assert done.returncode == 0, done.stderr[-1500:]
        tokens, logprobs = zip(*json.loads(Path("sampled").read_text()), strict=True)
        assert_close(torch.tensor([logprobs]), plain_evaluate(trained, [(PROMPT, tokens)])[0], rtol=0, atol=1e-3)
