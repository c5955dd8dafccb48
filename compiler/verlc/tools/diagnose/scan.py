"""One pass over a log, which keeps a bounded record of what matters in it.

Searching bytes for a few short strings runs at memory speed, so only the lines that hold one are ever decoded.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice

from verlc.tools.diagnose import metrics
from verlc.tools.diagnose.lines import LONGEST, LogLine, bounds
from verlc.tools.diagnose.signatures import ERROR_MARKS, UNRECOGNISED, Signature, candidates, chosen_by_code, signatures
from verlc.tools.diagnose.stream import CONTEXT, Window
from verlc.tools.diagnose.tracebacks import HEADER, Traceback, exception_below, message_below, traceback_above

_PROGRESS = ("step:", "Step ", "Resuming from ", "dataset len: ")
_MARKERS = (*ERROR_MARKS, *_PROGRESS, " -m ", "{'actor_rollout_ref'", '"data": {', "LLM engine (v")
_EXPORT, _FINISH = "+ export ", "Final validation metrics"
_STEP = re.compile(r"step:(\d{1,9}) - |Step (\d{1,9})$")
_LAUNCH = re.compile(r"\++ .* -m (?:verl\.trainer\.main(?:_ppo\w*)?|[\w.]*(?:recipe|experimental)[\w.]*main\w*) ")
_VLLM = re.compile(r"Initializing an? (?:V\d )?LLM engine \(v(\d[\w.+]{0,30})\)")
_RESUMED = re.compile(r"Resuming from \S*global_step_\d+")
_ROWS = re.compile(r"(filter )?dataset len: (\d{1,12})$")
_REPEATED = re.compile(r"\[repeated (\d{1,9})x across cluster\]")
_OVERRIDES = "Error executing job with overrides: "
# Reading a traceback is the slow part, and a flood of errors repeats the same few.
_TRACEBACKS_PER_WINDOW = 200
_MESSAGE_LINES = 3
_UNKNOWN_KEPT = 20
_STEPS_KEPT = 5000


@dataclass
class Occurrence:
    """The first line of one kind, and how many there were."""

    signature: Signature
    line: int
    text: str
    column: int
    traceback: Traceback
    count: int = 0
    last_line: int = 0
    direct_cause: "Occurrence | None" = None
    """The exception that this one was raised from."""

    @property
    def place(self) -> str:
        return next(map(str, self.traceback.inward), self.text.partition(":")[0][:100])


@dataclass(frozen=True)
class LastStep:
    step: int
    line: int


@dataclass
class LogScan:
    occurrences: dict[Signature, Occurrence] = field(default_factory=dict)
    """The errors that the job did not recover from."""
    outlived: dict[Signature, Occurrence] = field(default_factory=dict)
    unknown: dict[str, Occurrence] = field(default_factory=dict)
    """The exceptions that no signature fits and that the job did not recover from: the first few, and the last."""
    survived: set[str] = field(default_factory=set)
    """The places of such exceptions that it did recover from."""
    steps: deque[metrics.Step] = field(default_factory=lambda: deque(maxlen=_STEPS_KEPT))
    resumed: Occurrence | None = None
    vllm_version: str | None = None
    system: str | None = None
    """verl or EasyR1, by the way that steps are printed."""
    last_exception: Occurrence | None = None
    last_step: LastStep | None = None
    finished: bool = False
    lines: int = 0
    exports: deque[str] = field(default_factory=lambda: deque(maxlen=200))
    """The variables that `set -x` echoed, whose secrets an error may repeat."""
    command: str = ""
    """The launch as `set -x` echoed it."""
    overrides: str = ""
    """The list that Hydra prints when a job fails."""
    printed_config: bytes = b""
    """The log from where the trainer starts to print its config."""
    rows: list[int] = field(default_factory=list)
    """The training set's size, and then its size after filtering."""

    @property
    def tracebacks(self) -> list[Traceback]:
        return [each.traceback for each in (*self.occurrences.values(), *self.unknown.values())]


def scan(windows: Iterable[Window]) -> LogScan:
    scanner = _LogScanner()
    for window in windows:
        scanner.read(window)
    return scanner.found


class _LogScanner:
    def __init__(self) -> None:
        self.found = LogScan()
        self._newlines = 0
        self._overhang = 0
        """How far into the next window the last line that was read reaches."""
        self._tracebacks_left = 0
        self._matched: dict[tuple[Signature, ...], Signature] = {}
        self._datasets = 0
        self._raised: set[int] = set()
        """Where tracebacks of this window name their exceptions."""

    def read(self, window: Window) -> None:
        data, counted, done = window.data, window.start, window.start + self._overhang
        self._tracebacks_left = _TRACEBACKS_PER_WINDOW
        self._raised = _exceptions(window)
        for at in sorted([*_places(window, _needles()), *self._raised]):
            if at >= done:
                start, end = bounds(data, at)
                self._newlines += data.count(b"\n", counted, at)
                # Where a huge line is cut, the next piece overlaps, so that no fragment is lost in the cut.
                counted, done = at, end if end - at < LONGEST else end - 200
                line = LogLine.parse(data[start:end])
                if line.is_exception:
                    line = line._replace(text=line.text + message_below(data, end, line))
                self._take(data, start, line, self._newlines + 1)
        self._newlines += data.count(b"\n", counted, window.end)
        self._overhang = max(0, done - window.end)
        self.found.lines = self._newlines + (data[-1:] not in b"\n")

    def _take(self, data: bytes, start: int, line: LogLine, number: int) -> None:
        found, text = self.found, line.text
        if step := _STEP.match(text):
            self._step(int(step[1] or step[2]), number)
            found.system = "verl" if step[1] else "easyr1"
            logged = metrics.in_line(text) if step[1] else metrics.in_block(data, start, line.process)
            found.steps.append(metrics.Step(int(step[1] or step[2]), number, logged))
        elif _LAUNCH.match(text):
            self._mark_outlived(number)
            self.found = LogScan(outlived=found.outlived, exports=found.exports, command=text)
            self._datasets = 0
        elif text.lstrip("+").startswith(_EXPORT[1:]):
            found.exports.append(text[:2000])
        elif text.lstrip("(\"'").startswith(_FINISH):
            found.finished = True
        elif text.startswith(_OVERRIDES):
            found.overrides = text.removeprefix(_OVERRIDES)
        elif text.startswith("{'actor_rollout_ref':") or text == '  "data": {':
            found.printed_config = data[start : start + CONTEXT]
        elif _RESUMED.search(text):
            signature = chosen_by_code("fallbacks")["resumed-without-steps"]
            found.resumed = Occurrence(signature, number, text, 0, Traceback(), 1)
        elif version := _VLLM.match(text):
            found.vllm_version = version[1]
        elif rows := _ROWS.match(text):
            self._datasets += not rows[1]
            if self._datasets == 1:
                found.rows = [*found.rows[:1], int(rows[2])]
        elif not line.is_quoted:
            self._failure(line, number, partial(traceback_above, data, start, line.process), start in self._raised)

    def _step(self, step: int, number: int) -> None:
        # Ray forwards output late, so one more step after an error does not show that the job went on. Two do.
        if self.found.last_step and step != self.found.last_step.step:
            self._mark_outlived(self.found.last_step.line)
        self.found.last_step = LastStep(step, number)

    def _mark_outlived(self, number: int) -> None:
        found = self.found
        for signature in [each for each, occurrence in found.occurrences.items() if occurrence.last_line < number]:
            occurrence = found.occurrences.pop(signature)
            if (first := found.outlived.setdefault(signature, occurrence)) is not occurrence:
                first.count += occurrence.count
        if len(found.survived) < _STEPS_KEPT:
            found.survived.update(each.place for each in found.unknown.values() if each.line < number)
        found.unknown = {text: each for text, each in found.unknown.items() if each.last_line >= number}
        if found.last_exception and found.last_exception.line < number:
            found.last_exception = None

    def _failure(self, line: LogLine, number: int, read_traceback: Callable[[], Traceback], is_raised: bool) -> None:
        is_warning = line.is_warning and not is_raised
        is_exception = (is_raised or line.is_exception) and not is_warning
        fitting = {each: column for each, column in candidates(line.text, is_raised) if each.warning or not is_warning}
        if not fitting and not is_exception:
            return
        kinds, traceback = tuple(fitting), Traceback()
        if self._tracebacks_left > 0 or kinds not in self._matched:
            self._tracebacks_left -= 1
            traceback = read_traceback()
            if not traceback.frames:
                traceback = self._just_above(number, is_exception)
            trace = f"{traceback.text()}\n{line.text}"
            self._matched[kinds] = next((each for each in kinds if re.search(each.frames, trace)), UNRECOGNISED)
        signature = self._matched[kinds]
        if not traceback.is_ignored and (is_exception or signature is not UNRECOGNISED):
            self._keep(Occurrence(signature, number, line.text, fitting.get(signature, 0), traceback), is_exception)

    def _keep(self, occurrence: Occurrence, is_exception: bool) -> None:
        found = self.found
        if is_exception:
            if occurrence.traceback.has_direct_cause and (above := found.last_exception):
                occurrence.direct_cause = above.direct_cause or above
            found.last_exception = occurrence
        if occurrence.signature is not UNRECOGNISED:
            first = found.occurrences.setdefault(occurrence.signature, occurrence)
        else:
            text = _REPEATED.sub("", occurrence.text)[:200].strip()
            if text not in found.unknown and len(found.unknown) >= _UNKNOWN_KEPT:
                found.unknown.popitem()
            first = found.unknown.setdefault(text, occurrence)
        # Ray thins out a worker's traceback, and the driver then prints it whole.
        if occurrence.traceback.ends_the_job and not first.traceback.ends_the_job and is_exception:
            first.traceback = occurrence.traceback
        repeated = _REPEATED.search(occurrence.text)
        first.count += int(repeated[1]) if repeated else 1
        first.last_line = occurrence.line

    def _just_above(self, number: int, is_exception: bool) -> Traceback:
        """NCCL names the cause in the last line of its exception's message, and Hydra in the second."""
        above = self.found.last_exception
        if above is None or number - above.line > _MESSAGE_LINES or (is_exception and not above.text.endswith(":")):
            return Traceback()
        return above.traceback


def _exceptions(window: Window) -> set[int]:
    """Where the first tracebacks end. Any other is found only if its exception's name has `Error` or `Exception`."""
    headers = _places(window._replace(start=max(0, window.start - LONGEST)), [HEADER.encode()])
    ends = (exception_below(window.data, bounds(window.data, at)[0]) for at in islice(headers, _UNKNOWN_KEPT))
    return {at for at in ends if at and at < window.end}


def _places(window: Window, needles: list[bytes]) -> Iterator[int]:
    data, start, end = window
    for needle in needles:
        at, limit = start, end + len(needle) - 1
        while (at := data.find(needle, at, limit)) >= 0:
            yield at
            # The rest of the line is read with this match.
            line_end = data.find(b"\n", at, at + 200)
            at = line_end if line_end >= 0 and data.find(b"\r", at, line_end) < 0 else at + len(needle)


@cache
def _needles() -> list[bytes]:
    bare = (fragment for signature in signatures() for fragment in signature.bare)
    return [text.encode() for text in dict.fromkeys([*_MARKERS, _EXPORT, _FINISH, *bare])]
