"""Counts what two iterations would ask of a GPU, on a machine that has none.

    python benchmarks/step_counts.py [WORD ...]

The runtime's own worker takes the GPU's paths on fake tensors, with the sizes that verlc chooses. Words pick the jobs
whose names hold them all. The exit status is 1 if a job misses a target. docs/internals/benchmarks.md has the method.
"""

import sys
import tempfile
import warnings
from dataclasses import dataclass, field, replace

from counting.device import FakeGpu
from counting.jobs import Job, useful_operations
from counting.kernels import PRODUCTS, Counts
from counting.worker import sequences_of, sync, update, worker_on
from verlc.tools.plan.gpus import GIB, USUAL_NODE, gpu_named
from verlc.tools.plan.memory import HALF
from verlc.tools.plan.runtime_memory import estimate, vllm_of
from verlc.tools.plan.tuning import describe, tune
from verlc_runtime.models.packing import pack

LEAST_UTILISATION, MOST_SYNC = 0.5, 1.05
H100, SMALL = "h100-80g", "l4-24g"
VLLM = {"engine": "vllm"}
SHORT, LONG = (256, 256, 8), (256, 32000, 2)
JOBS = {
    "0.6B full, H100": (Job("qwen3-0.6b", 0, SHORT, 32, VLLM), H100),
    "0.6B LoRA, H100": (Job("qwen3-0.6b", 32, SHORT, 32, VLLM), H100),
    "4B LoRA, H100": (Job("qwen3-4b", 32, SHORT, 64, VLLM), H100),
    "4B LoRA, 24 GB": (Job("qwen3-4b", 32, SHORT, 64, VLLM), SMALL),
    "4B full long, 8 H100": (Job("qwen3-4b", 0, LONG, 4, {**VLLM, "workers": 8, "sequence_parallel": 4}), H100),
    "4B full long, 8 x 24 GB": (Job("qwen3-4b", 0, LONG, 4, {**VLLM, "workers": 8}), SMALL),
    "30B-A3B full, 16 H100": (
        Job("qwen3-30b-a3b", 0, SHORT, 256, {**VLLM, "workers": 16, "vllm": {"tensor_parallel": 4}}),
        H100,
    ),
}
COLUMNS = "launches", "GB moved", "TFLOP", "roofline ms", "waits", "GB host", "GB ranks", "peak GiB"


@dataclass
class Result:
    chosen: str
    phases: dict[str, Counts] = field(default_factory=dict)
    utilisation: float = 0
    with_traffic: float = 0
    """If no traffic between ranks overlapped the kernels."""
    predicted: float = 0
    """The memory model's peak for the update, over the counted one."""
    synced: float = 0
    """Bytes for each byte of the trained weights in bfloat16: those that vLLM gets, or a rank if that is more."""


def count(job, card):
    with tempfile.TemporaryDirectory() as folder:
        given = job.recipe(folder)
        placement = tune(given, job.shapes, card, min(USUAL_NODE, given.placement.workers))
        recipe, gpu = given.model_copy(update={"placement": placement}), FakeGpu()
        result, engine = Result(describe(given.placement, placement)), vllm_of(recipe, card)
        with worker_on(gpu, recipe) as worker:
            weights = HALF * worker.info().trained_parameters
            # Every sync is the same work, on top of whatever the worker then holds.
            before, synced = gpu.now, gpu.count(sync, worker, gpu, placement.backend == "local")
            for number in (1, 2):
                phases = {"making room": gpu.count(worker.offload)}
                # vLLM is not run. Its weights are awake in a sync, and all of its share while it samples.
                held = gpu.now + engine.weights(job.shapes.actor).total
                phases["weight sync"] = replace(synced, peak=held + synced.peak - before)
                phases["sampling"] = Counts(peak=gpu.now + int(engine.share * card.bytes))
                phases["update"] = gpu.count(update, worker, recipe, "actor", sequences_of(recipe, job.prompts))
                result.phases |= {f"{number} {name}": counts for name, counts in phases.items()}
    result.synced = max(synced.vllm_bytes, synced.rank_bytes) / weights
    last, least = phases["update"], useful_operations(recipe, job.shapes.actor) / PRODUCTS
    result.predicted = _predicted(recipe, job, card) / last.peak
    result.utilisation, result.with_traffic = least / last.seconds, least / (last.seconds + last.rank_seconds)
    return result


def _predicted(recipe, job, card):
    """The model allows for a full micro-batch, which sequences of one length may not make."""
    placement, ways = recipe.placement, recipe.placement.sequence_parallel or 1
    packed = pack(sequences_of(recipe, job.prompts), ways * placement.tokens)
    widest = max(sum(group.width for group in groups) for groups in packed)
    placement = placement.model_copy(update={"micro_batch_tokens": -(-widest // ways)})
    filled = recipe.model_copy(update={"placement": placement})
    return estimate(filled, job.shapes, card).phases["actor update"].total


def misses(result, card):
    if card.name == H100 and result.utilisation < LEAST_UTILISATION:
        yield f"the update is below {LEAST_UTILISATION:.0%} of the ceiling"
    if result.synced > MOST_SYNC:
        yield f"a sync moves more than {MOST_SYNC} times the weights"
    yield from (f"`{name}` does not fit" for name, counts in result.phases.items() if counts.peak > card.usable)


def show(result, card):
    print(f"  {result.chosen}\n{'':16}" + "".join(f"{name:>12}" for name in COLUMNS))
    for name, each in result.phases.items():
        cells = [f"{each.launches:,}", f"{each.bytes / 1e9:,.1f}", f"{each.operations / 1e12:,.1f}"]
        cells += [
            f"{each.seconds * 1e3:,.0f}",
            each.waits,
            f"{each.host_bytes / 1e9:.2f}",
            f"{each.rank_bytes / 1e9:.1f}",
        ]
        cells = ["-"] * len(cells) if name.endswith("sampling") else cells
        note = "  with vLLM's, from the memory model" if name.endswith(("sync", "sampling")) else ""
        print(f"  {name:14}" + "".join(f"{cell:>12}" for cell in (*cells, f"{each.peak / GIB:.1f}")) + note)
    print(
        f"  an update could reach {result.utilisation:.0%} of an H100's ceiling"
        f" ({result.with_traffic:.0%} if traffic between ranks overlaps nothing)\n"
        f"  a sync moves {result.synced:.3f} times the trained weights; {card.usable / GIB:.1f} GiB are usable;"
        f" the memory model is off by {result.predicted - 1:+.1%} for the update"
    )


def main():
    names = [name for name in JOBS if all(word in name for word in sys.argv[1:])]
    if not names:
        print(f"{__doc__}\nThe jobs: {'; '.join(JOBS)}", file=sys.stderr)
        return 2
    # Only a CPU takes the branch of transformers that these are about.
    warnings.filterwarnings("ignore", "Dynamo detected a call to a `functools.lru_cache`")
    missed = []
    for name in names:
        job, card = JOBS[name][0], gpu_named(JOBS[name][1])
        print(name, flush=True)
        show(result := count(job, card), card)
        missed += [f"missed by {name}: {miss}" for miss in misses(result, card)]
    print("\n".join(missed) or "every target is met by these counts")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
