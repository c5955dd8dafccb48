"""Programs that only compute. Each returns its output, or None for a use that is not imitated."""

import os.path
import re
from collections.abc import Callable

from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.shell import arithmetic, patterns, quoting
from verlc.frontend.shell.evaluation import Stream
from verlc.frontend.shell.state import Invocation, Shell


def _known_input(shell: Shell) -> str | None:
    stream = shell.streams.get(0)
    if stream is None or not all(isinstance(chunk, str) for chunk in stream):
        return None
    text = shell.text_of(stream)
    shell.budget.spend(len(text) // 16)
    return None if is_unknown(text) else text


def _last_component(call: Invocation, most: int) -> tuple[str, str, list[str]] | None:
    """The folder and name of the first operand, if the name is known, and the other operands."""
    options, words = call.split_options()
    if options or not 1 <= len(words) <= most:
        return None
    path = words[0].text
    folder, slash, name = path.rstrip("/").rpartition("/")
    if is_unknown(name) or (not name and not path):
        return None
    return folder.rstrip("/") or ("/" if slash or not name else "."), name or "/", [word.text for word in words[1:]]


def _dirname(shell: Shell, call: Invocation) -> Stream | None:
    parts = _last_component(call, 1)
    return [f"{parts[0]}\n"] if parts else None


def _basename(shell: Shell, call: Invocation) -> Stream | None:
    if not (parts := _last_component(call, 2)) or is_unknown(parts[2]):
        return None
    return [(parts[1].removesuffix("".join(parts[2])) or parts[1]) + "\n"]


def _realpath(shell: Shell, call: Invocation) -> Stream | None:
    options, words = call.split_options()
    if len(words) != 1 or not set(options) <= set("fems") or (call.name == "readlink" and not options):
        return None
    path = shell.path(words[0].text)
    if is_unknown(path):
        return None
    shell.budget.spend(len(path) // 4)
    try:
        return [(path if "s" in options else os.path.realpath(os.path.join(shell.directory, words[0].text))) + "\n"]  # noqa: PTH118
    except (OSError, ValueError):
        return None


def _seq(shell: Shell, call: Invocation) -> Stream | None:
    options, words = call.split_options(valued="s")
    if not set(options) <= set("sw") or not 1 <= len(words) <= 3:
        return None
    if not all(re.fullmatch(r"-?[0-9]{1,18}", word.text) for word in words):
        return None
    *leading, last = (int(word.text) for word in words)
    first, step = [*leading, 1, 1][:2]
    if not step:
        return None
    numbers = range(first, last + (1 if step > 0 else -1), step)
    separator = options.get("s", "\n")
    shell.budget.check_items(len(numbers))
    shell.budget.check_text(len(numbers) * (len(separator) + 16))
    width = max(len(words[0].text), len(words[-1].text)) if "w" in options else 0
    return [separator.join(str(number).zfill(width) for number in numbers) + "\n"] if numbers else []


def _cat(shell: Shell, call: Invocation) -> Stream | None:
    options, words = call.split_options()
    if options or (not words and 0 not in shell.streams):
        return None
    if words:
        return [chunk for word in words for chunk in shell.read_file(word.text, call.position)]
    output = shell.streams[0].copy()
    shell.streams[0].clear()
    return output


def _tee(shell: Shell, call: Invocation) -> Stream | None:
    return shell.streams[0].copy() if 0 in shell.streams else None


def _characters(written: str) -> str | None:
    """A set as `tr` reads it."""
    written = re.sub(r"\[:(lower|upper|digit|space|blank):\]", lambda name: patterns.CLASSES[name[1]], written)
    if re.search(r"\[[:=]|\[.\*", written) or len(written) > 256 or not written.isascii():
        return None
    return re.sub(
        r"(?s)([\0-\x7f])-([\0-\x7f])",
        lambda span: "".join(map(chr, range(ord(span[1]), ord(span[2]) + 1))),
        quoting.decode_quoted(written),
    )


def _tr(shell: Shell, call: Invocation) -> Stream | None:
    options, words = call.split_options()
    sets = [members for word in words if not is_unknown(word.text) and (members := _characters(word.text))]
    text = _known_input(shell)
    if text is None or len(sets) != len(words):
        return None
    if set(options) == {"d"} and len(sets) == 1:
        return [text.translate(dict.fromkeys(map(ord, sets[0])))]
    if not options and len(sets) == 2:
        return [text.translate(str.maketrans(sets[0], sets[1].ljust(len(sets[0]), sets[1][-1])[: len(sets[0])]))]
    return None


def _cut(shell: Shell, call: Invocation) -> Stream | None:
    options, words = call.split_options(valued="dfc")
    text, delimiter = _known_input(shell), options.get("d", "\t")
    listed = (options.get("f") or options.get("c", "")).split(",")
    ranges = [re.fullmatch(r"([0-9]{0,6})(-?)([0-9]{0,6})", item) for item in listed]
    if text is None or words or not set(options) <= set("dfc") or len(delimiter) != 1:
        return None
    spans = [
        (int(item[1] or 1), int(item[3] or (len(text) if item[2] else item[1]))) for item in ranges if item and item[0]
    ]
    if len(spans) != len(ranges):
        return None
    shell.budget.spend(len(text) * len(spans) // 8)
    lines = []
    for line in text.removesuffix("\n").split("\n") if text else ():
        items = line.split(delimiter) if "f" in options else list(line)
        kept = [item for number, item in enumerate(items, 1) if any(low <= number <= high for low, high in spans)]
        lines.append("".join(kept) if "c" in options else delimiter.join(kept) if len(items) > 1 else line)
    return ["".join(f"{line}\n" for line in lines)]


def _wc(shell: Shell, call: Invocation) -> Stream | None:
    if (text := _known_input(shell)) is None:
        return None
    counts = {"-l": text.count("\n"), "-w": len(text.split()), "-c": len(text.encode("utf-8", "replace"))}
    count = counts.get(" ".join(call.arguments))
    return None if count is None else [f"{count}\n"]


def _expr(shell: Shell, call: Invocation) -> Stream | None:
    expression = " ".join(call.arguments)
    operand = rf"(?:-?[1-9][0-9]{{0,8}}|0|{PLACEHOLDER.pattern})"
    if len(call.words) != expression.count(" ") + 2 or re.search(r"[/%] 0", expression):
        return None
    if not re.fullmatch(rf"{operand}(?: [-+*/%] {operand})*", expression):
        return None
    return [arithmetic.as_text(shell, arithmetic.calculate(shell, expression, call.position)) + "\n"]


def _getopt(shell: Shell, call: Invocation) -> Stream | None:
    """The form `getopt -o SHORT -l LONG -- WORD...`, when every option is spelled in full."""
    if "--" not in (texts := call.arguments):
        return None
    settings, words = texts[: texts.index("--")], texts[texts.index("--") + 1 :]
    declared = dict(zip(settings[::2], settings[1::2], strict=False))
    short = re.findall(r"\w:*", declared.get("-o") or declared.get("--options", ""))
    long = (declared.get("-l") or declared.get("--long") or declared.get("--longoptions", "")).split(",")
    known = {f"-{name}" for name in short} | {f"--{name}" for name in long}
    options: list[str] = []
    operands: list[str] = []
    while words and (word := words.pop(0)) != "--":
        name, joined, value = word.partition("=")
        if not word.startswith("-") or word in known:
            (options if word in known else operands).append(word)
        elif f"{name}:" in known and (joined or words):
            options += [name, value if joined else words.pop(0)]
        else:
            return None
    return [" ".join(map(quoting.single_quoted, [*options, "--", *operands, *words])) + "\n"]


UTILITIES: dict[str, Callable[[Shell, Invocation], Stream | None]] = {
    "basename": _basename,
    "cat": _cat,
    "cut": _cut,
    "dirname": _dirname,
    "expr": _expr,
    "getopt": _getopt,
    "readlink": _realpath,
    "realpath": _realpath,
    "seq": _seq,
    "tee": _tee,
    "tr": _tr,
    "wc": _wc,
}
