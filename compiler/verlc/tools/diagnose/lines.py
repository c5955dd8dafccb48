"""One line of a log: who wrote it, and what it says."""

import re
from typing import NamedTuple

LONGEST = 1 << 15
"""How far a line is followed to either side of a match."""

# A log that was copied from a page has lost its escape characters.
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\ufeff|\[[\d;]{1,5}m(?![a-z\]])")
# Ray, torchrun, `srun --label` and vLLM each put their own before a line, and may stack them.
_PREFIX = re.compile(
    r"(?P<process>\([^()\n]{0,80}\bpid=\d+[^()\n]{0,80}\)|\((?:raylet|autoscaler|gcs_server)[^()\n]{0,80}\)"
    r"|\[(?:rank|default)\d+\]:| {0,3}\d{1,4}:(?= )) ?"
    r"|(?P<level>ERROR|WARNING|INFO|DEBUG) \d\d-\d\d [\d:.]+ \[?[\w./]+:\d+\] ?"
    r"|\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*Z?(?:(?: [DTEP]P\d+)*\])? "
)
_WARNING = re.compile(r"(?:.{0,200}?(?<![\w=])(?:WARNING|INFO|DEBUG|\w*Warning:)|\[W\d* |W\d{4} )")
_QUOTED = re.compile(
    r"""\++ |\s*(?:["'{#]|File "|(?:raise|assert|except|return|if|class)\b)"""
    r"|\[(?:prompt|response|output|ground_truth)\]| {4,}(?! |\||[\w.]+Error:)"
)
_EXCEPTION = re.compile(r"""(?:\w+\.)*(?:\w*(?:Error|Exception)|errors\.\w+)(?:\([\w.]+\))?(?::|$|\(["'])""")
# Ray and torch's data loaders repeat an exception's class before they show the traceback that it came from.
_WRAPPER = re.compile(r"ray\.exceptions\.RayTaskError|[\w.]+: Caught \w+ in DataLoader|Original Traceback")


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
        return _QUOTED.match(self.text) is not None or self.is_wrapper

    @property
    def is_wrapper(self) -> bool:
        return _WRAPPER.match(self.text) is not None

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
