"""One RL step on a CPU in verlc and in TRL, in turn, on the same model, data, token counts and threads.

    pip install -r benchmarks/requirements.txt
    python benchmarks/step_speed.py [A B C A10]

verlc runs with no options. The exit status is 1 below the floor on A.
"""

import argparse
import os
import sys
import tempfile

from trainers import SAMPLES, Run, Workload, multiply_ceiling, needed_operations

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORKLOADS = {
    "A": Workload(MODEL, 4, 128, 32, rank=8),
    "B": Workload(MODEL, 4, 32, 256, rank=8, steps=1),
    "C": Workload(MODEL, 4, 128, 32, kl=0.01),
    "A10": Workload(MODEL, 40, 128, 32, rank=8, steps=1),
}
# How many times TRL's speed. Without a goal, TRL does not run.
GOALS = {"A": 5, "B": 1.5, "C": 2}
FLOOR_SPEED, FLOOR_MEMORY = 3.0, 0.4
TRL = {"per_device_train_batch_size": SAMPLES, "bf16": False, "model_init_kwargs": {"dtype": "float32"}}


def run_once(trainer, name):
    with tempfile.TemporaryDirectory() as scratch:
        result = Run(trainer, WORKLOADS[name], TRL if trainer == "TRL" else [], scratch).result()
    if "problem" in result:
        sys.exit(f"{trainer} failed on {name}:\n{result['problem']}")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--without-trl", action="store_true")
    parser.add_argument("--shares", action="store_true", help="instead, profile verlc's last step")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS=str(options.threads), CUDA_VISIBLE_DEVICES="")
    if options.shares:
        for name in options.workloads:
            print(name, ", ".join(f"{kind} {share:.0%}" for kind, share in run_once("profile", name)["shares"].items()))
        return 0
    print("         sample  reference  update    step  tokens/s  memory  of ceiling")
    missed = False
    for name in options.workloads:
        workload, results = WORKLOADS[name], {}
        tokens = workload.prompts * SAMPLES * (workload.prompt_tokens + workload.response_tokens)
        for trainer in ["verlc", "TRL"] if name in GOALS and not options.without_trl else ["verlc"]:
            it = results[trainer] = run_once(trainer, name)
            ceiling = multiply_ceiling()
            share = sum(needed_operations(workload).values()) / it["step"] / ceiling
            print(
                f"{name:3} {trainer:5}{it['sample']:6.1f}{it['reference']:11.1f}{it['update']:8.1f}{it['step']:8.1f}"
                f"{tokens / it['step']:9.0f}{it['memory'] / 1e9:6.2f} GB{share:5.0%} of {ceiling / 1e9:.0f} GFLOP/s"
            )
        if "TRL" in results:
            ours, theirs = results.values()
            speed, memory = theirs["step"] / ours["step"], ours["memory"] / theirs["memory"]
            print(f"{name:3} {speed:.2f}x TRL's speed (goal {GOALS[name]}x), in {memory:.2f}x its memory")
            missed |= name == "A" and (speed < FLOOR_SPEED or memory > FLOOR_MEMORY)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
