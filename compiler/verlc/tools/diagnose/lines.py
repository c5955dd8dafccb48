"""One line of a log: who wrote it, what it says, and the traceback above it."""

import re
from typing import NamedTuple

LONGEST = 1 << 15
"""How far a line is followed to either side of a match."""

_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\ufeff")
# Ray, torchrun, `srun --label` and vLLM each put their own before a line, and may stack them.
_PREFIX = re.compile(
    r"(?P<process>\([^()\n]{0,80}\bpid=\d+[^()\n]{0,80}\)|\((?:raylet|autoscaler|gcs_server)[^()\n]{0,80}\)"
    r"|\[(?:rank|default)\d+\]:| {0,3}\d{1,4}:(?= )) ?"
    r"|(?P<level>ERROR|WARNING|INFO|DEBUG) \d\d-\d\d [\d:.]+ \[?[\w./]+:\d+\] ?"
    r"|\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*Z?\]? "
)
_WARNING = re.compile(r"(?:.{0,200}?(?<![\w=])(?:WARNING|INFO|DEBUG|\w*Warning:)|\[W\d* |W\d{4} )")
_QUOTED = re.compile(
    r"""\++ |\s*(?:["'{#]|File "|(?:raise|assert|except|return|if|class)\b)"""
    r"|\[(?:prompt|response|output|ground_truth)\]|ray\.exceptions\.RayTaskError| {4,}(?! |\||[\w.]+Error:)"
)
_EXCEPTION = re.compile(r"""(?:\w+\.)*(?:\w*(?:Error|Exception)|errors\.\w+)(?:\([\w.]+\))?(?::|$|\(["'])""")
_FRAME = re.compile(r'\s*File "([^"]+)", line \d+, in (\S+)')
_RAY_CALL = re.compile(r"\bray::([\w.]+)\(\)")
_TRACEBACK_REACH = 1 << 17


class LogLine(NamedTuple):
    process: str
    """The process, as far as prefixes tell."""
    text: str
    level: str | None

    @classmethod
    def parse(cls, raw: bytes) -> "LogLine":
        text, process, level = _COLOUR.sub("", raw.decode("utf-8", "replace")).rstrip(), "", None
        # A progress bar leaves its line open for whoever writes next.
        if "%|" in text and (bar := re.match(r".*%\|[^|]*\|[^\[]*\[[^\]]*\](?=\S)", text[:400])):
            text = text[bar.end() :]
        at = 0
        while prefix := _PREFIX.match(text, at):
            process, level, at = process + (prefix["process"] or ""), prefix["level"] or level, prefix.end()
        return cls(process, text[at:], level)

    @property
    def is_quoted(self) -> bool:
        """Whether it only mentions things: an echo, a printed config, source code, a sample, Ray's wrapper."""
        return _QUOTED.match(self.text) is not None

    @property
    def is_exception(self) -> bool:
        return _EXCEPTION.match(self.text) is not None

    @property
    def is_warning(self) -> bool:
        if self.level:
            return self.level != "ERROR"
        return not self.is_exception and _WARNING.match(self.text) is not None


def bounds(data: bytes, at: int) -> tuple[int, int]:
    """Where the line around `at` starts and ends. A carriage return ends one too."""
    floor, ceiling = max(0, at - LONGEST), min(len(data), at + LONGEST)
    start = max(floor, data.rfind(b"\n", floor, at) + 1)
    end = found if (found := data.find(b"\n", at, ceiling)) >= 0 else ceiling
    return max(start, data.rfind(b"\r", start, at) + 1), found if (found := data.find(b"\r", at, end)) >= 0 else end


def traceback_above(data: bytes, start: int, process: str) -> list[str]:
    """The frames that `process` printed before `start`, outermost first, as `PATH:FUNCTION`, and their statement."""
    frames: list[str] = []
    statement, strays = "", 0
    for raw in reversed(data[max(0, start - _TRACEBACK_REACH) : start].splitlines()[-1000:]):
        line = LogLine.parse(raw[:1000])
        if line.process != process:
            continue
        if frame := _FRAME.match(line.text):
            frames.append(f"{frame[1]}:{frame[2]}")
            strays = 0
        elif call := _RAY_CALL.search(line.text):
            frames.append(f"ray:{call[1]}")
        elif "Traceback (most recent call last)" in line.text or line.is_exception:
            break
        elif line.text.startswith(" "):
            statement = statement if frames else line.text.strip()
        elif (strays := strays + 1) > 8:
            break
    return [*reversed(frames), statement] if frames else []
