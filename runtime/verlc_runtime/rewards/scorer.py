"""Calling a reward function in verl's or EasyR1's way, and checking what it returns."""

import asyncio
import inspect
import math
import reprlib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from verlc.errors import InputError, VerlcError
from verlc.recipe.model import Reward
from verlc_runtime.data.examples import Example
from verlc_runtime.identity import file_digest
from verlc_runtime.interrupts import raise_if_interrupted
from verlc_runtime.rewards.deadline import Deadline, Overdue
from verlc_runtime.rewards.loading import load_function, user_code

VERL_KEYWORDS = ("data_source", "solution_str", "ground_truth", "extra_info")
# What verl adds to `extra_info` after one question and one answer.
SINGLE_TURN_INFO = {"num_turns": 2, "rollout_reward_scores": {}}
BUILT_IN = {
    "by-data-source": "pkg://verlc_runtime.rewards.by_data_source:compute_score",
    "gsm8k": "pkg://verlc_runtime.rewards.gsm8k:compute_score",
    "math": "pkg://verlc_runtime.rewards.maths:compute_score",
    "addition": "pkg://verlc_runtime.rewards.addition:compute_score",
    "target-length": "pkg://verlc_runtime.rewards.target_length:compute_score",
}


@dataclass(frozen=True)
class Response:
    example: Example
    text: str
    length: int
    """In tokens."""

    def __str__(self) -> str:
        return f"the response {reprlib.repr(self.text)} to {self.example.origin}"


@dataclass(frozen=True)
class Score:
    value: float
    details: dict[str, float | str]
    """The other finite numbers and strings that the function returned."""
    penalty: float = 0.0
    """For its length: zero or negative."""

    @property
    def total(self) -> float:
        return self.value + self.penalty

    def figure(self, name: str, setting: str) -> float:
        """A number by the name that upstream's filters use. A bare score also counts as `acc`."""
        bare = {} if self.details else {"acc": self.value}
        figures = {"score": self.value, "overall": self.value, "reward": self.total, **bare, **self.numbers}
        if name not in figures:
            raise VerlcError(
                f"`{setting}` names `{name}`, but the reward gives only {', '.join(f'`{key}`' for key in figures)}",
                "return it from the reward function for every response",
            )
        return figures[name]

    @property
    def numbers(self) -> dict[str, float]:
        return {name: value for name, value in self.details.items() if not isinstance(value, str)}


class Scorer:
    def __init__(self, reward: Reward) -> None:
        if reward.function in BUILT_IN:
            reward = reward.model_copy(update={"signature": "verl"})
        self._reward = reward
        self._function = load_function(BUILT_IN.get(reward.function, reward.function))
        self._deadline = Deadline(reward.timeout_seconds)
        self._batched = reward.signature == "easyr1" and self._reward_type() == "batch"
        self._check_signature()
        file = self._function.file
        self.identity = {"function": reward.function, "sha256": file_digest(file) if file and file.is_file() else None}
        # One loop for the whole run, as async clients stay bound to the loop that they first ran on.
        self._loop = asyncio.new_event_loop()

    def close(self) -> None:
        if pending := asyncio.all_tasks(self._loop):
            for task in pending:
                task.cancel()
            self._loop.run_until_complete(asyncio.gather(*pending, return_exceptions=True))
        self._loop.close()

    def try_out(self, example: Example, samples: int) -> None:
        """Score one made-up group, so that a broken function fails before a model loads."""
        self.score([Response(example, f"The answer is {number}.", length=6) for number in range(samples)])

    def score(self, responses: Sequence[Response]) -> list[Score]:
        try:
            with user_code(self._function.file), self._deadline.watching():
                results = self._call_on_batch(responses) if self._batched else self._call_on_each(responses)
        except Overdue as overdue:
            raise VerlcError(
                f"{self._function} took over {self._reward.timeout_seconds:g} seconds on {overdue.subject}",
                "bound its work, or raise `reward.timeout_seconds`",
            ) from None
        return [self._read(result, response) for result, response in zip(results, responses, strict=True)]

    def _reward_type(self) -> str:
        kind = getattr(self._function.module, "REWARD_TYPE", "batch")
        if kind not in ("batch", "sequential"):
            raise InputError(f"{self._function} has the `REWARD_TYPE` {kind!r}", "use 'batch' or 'sequential'")
        return kind

    def _check_signature(self) -> None:
        if self._reward.signature == "verl":
            positional, keywords = [], dict.fromkeys(VERL_KEYWORDS)
            remedy = f"it must take {', '.join(VERL_KEYWORDS)}; for EasyR1's style set `reward.signature: easyr1`"
        else:
            positional, keywords = [None], {}
            remedy = "it must take one positional argument; for verl's style set `reward.signature: verl`"
        try:
            inspect.signature(self._function.call).bind(*positional, **{**keywords, **self._reward.kwargs})
        except (TypeError, ValueError) as error:
            extras = " and `reward.kwargs`" if self._reward.kwargs else ""
            message = f"{self._function} does not fit the `{self._reward.signature}` signature{extras}: {error}"
            raise InputError(message, remedy) from None

    def _call_on_batch(self, responses: Sequence[Response]) -> Sequence[Any]:
        subject = f"a batch of {len(responses)} that starts with {responses[0]}"
        (results,) = self._settle([self._call(subject, list(map(_easyr1_input, responses)))], [subject])
        if not isinstance(results, list | tuple) or len(results) != len(responses):
            raise VerlcError(
                f"{self._function} returned {reprlib.repr(results)} for {subject}",
                "return a list with one dict per response, or set REWARD_TYPE = 'sequential' in the file",
            )
        return results

    def _call_on_each(self, responses: Sequence[Response]) -> list[Any]:
        if self._reward.signature == "verl":
            results = [self._call(response, **_verl_keywords(response)) for response in responses]
        else:
            results = [self._call(response, _easyr1_input(response)) for response in responses]
        return self._settle(results, responses)

    def _call(self, subject: object, /, *positional: Any, **keywords: Any) -> Any:
        self._deadline.begin(subject)
        try:
            return self._function.call(*positional, **{**keywords, **self._reward.kwargs})
        except (Exception, SystemExit) as error:
            raise self._function.blame(error, str(subject)) from error
        finally:
            raise_if_interrupted()
            self._deadline.end()

    def _settle(self, results: list[Any], subjects: Sequence[object]) -> list[Any]:
        """Wait for the results of an async function, all at once."""

        unsettled = dict(enumerate(subjects))

        async def settle(index: int, result: Any) -> Any:
            try:
                settled = await result if inspect.isawaitable(result) else result
            except (Exception, SystemExit) as error:
                raise self._function.blame(error, str(subjects[index])) from error
            # Calls may queue behind a rate limit, so the time runs from the last one that ended.
            del unsettled[index]
            self._deadline.begin(next(iter(unsettled.values()), subjects[index]))
            return settled

        async def settle_all() -> list[Any]:
            self._deadline.begin(subjects[0])
            return await asyncio.gather(*map(settle, range(len(results)), results))

        return self._loop.run_until_complete(settle_all()) if any(map(inspect.isawaitable, results)) else results

    def _read(self, result: Any, response: Response) -> Score:
        is_verl = self._reward.signature == "verl"
        key = "score" if is_verl else "overall"
        fields = result if isinstance(result, Mapping) else {key: result} if is_verl else {}
        value = _finite_number(fields.get(key))
        if value is None:
            raise VerlcError(
                f"{self._function} returned {reprlib.repr(result)} for {response}",
                f"return {'a finite number, or ' if is_verl else ''}a dict with a finite number under `{key}`",
            )
        details = {str(name): item if isinstance(item, str) else _finite_number(item) for name, item in fields.items()}
        return Score(value, {name: item for name, item in details.items() if name != key and item is not None})


def _verl_keywords(response: Response) -> dict[str, Any]:
    example = response.example
    values = (example.data_source, response.text, example.ground_truth, {**example.extra_info, **SINGLE_TURN_INFO})
    return dict(zip(VERL_KEYWORDS, deepcopy(values), strict=True))


def _easyr1_input(response: Response) -> dict[str, Any]:
    ground_truth = deepcopy(response.example.ground_truth)
    return {"response": response.text, "response_length": response.length, "ground_truth": ground_truth}


def _finite_number(value: Any) -> float | None:
    """Python's, NumPy's and torch's scalars count. Text does not, even if it spells a number."""
    if isinstance(value, str | bytes):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None
    return number if math.isfinite(number) else None
