"""A scheduler's YAML. No scheduler is known by name: commands and variables are found by their keys and shapes."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple, TypeAlias

import yaml

from verlc.core.errors import InputError
from verlc.core.source import Position
from verlc.frontend.embedded import COMMAND_KEY, TRAINER_MODULE, commands, templates
from verlc.frontend.embedded.located import Located, aligned, joined, of_value, split_words, substituted
from verlc.frontend.file_kinds import SCRIPT_SUFFIXES
from verlc.frontend.launch import Environment
from verlc.frontend.shell import faults, launches, unchecked
from verlc.frontend.shell.limits import Budget
from verlc.frontend.shell.state import Shell, Stop
from verlc.frontend.shell.values import Value
from verlc.frontend.shell.variables import Variables

Node: TypeAlias = "Located | list[Node] | dict[str, Node] | None"
Section: TypeAlias = "dict[str, Node]"

_VARIABLES_KEY = r"(?i)envs?|(?:env|environment)[_-]?(?:vars|variables)|environment|variables"
_FOLDER_KEY = r"(?i)work(?:ing)?[_-]?dir(?:ectory)?|code"
_PROSE_KEY = r"(?i).*(?:description|name|help|summary|message|title|label|doc|note|comment|prompt|example|annotation)s?"
_ARGUMENT_KEYS = ("entrypoint", "command", "cmd", "args", "arguments")
"""Those that make one command line together, in this order."""
_LAUNCH_LINE = rf"(?m)^[ \t]*(?:\w+=\S* +)*(?:\S*python|torchrun|ray job|srun|uv run)[^\n]*(?:\\\n.*)?{TRAINER_MODULE}"
_SCHEDULERS_OWN = ("SKYPILOT_", "GITHUB_", "AZUREML_", "DSTACK_", "BEAKER_", "VC_")
_CAPITALS = r"[A-Z_][A-Z0-9_]*"


class Task(NamedTuple):
    items: list[Located]
    is_list: bool
    around: tuple[Section, ...]
    """The sections that hold it, outermost first."""


class TaskFile:
    def __init__(self, text: Located, name: str) -> None:
        self.name = name
        self.tasks: list[Task] = []
        self.scripts: dict[str, Task] = {}
        """The files that the YAML holds as text, as a ConfigMap does, by name."""
        self.fault: Position | None = None
        self._budget = Budget(name)
        # YAML allows no stray bytes, even in a comment.
        text = substituted("[\udc80-\udcff]", lambda _: "?", text)
        text, self._expressions = templates.with_tokens(text)
        try:
            for document in self._documents(text):
                self._search("", document, ())
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            self.fault = text.locate(mark.index, mark.index + 1) if mark else Position(name, 1, 1)
            if re.search(r"(?m)^run: *[|>]", text):
                message = f"{name} is not valid YAML on line {self.fault.line}"
                raise InputError(message, "check its indentation and quotes") from None

    def _documents(self, text: Located) -> list[Node]:
        return [self._built(document, text) for document in yaml.compose_all(str(text), yaml.SafeLoader)]

    def _built(self, node: yaml.Node, text: Located) -> Node:
        with self._budget:
            self._budget.spend()
            if isinstance(node, yaml.SequenceNode):
                return [self._built(item, text) for item in node.value]
            if isinstance(node, yaml.ScalarNode):
                self._budget.check_text(len(node.value) * 8)
                return None if node.tag.endswith(":null") else _scalar(node, text)
            section = {str(key.value): self._built(value, text) for key, value in node.value}
        merged = section.pop("<<", None)
        for base in merged if isinstance(merged, list) else [merged]:
            section = base | section if isinstance(base, dict) else section
        for key, value in section.items():
            if key.endswith("YAML") and isinstance(value, Located):
                section[key] = next(iter(self._documents(value)), None)
        return section

    def _search(self, key: str, node: Node, around: tuple[Section, ...]) -> None:
        is_command = re.fullmatch(COMMAND_KEY, key) is not None
        if isinstance(node, dict):
            self._search_section(node, (*around, node))
        elif isinstance(node, list):
            for item in node:
                if not isinstance(item, Located):
                    self._search(key, item, around)
        if (items := _texts(node)) and commands.may_matter(text := " ".join(items)):
            task = Task(items, isinstance(node, list), around)
            if key.endswith((*SCRIPT_SUFFIXES, ".py")):
                self.scripts[key] = task
            elif is_command or (not re.fullmatch(_PROSE_KEY, key) and re.search(_LAUNCH_LINE, text)):
                self.tasks.append(task)

    def _search_section(self, section: Section, around: tuple[Section, ...]) -> None:
        keys = [key for key in _ARGUMENT_KEYS if _texts(section.get(key))]
        if is_whole := len(keys) > 1 or (_is_compose(around) and bool(keys)):
            words = [word for key in keys for word in _words_in(section[key], splits=_is_compose(around))]
            self.tasks += [Task(words, True, around)] * commands.may_matter(" ".join(words))
        for key, node in section.items():
            # Compose's `x-` sections only hold anchors for the services to merge.
            is_used_elsewhere = re.fullmatch(_VARIABLES_KEY, key) or (key.startswith("x-") and _is_compose(around))
            if not is_used_elsewhere and not (is_whole and key in keys):
                self._search(key, node, around)

    def run(self, shell: Shell, given: Environment) -> None:
        if self.fault:
            cause = "this file is not valid YAML here, so any launch in it went unchecked"
            unchecked.add(shell, self.fault, cause, "check its indentation and quotes, or lint the rendered template")
        for name, task in self.scripts.items():
            shell.evaluation.mounted[name] = self._filled(shell, task.items[0], task.around).as_value()
        texts = [(task, " ".join(task.items)) for task in (*self.tasks, *self.scripts.values())]
        unused = [
            task._replace(items=[Located("python3" if name.endswith(".py") else "bash"), Located(name)], is_list=True)
            for name, task in self.scripts.items()
            if not any(name in text for other, text in texts if other is not task)
        ]
        for task in (*self.tasks, *unused):
            try:
                self._run_task(self._machine(shell, task, given), task)
            except Stop as stop:
                shell.ended_by(stop)

    def _machine(self, shell: Shell, task: Task, given: Environment) -> Shell:
        """The task runs on another machine, so of this process's variables it gets only those that it asks for."""
        node = shell.fork()
        node.provided += _SCHEDULERS_OWN
        for section in task.around:
            for name, text in _variables_in(section):
                if name in given.variables and (text is None or not given.complete):
                    commands.export(node, {name: given.variables[name]})
                elif text is None:
                    node.variables.table.pop(name, None)
                else:
                    text = self._filled(node, text, task.around)
                    commands.export(node, {name: commands.with_variables(node, text, _CAPITALS)})
            for key, folder in section.items():
                if isinstance(folder, Located) and re.fullmatch(_FOLDER_KEY, key) and not folder.startswith("~"):
                    start = PurePosixPath(self.name).parent if key == "code" else ""
                    node.directory = shell.path(str(PurePosixPath(start, self._filled(node, folder, task.around))))
        return node

    def _run_task(self, shell: Shell, task: Task) -> None:
        items = [self._filled(shell, item, task.around) for item in task.items]
        position = joined(items).position if joined(items).position.line else Position(self.name, 1, 1)
        if _is_compose(task.around):
            items = [commands.with_variables(shell, item) for item in items]
        if faults.is_stray(items[0]):
            cause = "these overrides go to the image's own entry point, so they went unchecked"
            unchecked.add(shell, position, cause, "name the program in `command`")
        elif task.is_list and _is_argument_list(items):
            words = [
                item
                if _is_code(previous) or _is_compose(task.around)
                else commands.with_variables(shell, item, _CAPITALS)
                for previous, item in zip(["", *items], items, strict=False)
            ]
            # The image's own entry point is not in sight.
            commands.run_words(shell, ["python3"] * (words[0] in ("-m", "-u")) + words, position)
        elif _is_python(task.around[-1] if task.around else {}):
            commands.run_words(shell, ["python3", "-c", items[0]], position)
        else:
            lines = [(" " if faults.is_stray(item) else "\n") + item for item in items[1:]]
            commands.run_text(shell, joined([items[0], *lines]), position)

    def _filled(self, shell: Shell, text: Located, around: Sequence[Section], depth: int = 0) -> Located:
        """With what the scheduler puts in before any shell sees the text."""

        def expression(found: re.Match[str]) -> str:
            name = "".join(self._expressions[int(found[1][:9]) :][:1])
            scope, _, variable = name.partition(".")
            if scope == "env" and (known := shell.variables.get(variable)) and (value := known.at()):
                return of_value(value)
            written = _look_up(name, around) if depth < 8 else None
            return commands.unknown(shell, name) if written is None else self._filled(shell, written, around, depth + 1)

        def reference(found: re.Match[str]) -> str | None:
            if not found[1]:
                return "$"
            if (known := shell.variables.get(found[1])) and known.assigned_at and (value := known.at()):
                return of_value(value)
            return commands.unknown(shell, found[1]) if re.fullmatch(_CAPITALS, found[1]) else None

        shell.budget.check_text(len(text) * 8)
        text = substituted(templates.TOKEN, expression, text)
        # Kubernetes writes a variable as `$(NAME)`, and a dollar as `$$`.
        return text if _is_compose(around) else substituted(r"\$\$(?=[A-Za-z_{(])|\$\((\w+)\)", reference, text)


def run_manifest(shell: Shell, manifest: Value) -> None:
    """YAML that a script writes for `kubectl`. None of the script's variables reach it."""
    cluster = Shell(shell.evaluation, Variables({}), "bash", shell.directory, shell.run)
    TaskFile(of_value(manifest), manifest.position.file).run(cluster, Environment())


def _scalar(node: yaml.ScalarNode, text: Located) -> Located:
    start, end = node.start_mark.index, node.end_mark.index
    if head := re.compile(r"(?:[&!]\S*\s+)*(?:[|>][^\n]*\n?|['\"])?").match(text, start, end):
        start = head.end()
    return aligned(node.value, text[start:end])


def _texts(node: Node) -> list[Located]:
    """A scalar, or a list of them. A map among them is something that the scheduler fills in."""
    items = node if isinstance(node, list) else [node]
    if not any(isinstance(item, Located) for item in items):
        return []
    return [item if isinstance(item, Located) else Located(templates.ANY_VALUE) for item in items]


def _words_in(node: Node, *, splits: bool) -> list[Located]:
    if isinstance(node, Located) and (splits or not re.search(r"[\n;&|]", node.strip())):
        try:
            return split_words(substituted(r"\\\n", lambda _: " ", node) if node[:1] != "\\" else node)
        except ValueError:
            pass
    return _texts(node)


def _is_compose(around: Sequence[Section]) -> bool:
    """Compose fills in variables itself, and splits a command into words with no shell."""
    return bool(around) and isinstance(around[0].get("services"), dict) and "run" not in around[0]


def _is_code(previous: str) -> bool:
    return re.fullmatch(r"-[a-z]*c[a-z]?|--wrap|--", previous) is not None


def _is_argument_list(items: Sequence[Located]) -> bool:
    """As opposed to a list of lines for a shell."""
    is_one_word = not re.search(r"\s", items[0].strip())
    if is_one_word and (launches.PYTHON.fullmatch(items[0]) or any(item.startswith("-") for item in items)):
        return True
    return is_one_word and not any(re.match(r"[^\s=]+\s+\S", item) for item in items)


def _is_python(section: Section) -> bool:
    """Whether a script is for Python, as a step's `shell` or a `command` beside it may say."""
    programs = [text for key in ("shell", "command") for text in _texts(section.get(key))]
    return len(programs) == 1 and launches.PYTHON.fullmatch(programs[0].partition(" {")[0]) is not None


def _named(node: Node) -> Section:
    """A map, which may also be written as a list of `NAME=VALUE` or of entries with a `name`."""
    if not isinstance(node, list):
        return node if isinstance(node, dict) else {}
    entries: Section = {}
    for item in node:
        if isinstance(item, Located):
            name, equals, _ = item.partition("=")
            entries[str(name)] = item[len(name) + 1 :] if equals else None
        elif isinstance(item, dict) and isinstance(name_node := item.get("name"), Located):
            entries[str(name_node)] = item
    return entries


def _value_of(node: Node) -> Located | None:
    value = node.get("value", node.get("default")) if isinstance(node, dict) else node
    return value if isinstance(value, Located) else None


def _variables_in(section: Section) -> Iterator[tuple[str, Located | None]]:
    """None for one that the caller has to give."""
    for key, node in section.items():
        if re.fullmatch(_VARIABLES_KEY, key):
            yield from ((name, _value_of(value)) for name, value in _named(node).items())
        elif re.fullmatch(r"(?i)runtime_?env(?:yaml)?", key) and isinstance(node, dict):
            yield from _variables_in(node)
    # A secret stays unknown even if the file spells it out.
    yield from dict.fromkeys(_named(section.get("secrets"))).items()


def _look_up(name: str, around: Sequence[Section]) -> Located | None:
    """A dotted name such as `inputs.lr`, from the nearest section that has it."""
    first, *rest = re.sub(r"^workflow\.(?=parameters)", "arguments.", name).split(".")
    node = next((section[first] for section in reversed(around) if first in section and rest), None)
    for part in rest:
        node = _named(node).get(part)
    return None if first == "secrets" else _value_of(node)
