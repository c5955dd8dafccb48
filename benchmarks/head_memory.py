"""Peak memory of one forward and backward pass with a 150,000-word vocabulary, as the tokens grow tenfold.

    python benchmarks/head_memory.py

The model is tiny but for its head, and every weight trains. The exit status is 1 if memory grows with the logits.
"""

import resource
import subprocess
import sys

VOCABULARY, RESPONSE = 150_000, 100


def peak_bytes(tokens):
    import torch
    from transformers import AutoConfig

    from verlc_runtime.devices import tune_allocator
    from verlc_runtime.learner.fast_paths import random_policy
    from verlc_runtime.models.packing import Context, MicroBatch

    tune_allocator()  # As the learner does on a CPU.
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
    config = AutoConfig.for_model("qwen3", vocab_size=VOCABULARY, num_attention_heads=2, num_key_value_heads=2, **sizes)
    policy, prompt = random_policy(config, torch.device("cpu")), Context((1,) * 16)
    (groups,) = policy.pack([(prompt, (2,) * RESPONSE)] * (tokens // RESPONSE), budget=10**6)
    found = policy.evaluate(MicroBatch(groups, policy.device), entropy_gradient=True)
    (found.logprobs + found.entropy).sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main():
    if sys.argv[1:]:
        print(peak_bytes(int(sys.argv[1])))
        return 0
    peaks = {tokens: int(subprocess.check_output([sys.executable, __file__, str(tokens)])) for tokens in (500, 5000)}
    for tokens, peak in peaks.items():
        print(
            f"{tokens:5} tokens: {peak / 1e9:.2f} GB; their logits alone would take {tokens * VOCABULARY * 4e-9:.2f} GB"
        )
    return int(peaks[5000] - peaks[500] > 0.1 * 4500 * VOCABULARY * 4)


if __name__ == "__main__":
    sys.exit(main())
