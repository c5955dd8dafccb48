"""One vLLM engine. Every call into vLLM is in this file."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from verlc.errors import VerlcError
from verlc.recipe.model import Recipe
from verlc_runtime.failures import explained
from verlc_runtime.learner.sender import Bucket
from verlc_runtime.models.sources import locate
from verlc_runtime.rollout.engine import Completion, Decoding, Request

LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
SHARED_MEMORY = "/dev/shm"
DEFAULT_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "ERROR",
}


class Replica:
    def __init__(self, recipe: Recipe, longest: int, lora_rank: int | None) -> None:
        for name, value in DEFAULT_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        # With its core in this process, weights reach it without another copy.
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        self._shares_devices = not recipe.placement.vllm.own_replicas
        self._is_awake, self._version = True, 0
        self._adapter: Any = None
        self._adapters_loaded = 0
        with explained(
            f"vLLM cannot start with {recipe.model.path}", "check `placement.vllm`, or use `--engine embedded`"
        ):
            import vllm

            self._vllm: Any = vllm
            self._llm = self._vllm.LLM(**engine_arguments(recipe, longest, lora_rank))
        self._scratch = Path(
            tempfile.mkdtemp(prefix="verlc-", dir=SHARED_MEMORY if os.path.isdir(SHARED_MEMORY) else None)
        )
        self.sleep()

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._llm.llm_engine.engine_core.shutdown()

    def wake(self) -> None:
        if not self._is_awake:
            self._llm.wake_up()
            self._is_awake = True

    def sleep(self) -> None:
        if self._is_awake and self._shares_devices:
            self._llm.sleep(level=1)
            self._is_awake = False

    def load(self, bucket: Bucket, is_first: bool, is_last: bool, version: int) -> None:
        if bucket.adapter is None:
            self._llm.collective_rpc(_load_weights, args=(bucket.tensors, is_first, is_last))
        else:
            self._swap_adapter(bucket.tensors, bucket.adapter)
        if is_last:
            # Whatever is cached came from the old weights.
            self._llm.llm_engine.reset_encoder_cache()
            if not self._llm.reset_prefix_cache():
                raise VerlcError(
                    "vLLM kept its prefix cache after new weights", "report this, and use `--engine embedded`"
                )
            self._version = version

    def _swap_adapter(self, tensors: dict[str, Tensor], config: dict[str, Any]) -> None:
        """vLLM reads adapters from folders only, and serves a stale one for any name or number that it has seen."""
        from vllm.lora.request import LoRARequest

        if self._adapter:
            self._llm.llm_engine.remove_lora(self._adapters_loaded)
        self._adapters_loaded += 1
        save_file(
            {name: tensor.contiguous() for name, tensor in tensors.items()}, self._scratch / "adapter_model.safetensors"
        )
        (self._scratch / "adapter_config.json").write_text(json.dumps(config, default=sorted))
        self._adapter = LoRARequest(f"policy-{self._adapters_loaded}", self._adapters_loaded, str(self._scratch))

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        """Each sample is a request of its own, which greedy decoding needs; the prefix cache shares their prompt."""
        samples = [(request, request.seed + sample) for request in requests for sample in range(request.samples)]
        prompts = [_prompt(request) for request, _ in samples]
        settings = [self._sampling(decoding, seed) for _, seed in samples]
        outputs = self._llm.generate(prompts, settings, lora_request=self._adapter, use_tqdm=False) if samples else []
        completions = (self._completion(output.outputs[0], decoding) for output in outputs)
        return [[next(completions) for _ in range(request.samples)] for request in requests]

    def _sampling(self, decoding: Decoding, seed: int) -> Any:
        return self._vllm.SamplingParams(
            max_tokens=decoding.max_tokens,
            temperature=decoding.temperature,
            top_p=decoding.top_p,
            top_k=decoding.top_k or -1,
            seed=seed,
            stop_token_ids=sorted(decoding.stop_tokens),
            ignore_eos=True,
            logit_bias=dict.fromkeys(decoding.banned_tokens, -100.0) or None,
            logprobs=0,
            detokenize=False,
        )

    def _completion(self, output: Any, decoding: Decoding) -> Completion:
        tokens = tuple(output.token_ids)
        logprobs = tuple(entry[token].logprob for token, entry in zip(tokens, output.logprobs, strict=True))
        return Completion(tokens, logprobs, "stop" if tokens[-1] in decoding.stop_tokens else "length", self._version)


def engine_arguments(recipe: Recipe, longest: int, lora_rank: int | None) -> dict[str, Any]:
    model, placement = recipe.model, recipe.placement
    adapters = {"enable_lora": True, "max_lora_rank": next((r for r in LORA_RANKS if r >= (lora_rank or 0)), lora_rank)}
    return {
        "model": locate(model.path),
        "tokenizer": locate(model.tokenizer or model.path),
        "trust_remote_code": model.trust_remote_code,
        "hf_overrides": model.config_overrides,
        "dtype": placement.precision,
        "max_model_len": longest,
        "tensor_parallel_size": placement.vllm.tensor_parallel,
        "distributed_executor_backend": "mp" if placement.vllm.tensor_parallel > 1 else "uni",
        "gpu_memory_utilization": placement.vllm.memory_share or 0.5,
        "enable_sleep_mode": placement.device == "cuda" and not placement.vllm.own_replicas,
        "enable_prefix_caching": True,
        "logprobs_mode": "processed_logprobs",
        "generation_config": "vllm",
        "disable_log_stats": True,
        **(adapters if lora_rank else {}),
        **placement.vllm.options,
    }


def _prompt(request: Request) -> dict[str, Any]:
    if request.pictures is None:
        return {"prompt_token_ids": list(request.context.tokens)}
    return {"prompt_token_ids": list(request.pictures.tokens), "multi_modal_data": {"image": request.pictures.images}}


def _load_weights(worker: Any, tensors: dict[str, Tensor], is_first: bool, is_last: bool) -> None:
    """vLLM's own reload, spread over several calls. It runs in each of the engine's workers."""
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader.reload import finalize_layerwise_reload, initialize_layerwise_reload

    model = worker.get_model()
    with set_current_vllm_config(worker.vllm_config):
        if is_first:
            initialize_layerwise_reload(model)
        model.load_weights((name, tensor.to(worker.device)) for name, tensor in tensors.items())
        if is_last:
            finalize_layerwise_reload(model, worker.vllm_config.model_config)
