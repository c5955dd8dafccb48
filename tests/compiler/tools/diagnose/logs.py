"""Pieces of logs, in the forms that Ray, Python and the trainers give them."""

import json
import pprint

from verlc.lint.job import load_job

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.27 GiB. GPU 0 has a total capacity of 79.1 GiB"
TIMEOUT = "[rank1]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:632] [Rank 1] Watchdog caught collective operation timeout: W"
DIED = "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task."
VERL_JOB = [
    "actor_rollout_ref.rollout.name=vllm",
    "actor_rollout_ref.rollout.n=4",
    "data.max_prompt_length=1024",
    "data.max_response_length=2048",
    "algorithm.adv_estimator=grpo",
    "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=8",
    "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=16",
    "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=32",
]
DYNAMIC = ["actor_rollout_ref.actor.use_dynamic_bsz=true"]
EASYR1_JOB = ["worker.rollout.n=4", "data.max_prompt_length=1024", "data.max_response_length=2048"]


def trace(message, *frames):
    """A traceback through `frames`, each `FUNCTION` or `PATH:FUNCTION`."""
    lines = ["Traceback (most recent call last):"]
    for frame in frames:
        path, _, function = frame.rpartition(":")
        lines += [f'  File "/env/{path or "lib/code.py"}", line 7, in {function}', "    go_on()", "    ^^^^^^^"]
    return "\n".join([*lines, message])


def from_actor(text, pid=41, name="WorkerDict"):
    return "\n".join(f"\x1b[36m({name} pid={pid}, ip=10.0.0.2)\x1b[0m {line}" for line in text.splitlines())


def step(number):
    return from_actor(f"step:{number} - actor/entropy:0.4 - critic/score/mean:0.2", 7, "TaskRunner")


def printed_config(profile, words):
    tree = load_job(None, words, profile=profile).only_config().tree
    text = pprint.pformat(tree) if profile.startswith("verl") else json.dumps(tree, indent=2)
    return from_actor(text, 7, "TaskRunner")


# One failure for each signature.
FAILURES = {
    "gpu-memory-save": trace(OOM, "save_checkpoint", "state_dict"),
    "gpu-memory-engine-start": trace(OOM, "init_model", "_build_rollout", "capture_model"),
    "gpu-memory-wake-up": trace(
        "RuntimeError: CUDA Error: out of memory at cumem.cpp:62", "generate_sequences", "wake_up"
    ),
    "gpu-memory-critic": trace(OOM, "_update_critic", "train_mini_batch"),
    "gpu-memory-optimizer": trace(OOM, "update_actor", "optimizer_step"),
    "gpu-memory-ref-log-prob": trace(OOM, "compute_ref_log_prob", "compute_log_prob"),
    "gpu-memory-log-prob": trace(OOM, "compute_log_prob", "entropy_from_logits"),
    "gpu-memory-actor-update": trace(OOM, "update_actor", "backward"),
    "gpu-memory-generation": trace(OOM, "generate_sequences", "execute_model"),
    "gpu-memory-load": trace(OOM, "init_model", "_build_model_optimizer"),
    "gpu-memory": OOM,
    "host-memory-save": trace("ray.exceptions.OutOfMemoryError: the node running low on memory", "_save_checkpoint"),
    "host-memory": "slurmstepd: error: Detected 1 oom_kill event in StepId=12.0",
    "shared-memory": "RuntimeError: DataLoader worker (pid 3) is killed. Maybe it is out of shared memory",
    "disk-full": trace("OSError: [Errno 28] No space left on device", "save_checkpoint"),
    "vllm-no-kv-cache": "ValueError: No available memory for the cache blocks.",
    "vllm-kv-cache-too-small": "ValueError: max seq len (131072), (9 GiB is larger than the available KV cache memory",
    "vllm-share-not-free": "ValueError: on device (30.5/79.1 GiB) is less than desired GPU memory utilization (0.5",
    "vllm-memory-profiling": "AssertionError: Error in memory profiling. 40 GiB, 60 GiB",
    "vllm-expandable-segments": "AssertionError: Expandable segments are not compatible with",
    "vllm-lora-rank": "ValueError: max_lora_rank (48) must be one of (8, 16, 32, 64, 128, 256, 320, 512).",
    "vllm-v1-off": "ValueError: Using V1 AsyncLLMEngine, but envs.VLLM_USE_V1=False.",
    "vllm-batched-tokens": "ValueError: max_num_batched_tokens (8192) is smaller than max_model_len (9000).",
    "context-too-long": "ValueError: 3072 is greater than the derived max_model_len (max_position_embeddings=2048 or",
    "vllm-attention-heads": "ValueError: Total number of attention heads (9) and 2",
    "vllm-token-out-of-vocabulary": "ValueError: Token id 151900 is out of vocabulary",
    "vllm-version": "ImportError: cannot import name 'LoRAModel' from 'vllm.lora'",
    "model-architecture": "ValueError: ['NewForCausalLM'] are not supported for now.",
    "weight-bucket": "AssertionError: e(torch.Size([151936, 4096]), torch.float32) is too large to fit in the bucket",
    "glibc-too-old": "ImportError: libc.so.6: version `GLIBC_2.32' not found (required by flash_attn_2_cuda.so)",
    "flash-attn-abi": "ImportError: /env/flash_attn_2_cuda.so: undefined symbol: _ZN3c105ErrorC2E",
    "extension-abi": "ImportError: /env/vllm/_C.abi3.so: undefined symbol: _ZN3c105ErrorC2E",
    "flash-attn-missing": "ModuleNotFoundError: No module named 'flash_attn'",
    "gpu-too-old": "RuntimeError: FlashAttention only supports Ampere GPUs or newer.",
    "cuda-driver": "RuntimeError: CUDA error: CUDA driver version is insufficient",
    "cuda-architecture": "RuntimeError: CUDA error: no kernel image is available",
    "cuda-library-missing": "ImportError: libcudart.so.12: cannot open shared object file",
    "no-gpu": "RuntimeError: No CUDA GPUs are available",
    "visible-devices": "ValueError: don't set ROCR_VISIBLE_DEVICES when",
    "triton-no-driver": "RuntimeError: 0 active drivers ([]).",
    "triton-compiler": trace("subprocess.CalledProcessError: gcc gave 1", "triton/runtime/build.py:_build"),
    "gpu-hardware": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "cuda-kernel-fault": trace("RuntimeError: CUDA error: an illegal memory access", "vllm/worker.py:execute_model"),
    "ray-too-few-gpus": "ValueError: Total available GPUs 4.0 of 8",
    "ray-worker-registration": "[2025-01-01 10:00:00,379 E 9 9] core_worker.cc:513: Failed to register worker",
    "ray-cpus-on-cluster": "ValueError: an existing cluster, num_cpus and",
    "ray-socket-path": "OSError: AF_UNIX path length 107",
    "ray-version": "RuntimeError: Version mismatch: The cluster was started with:",
    "ray-unschedulable": "\x1b[33m(autoscaler +9s)\x1b[0m Error: No available node types can fulfill {'GPU': 8.0}",
    "ray-register-timeout": "TimeoutError: Failed to get register_center_actor x",
    "ray-unreachable": "ConnectionError: Could not find any running Ray instance.",
    "nccl-duplicate-gpu": "Duplicate GPU detected : rank 0 and rank 1",
    "nccl-peer-access": "Cuda failure 217 'peer access is not supported between these two devices'",
    "port-in-use": "torch.distributed.DistNetworkError: port: 29500, name: EADDRINUSE",
    "nccl-timeout": TIMEOUT,
    "nccl-failure": "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:268",
    "image-tokens": "ValueError: Image features and image tokens do not match: tokens: 800, features 1400",
    "image-positions": trace(
        "RuntimeError: shape mismatch: value tensor of shape [3, 1432] cannot be broadcast to indexing result",
        "get_rope_index",
    ),
    "image-placeholders": "AssertionError: image_offset 1 != len(images) 2",
    "image-limit": "ValueError: At most 1 image(s) may be provided in one prompt.",
    "prompt-too-long": "NotImplementedError: sequence_length=1300 is larger than max_length=1024",
    "token-budget": "AssertionError: max_token_len must be greater than 3072",
    "dataset-not-found": "FileNotFoundError: Unable to find '/data/train.parquet'",
    "dataset-empty": "dataset len: 700\ndataset len: 50\nAssertionError: Train dataloader is empty!",
    "filtering-starved": "ValueError: 20 >= 20. Generated too many.",
    "filtering-empty": "RuntimeError: No sample is kept after filtering.",
    "filtering-metric": "RuntimeError: groups are missing DAPO metric 'acc'",
    "scorer-missing": "NotImplementedError: Reward function is not implemented for data_source='mine'",
    "reward-not-found": "FileNotFoundError: Custom module file not found: module_path='r.py'",
    "reward-arguments": trace("TypeError: f() got an unexpected keyword argument 'extra_info'", "compute_reward"),
    "model-not-found": "huggingface_hub.errors.HFValidationError: Repo id must be in the form 'a/b'",
    "wandb-login": "wandb.errors.errors.UsageError: api_key not configured (no-tty).",
    "wandb-unreachable": "wandb.errors.errors.CommError: Run initialization has timed out after 90.0 sec.",
    "swanlab-login": "swanlab.error.KeyFileError: api key not configured (no-tty)",
    "resume-shard-missing": "FileNotFoundError: [Errno 2] No such file or directory: 'model_world_size_4_rank_0.pt'",
    "resume-path": "AssertionError: resume ckpt must specify",
    "resume-damaged": trace("RuntimeError: PytorchStreamReader failed reading zip archive", "load_checkpoint"),
    "resume-other-model": trace("RuntimeError: Error(s) in loading state_dict for Qwen2", "load_checkpoint"),
    "config-key": "omegaconf.errors.ConfigKeyError: Key 'foo' not in 'DataConfig'",
    "config-syntax": "mismatched input '=' expecting <EOF>",
    "config-value": "omegaconf.errors.MissingMandatoryValue: Missing mandatory value: actor_rollout_ref.rollout.name",
    "config-field": "TypeError(\"FSDPActorConfig.__init__() got an unexpected keyword argument 'x'\")",
    "micro-batch-setting": "AssertionError(\"[actor] Please set at least one of 'a' or 'b'\")",
    "parallel-size": "AssertionError: rollout world_size: 6 is not divisible by infer_tp: 4",
    "batch-size": "AssertionError: real_train_batch_size (100) and 8",
    "config-rejected": trace("ValueError: Invalid loss_agg_mode: x", "verl/workers/config/actor.py:__post_init__"),
    "config-section": "Error in call to target 'verl.workers.config.RolloutConfig':",
    "killed": "run.sh: line 40: 8123 Killed                  python3 -m verl.trainer.main_ppo",
    "native-crash": "*** SIGSEGV received at time=1735725600 on cpu 3 ***",
    "time-limit": "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2025-01-01T10:00:00 DUE TO TIME LIMIT ***",
    "vllm-engine-died": "RuntimeError: Engine core initialization failed.",
    "ray-worker-died": DIED,
    "peer-lost": "RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.2]:4",
}
