"""Programs that are handed a command as text, or with gaps to fill: `ssh`, `tmux`, `xargs` and their like."""

import re
from collections.abc import Sequence

from verlc.frontend.shell import scripts
from verlc.frontend.shell.state import Invocation, Shell, Stop
from verlc.frontend.shell.values import Value
from verlc.frontend.shell.wrappers import Run

_MAY_MATTER = r"python|torchrun|\.(?:sh|bash|slurm|sbatch)\b|\bmake\b|\s-m\s"
_SETS_UP = r"\s*(?:cd|export|source|\.) |\s*\w+="
_ENTER = ("C-m", "Enter", "ENTER", "enter", "KPEnter")


def _run_joined(shell: Shell, call: Invocation, words: Sequence[Value]) -> int | None:
    """The other shell gets the words with blanks between them, and splits them again."""
    code = Value.joined(words, call.position, " ")
    return scripts.run_child(shell, code, call.words[:1]) if re.search(_MAY_MATTER, code.text) else None


def _ssh(shell: Shell, call: Invocation, _: Run) -> int | None:
    valued = "bcDEeFIiJLlmOopRSWw"
    _options, words = call.split_options(valued)
    # An unquoted unknown before the host most likely holds options.
    while (
        len(words) > 2
        and words[0].spread
        and (words[1].text.startswith("-") or not re.search(r"\s|^bash$|python", words[1].text))
    ):
        words = call._replace(words=words).split_options(valued)[1]
    _options, command = call._replace(words=words).split_options(valued) if words else ({}, [])
    stream = shell.streams.get(0, [])
    if [word.text for word in command] in ([], ["bash"], ["bash", "-s"]):
        is_script = any(isinstance(chunk, str) and re.search(_MAY_MATTER, chunk) for chunk in stream)
        return scripts.run_input(shell, call, call.words[:1]) if is_script else None
    return _run_joined(shell, call, command)


def _pdsh(shell: Shell, call: Invocation, _: Run) -> int | None:
    return _run_joined(shell, call, call.split_options("wxRlftug")[1])


def _tmux(shell: Shell, call: Invocation, run: Run) -> int | None:
    _options, words = call.split_options("LSf")
    if not words:
        return None
    action = words[0].text
    options, words = call._replace(words=words).split_options("censtxyFN")
    if action.startswith(("new", "split")):
        child = shell.fork()
        child.directory = child.path(options.get("c", "."))
        return run(child, call._replace(words=words)) if words[1:] else _run_joined(child, call, words)
    if action.startswith("send") and words[1:] and words[-1].text in _ENTER:
        code = Value.joined(words[:-1], call.position, "")
        if re.search(_MAY_MATTER, code.text) or re.match(_SETS_UP, code.text):
            return _type_into(shell, options.get("t", ""), call._replace(words=[words[0], code]))
    return None


def _type_into(shell: Shell, pane: str, call: Invocation) -> int:
    """A pane's shell keeps its folder and variables from one line to the next."""
    if pane not in shell.evaluation.panes:
        shell.evaluation.panes[pane] = scripts.child_of(shell, "bash")
    try:
        with shell.budget:
            scripts.run_eval(shell.evaluation.panes[pane], call)
    except Stop:
        del shell.evaluation.panes[pane]
    return 0


def _filled(shell: Shell, words: Sequence[Value], gap: str) -> list[Value]:
    """With an unknown for each item of the input. Without a gap for it, the item goes last."""
    item = shell.unknown("item", "${item}")
    if not any(re.search(gap, word.text) for word in words):
        return [*words, Value(item)]
    return [_with_item(word, gap, item) for word in words]


def _with_item(word: Value, gap: str, item: str) -> Value:
    if not word.pieces:
        return Value(re.sub(gap, item, word.text), word.position, word.assigned_at)
    from verlc.frontend.embedded.located import of_value, substituted  # Rarely needed.

    return substituted(gap, lambda _: item, of_value(word)).as_value()


def _xargs(shell: Shell, call: Invocation, run: Run) -> int | None:
    options, words = call.split_options("adEILnPs")
    if not any(re.search(_MAY_MATTER, word.text) for word in words):
        return None
    gap = re.escape(options.get("I", "{}"))
    return run(shell.fork(), call._replace(words=_filled(shell, words, gap)))


def _parallel(shell: Shell, call: Invocation, _: Run) -> int | None:
    texts = [word.text for word in call.words]
    start = next((at for at, text in enumerate(texts) if re.search(rf"{_MAY_MATTER}|^bash$|^\w+=", text)), len(texts))
    end = next((at for at, text in enumerate(texts) if text.startswith(":::")), len(texts))
    return _run_joined(shell, call, _filled(shell, call.words[start:end], r"(?<!\$)\{(?:\d*[./]*|[#%])\}"))


def _kubectl(shell: Shell, call: Invocation, run: Run) -> int | None:
    """`exec` and `run` take a command after `--`. A manifest counts if the script itself writes it."""
    texts = call.arguments
    if "--" in texts[:-1]:
        return run(shell.fork(), call._replace(words=call.words[texts.index("--") + 2 :]))
    if "-f" not in texts[:-1] or not {"apply", "create", "replace"}.intersection(texts):
        return None
    file = texts[texts.index("-f") + 1]
    stream = shell.streams.get(0) if file == "-" else shell.evaluation.files.get(shell.path(file))
    if not stream or not all(isinstance(chunk, str) for chunk in stream):
        return None
    manifest = shell.value_of(stream, call.position)
    if not re.search(_MAY_MATTER, manifest.text):
        return None
    from verlc.frontend.embedded.tasks import run_manifest  # It loads the YAML parser.

    run_manifest(shell, manifest)
    return None


PROGRAMS = {"ssh": _ssh, "pdsh": _pdsh, "tmux": _tmux, "xargs": _xargs, "parallel": _parallel, "kubectl": _kubectl}
