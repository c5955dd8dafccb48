"""# forwarded"""

from typing import Any

from verlc.tools.plan import runtime_memory


def estimate(job: Any, *rest: Any) -> Any:
    return runtime_memory.estimate(job.recipe, *rest)


def vllm_of(job: Any, gpu: Any) -> Any:
    return runtime_memory.vllm_of(job.recipe, gpu)
