"""Typed calls to a group of workers, in this process or in others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from verlc_runtime.failures import WorkerLostError

# When a worker dies, the collectives of the others fail a little before Ray reports the death.
DEATH_NOTICE_SECONDS = 3

W = TypeVar("W")
V = TypeVar("V")
R = TypeVar("R")
P = ParamSpec("P")


def bind(method: Callable[Concatenate[W, P], R], /, *args: P.args, **kwargs: P.kwargs) -> Callable[[W], R]:
    """A call that lacks only its worker. Unlike a lambda, it pickles its arguments and nothing else."""
    return partial(_apply, method, args, kwargs)


def _apply(method: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any], worker: object) -> R:
    return method(worker, *args, **kwargs)


class WorkerGroup(ABC, Generic[W]):
    """Workers of the class `W`. A call names a method of that class: `group.run_all(Worker.save_state, folder)`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def dispatch(self, calls: Sequence[Callable[[W], R]]) -> list[R]:
        """Run call i on worker i, all at the same time. There may be fewer calls than workers."""

    @abstractmethod
    def run_on(self, index: int, call: Callable[[W], R]) -> R:
        """Other threads may call other workers meanwhile."""

    def run_all(self, method: Callable[Concatenate[W, P], R], /, *args: P.args, **kwargs: P.kwargs) -> list[R]:
        return self.dispatch([bind(method, *args, **kwargs)] * len(self))

    def run_first(self, method: Callable[Concatenate[W, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.dispatch([bind(method, *args, **kwargs)])[0]

    def view(self, part: Callable[[W], V]) -> "WorkerGroup[V]":
        """The group of the objects that `part` finds in these workers."""
        return _GroupView(self, part)


class LocalGroup(WorkerGroup[W]):
    """One worker, in this process."""

    def __init__(self, worker: W) -> None:
        self._worker = worker

    def __len__(self) -> int:
        return 1

    def dispatch(self, calls: Sequence[Callable[[W], R]]) -> list[R]:
        (call,) = calls
        return [call(self._worker)]

    def run_on(self, index: int, call: Callable[[W], R]) -> R:
        return call(self._worker)


class _GroupView(WorkerGroup[V], Generic[W, V]):
    def __init__(self, group: WorkerGroup[W], part: Callable[[W], V]) -> None:
        self._group, self._part = group, part

    def __len__(self) -> int:
        return len(self._group)

    def dispatch(self, calls: Sequence[Callable[[V], R]]) -> list[R]:
        return self._group.dispatch([partial(_apply_to_part, self._part, call) for call in calls])

    def run_on(self, index: int, call: Callable[[V], R]) -> R:
        return self._group.run_on(index, partial(_apply_to_part, self._part, call))


def _apply_to_part(part: Callable[[W], V], call: Callable[[V], R], worker: W) -> R:
    return call(part(worker))


def run_concurrently(*calls: Callable[[], object]) -> None:
    """For calls to two groups that wait for each other. The first failure ends the wait, since the rest may hang."""
    threads = ThreadPoolExecutor(len(calls))
    futures = [threads.submit(call) for call in calls]
    threads.shutdown(wait=False)
    wait(futures, return_when=FIRST_EXCEPTION)
    errors = [error for future in wait(futures, DEATH_NOTICE_SECONDS).done if (error := future.exception())]
    if errors:
        raise max(errors, key=lambda error: isinstance(error, WorkerLostError))
