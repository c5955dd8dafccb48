"""Stock vLLM, given an exported adapter or merged model, gives the policy that was trained."""

import json
from pathlib import Path

import pytest

from cluster.island import ON_CPU
from training.exporting import last_iteration
from training.families import train_adapter

SCORING = """
import json, sys, vllm
from vllm.lora.request import LoRARequest
model, adapter, options, records = json.loads(sys.argv[1])
llm = vllm.LLM(model, skip_tokenizer_init=True, dtype="float32", max_model_len=32, enable_lora=bool(adapter), **options)
outputs = llm.generate(
    [{"prompt_token_ids": one["prompt_tokens"] + one["response_tokens"]} for one in records],
    vllm.SamplingParams(max_tokens=1, temperature=0, prompt_logprobs=0, detokenize=False),
    lora_request=adapter and LoRARequest("trained", 1, adapter),
)
gaps = [
    abs(entry[token].logprob - logprob)
    for one, output in zip(records, outputs)
    for entries in [output.prompt_logprobs[len(one["prompt_tokens"]):]]
    for token, logprob, entry in zip(one["response_tokens"], one["logprobs"], entries, strict=True)
]
open("gap", "w").write(str(max(gaps)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3", "phi3", "mixtral", "qwen3_moe"])
def test_vllm_gives_the_runs_logprobs(workspace, island, verlc, kind):
    run = train_adapter(workspace, kind)
    for options in (["--out", "adapter"], ["--out", "merged", "--merge"]):
        assert verlc("export-adapter", "--run", run.folder, *options).exit_code == 0
    for model, adapter in ((kind, "adapter"), ("merged", None)):
        task = json.dumps([model, adapter, ON_CPU, last_iteration(run)])
        done = island.python("-c", SCORING, task, VLLM_ENABLE_V1_MULTIPROCESSING="0")
        assert done.returncode == 0, done.stderr[-3000:]
        assert float(Path("gap").read_text()) < 1e-3, model
