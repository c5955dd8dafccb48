"""Turning what libraries and users' code raise into messages."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from verlc.core.errors import VerlcError
from verlc.core.redaction import redact

# The CPU allocator raises a plain RuntimeError, so the text is all there is to go by.
OUT_OF_MEMORY_TEXTS = ("out of memory", "can't allocate memory", "cannot allocate memory", "not enough memory")
LONGEST_CAUSE = 400


def cause(error: BaseException) -> str:
    """The exception on one line."""
    # Masked before it is cut, which could leave half a secret.
    text = " ".join(redact(str(error)).split())
    if len(text) > LONGEST_CAUSE:
        text = text[:LONGEST_CAUSE] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError | OSError):
        return any(text in str(error).lower() for text in OUT_OF_MEMORY_TEXTS)
    return isinstance(error, MemoryError)


@contextmanager
def explained(what_failed: str, remedy: str) -> Iterator[None]:
    """For library calls on users' input, which fail with exceptions of every type."""
    try:
        yield
    except Exception as error:
        if isinstance(error, VerlcError) or is_out_of_memory(error):
            raise
        raise VerlcError(f"{what_failed}: {cause(error)}", remedy) from error


@contextmanager
def memory_advice(activity: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise VerlcError(f"out of memory while {activity}", remedy) from error
        raise


def loading_advice(model: str) -> AbstractContextManager[None]:
    remedy = "use `model.lora`, `bfloat16`, more workers or a smaller model, or change `placement.vllm.memory_share`"
    return memory_advice(f"loading {model}", remedy)


class WorkerLostError(VerlcError):
    """A learner's or an engine's process died, so the run can go on from a checkpoint."""


class EngineError(VerlcError):
    """vLLM cannot take this job, which the built-in decoder may."""
