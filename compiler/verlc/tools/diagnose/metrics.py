"""Runs that go wrong without a crash, told from the metrics of their last steps."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from statistics import fmean, quantiles

from verlc.tools.diagnose.lines import LogLine

GRADIENT, SCORE = "actor/grad_norm", "critic/score/mean"
CUT_OFF, LENGTH = "response_length/clip_ratio", "response_length/mean"
_PROMPT, _TOKENS = "prompt_length/mean", "perf/total_num_tokens"
_LOSSES = (GRADIENT, "actor/pg_loss", "critic/grad_norm", "train/grad_norm", "train/loss", SCORE)
_SCORES = ("critic/score/min", "critic/score/max")
_ADVANTAGES = ("critic/advantages/min", "critic/advantages/max")
_ENTROPIES = ("actor/entropy", "actor/entropy_loss")
_MISMATCH, _UPDATE_KL = "training/rollout_probs_diff_mean", "actor/ppo_kl"
_WANTED = (*_LOSSES, *_SCORES, *_ADVANTAGES, *_ENTROPIES, CUT_OFF, LENGTH, _PROMPT, _TOKENS, _MISMATCH, _UPDATE_KL)
_LABELS = [(name, f" {name}:") for name in _WANTED]
_NUMBER = re.compile(r"(?:np\.float\d+\(| )?(-?\.?(?:nan|inf)|-?\d+\.?\d*(?:e[-+]?\d+)?)")
_ENTRY = re.compile(r"( *)([\w@.-]+):(| \S+)")
_STEPS = 3
"""A condition must hold for this many steps, as one batch may be odd."""
_WINDOW = 5
_RESPONSES = 300
"""So many must score alike before that is more than bad luck."""


@dataclass
class Step:
    number: int
    line: int
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Trouble:
    id: str
    step: Step
    """Where it shows first."""
    evidence: str


def in_line(text: str) -> dict[str, float]:
    """verl prints a step on one line."""
    found = ((name, at + len(label)) for name, label in _LABELS if (at := text.find(label)) >= 0)
    return {name: _float(number[1]) for name, at in found if (number := _NUMBER.match(text, at))}


def in_block(data: bytes, start: int, process: str) -> dict[str, float]:
    """EasyR1 prints it as YAML, below the step's number."""
    found: dict[str, float] = {}
    path: list[str] = []
    for raw in islice(data[start : start + (1 << 15)].splitlines(), 1, None):
        if (line := LogLine.parse(raw)).process != process:
            continue
        if not (entry := _ENTRY.fullmatch(line.text)):
            break
        path[len(entry[1]) // 2 :] = [entry[2]]
        if (name := "/".join(path)) in _WANTED and (number := _NUMBER.fullmatch(entry[3])):
            found[name] = _float(number[1])
    return found


def _float(text: str) -> float:
    return float(re.sub(r"\.(?=[ni])", "", text))


def troubles(steps: Sequence[Step]) -> list[Trouble]:
    """Each may explain those after it."""
    checks = (_not_finite, _noise, _mismatch, _collapse, _lengths, _no_signal, _large_updates)
    return [trouble for check in checks for trouble in islice(check(steps), 1)]


def _series(steps: Sequence[Step], name: str) -> list[tuple[Step, float]]:
    return [(step, step.metrics[name]) for step in steps if name in step.metrics]


def _since(steps: Sequence[Step], name: str, low: float, high: float, least: int = _STEPS) -> Step | None:
    """The step from which a metric has stayed within bounds, if that is long enough."""
    series = _series(steps, name)
    count = next((age for age, (_, value) in enumerate(reversed(series)) if not low <= value <= high), len(series))
    return series[-count][0] if count >= least else None


def _last(steps: Sequence[Step], name: str, default: float = math.nan) -> float:
    return next((step.metrics[name] for step in reversed(steps) if name in step.metrics), default)


def _stays(id: str, steps: Sequence[Step], name: str, since: Step) -> Trouble:
    return Trouble(id, since, f"{name} is {_last(steps, name):.4g}, and has been like that since step {since.number}")


def _not_finite(steps: Sequence[Step]) -> Iterator[Trouble]:
    for name in _LOSSES:
        whole = _series(steps, name)
        start = max(0, len(whole) - 2 * _WINDOW)
        while start and not math.isfinite(whole[start][1]):
            start -= 1
        series = whole[start:]
        bad = [step for step, value in series if not math.isfinite(value)]
        # Loss scaling in float16 overflows now and then, by design.
        if len(bad) > len(series) / 3 + 1 or (bad and not math.isfinite(series[-1][1]) and _is_lasting(series)):
            evidence = f"{name} is {bad[0].metrics[name]} in {len(bad)} of the last {len(series)} steps"
            yield Trouble("gradient-not-finite", bad[0], evidence)


def _is_lasting(series: list[tuple[Step, float]]) -> bool:
    return math.isnan(series[-1][1]) or not any(math.isfinite(value) for _, value in series[-2:])


def _noise(steps: Sequence[Step]) -> Iterator[Trouble]:
    # A loss that sums over tokens sums the entropy too, so the responses must also run on and score nothing.
    if _last(steps, CUT_OFF, 1) >= 0.5 and _last(steps, SCORE) <= 0.01:
        for name in _ENTROPIES:
            if since := _since(steps, name, 5, 13, least=1):
                yield _stays("responses-random", steps, name, since)


def _mismatch(steps: Sequence[Step]) -> Iterator[Trouble]:
    # Upstream expects under 0.01. Experts, quantization and stale rollouts can reach a few times that.
    if since := _since(steps, _MISMATCH, 0.05, 1, least=2):
        yield _stays("rollout-mismatch", steps, _MISMATCH, since)


def _collapse(steps: Sequence[Step]) -> Iterator[Trouble]:
    series = [pair for pair in _series(steps, SCORE) if math.isfinite(pair[1])]
    scores = [score for _, score in series]
    if len(scores) < _WINDOW + _STEPS:
        return
    means = [fmean(scores[start : start + _WINDOW]) for start in range(len(scores) - _WINDOW - _STEPS + 1)]
    best, now = max(means), max(scores[-_STEPS:])
    end = means.index(best) + _WINDOW
    floor = min(0, now, *(value for _, value in _series(steps, _SCORES[0])))
    # Small batches swing widely, so the fall must also be large beside the changes from step to step before it.
    noise = fmean(abs(after - before) for before, after in pairwise(scores[max(0, end - 4 * _WINDOW) : end]))
    if best - now > max(0.75 * (best - floor), 4 * noise, 0.05):
        since = _since(steps, SCORE, -math.inf, (best + now) / 2, least=1) or series[-1][0]
        peak = series[end - 1][0].number
        yield Trouble("reward-collapse", since, f"{SCORE} fell from {best:.4g} at step {peak} to {scores[-1]:.4g}")


def _lengths(steps: Sequence[Step]) -> Iterator[Trouble]:
    # Answers of a few tokens, such as a class's name, can all have the greatest length.
    if (since := _since(steps, CUT_OFF, 0.9, 1)) and _last(steps, LENGTH, math.inf) >= 32:
        yield _stays("responses-cut-off", steps, CUT_OFF, since)
    if (since := _since(steps, LENGTH, 0, 2)) and max(value for _, value in _series(steps, LENGTH)) >= 32:
        yield _stays("responses-vanished", steps, LENGTH, since)


def _no_signal(steps: Sequence[Step]) -> Iterator[Trouble]:
    score = _last(steps, SCORE)
    # With a sparse reward and small batches, a few steps in a row may find no right answer.
    responses = _last(steps, _TOKENS) / max(1, _last(steps, LENGTH, 0) + _last(steps, _PROMPT, 0))
    enough = math.ceil(_RESPONSES / responses) if responses >= 1 else _STEPS
    least = max(_STEPS, enough, min(len(_series(steps, SCORE)), 4 * _WINDOW))
    if math.isnan(_last(steps, _SCORES[1])):
        flat = [_since(steps, SCORE, 0, 0, least)]
    else:
        flat = [_since(steps, name, score, score, least) for name in _SCORES]
    if since := _latest(flat):
        yield _stays("reward-constant", steps, SCORE, since)
    if since := _latest([_since(steps, name, 0, 0, least) for name in _ADVANTAGES]):
        yield _stays("advantages-zero", steps, _ADVANTAGES[1], since)
    if since := _since(steps, GRADIENT, 0, 0, least):
        yield _stays("advantages-zero", steps, GRADIENT, since)


def _latest(steps: list[Step | None]) -> Step | None:
    return max(filter(None, steps), key=lambda step: step.line) if all(steps) else None


def _large_updates(steps: Sequence[Step]) -> Iterator[Trouble]:
    if since := _since(steps, _UPDATE_KL, 0.2, math.inf):
        yield _stays("updates-too-large", steps, _UPDATE_KL, since)
    earlier = [value for _, value in _series(steps, GRADIENT)[:-_STEPS] if 0 < value < math.inf]
    if len(earlier) >= _WINDOW and (since := _since(steps, GRADIENT, max(10, 100 * quantiles(earlier)[0]), math.inf)):
        yield _stays("updates-too-large", steps, GRADIENT, since)
