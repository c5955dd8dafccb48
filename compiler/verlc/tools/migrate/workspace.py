"""The user's files and words with the edits made so far. Nothing here writes to disk."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from verlc.core.caching import start_run
from verlc.core.source import COMMAND_LINE, Source, unsaved
from verlc.core.trees import is_under
from verlc.frontend.file_kinds import is_yaml_name
from verlc.frontend.launch import Launch, Word
from verlc.lint.fix import may_change
from verlc.lint.fix.edits import applied
from verlc.lint.job import Job
from verlc.tools.migrate import documents, scripts
from verlc.tools.migrate.launch import KeyEdit, LaunchMigration

Loader = Callable[[Sequence[str], str], Job]
"""Reads the input with these words after `--`, against this profile."""

LaunchName = tuple[str | None, int]


class EditedJob:
    def __init__(self, job: Job, load: Loader, words: Sequence[str], profile: str) -> None:
        self._load, self.words, self.profile = load, list(words), profile
        self.originals: dict[str, Source] = {}
        self.texts: dict[str, str] = {}
        """Both by each file's real path."""
        self.job = job

    def reload(self) -> None:
        start_run()
        with unsaved(self.texts):
            self.job = self._load(self.words, self.profile)

    def launches(self) -> dict[LaunchName, Launch]:
        """By names that survive an edit: the branch that leads to each, and its number among those there."""
        named: dict[LaunchName, Launch] = {}
        for launch in (*self.job.analysis.launches, *self.job.analysis.alternatives):
            named[launch.condition, sum(condition == launch.condition for condition, _ in named)] = launch
        return named

    def recheck(self, migrations: Mapping[LaunchName, LaunchMigration]) -> None:
        launches = self.launches()
        for name, migration in migrations.items():
            migration.current = None
            if name in launches:
                with unsaved(self.texts):
                    target, migration.diagnostics = self.job.check_launch(launches[name])
                migration.launch, migration.current = target.launch, target.config
            elif name[0] is not None:
                # With a word removed, this side of a branch is the same as another.
                migration.diagnostics = []

    def rewrite(self, file: str, change: Callable[..., str], *arguments: object) -> None:
        if not may_change(file, self.job):
            return
        with unsaved(self.texts):
            source = Source.read(file)
            text = change(source, *arguments)
        if text != source.text:
            self.originals.setdefault(os.path.realpath(file), source)
            self.texts[os.path.realpath(file)] = text

    def substitute(self, files: Sequence[str], pattern: str, name: str) -> None:
        self.words = [re.sub(pattern, name, word) for word in self.words]
        for file in files:
            self.rewrite(file, lambda source: re.sub(pattern, lambda _: name, source.text))

    def apply_pending(self, migrations: Mapping[LaunchName, LaunchMigration]) -> None:
        """Make the pending changes. Where launches share a word, the first one decides."""
        words: dict[str, dict[Word, KeyEdit]] = defaultdict(dict)
        files: dict[str, list[KeyEdit]] = defaultdict(list)
        additions: dict[LaunchName, dict[str, str]] = defaultdict(dict)
        for name, migration in reversed(list(migrations.items())):
            for change in migration.pending:
                own, holders = migration.words_for(change.key), _files_with(migration, change.key)
                for word in own:
                    words[word.position.file][word] = change
                is_new = change.action == "set" and not (own or holders)
                if is_new and migration.launch.document:
                    holders = {migration.launch.document.name}
                elif is_new:
                    sign = "+" * (change.key not in migration.target.values)
                    additions[name][change.key] = f"{sign}{change.key}={scripts.value_text(change.to)}"
                for file in holders:
                    files[file].append(change)
            migration.pending = []
        given = {word.position.line - 1: (word, change) for word, change in words.pop(COMMAND_LINE, {}).items()}
        for at, (word, change) in sorted(given.items(), reverse=True):
            if self.words[at].partition("=")[0] == word.text.partition("=")[0]:
                new = scripts.changed_word(word._replace(text=self.words[at]), change)
                self.words[at : at + 1] = [new] if new else []
        for file, by_word in words.items():
            self.rewrite(file, scripts.edited, by_word)
        for file, changes in files.items():
            self.rewrite(file, documents.edited, changes)
        self.reload()
        served = set()
        for name, place in [(name, launch.position) for name, launch in self.launches().items()]:
            # Words in a command reach every launch that it makes, so the likeliest decides.
            if place not in served and name in additions:
                self.add(name, list(additions[name].values()))
            served.add(place)

    def add(self, name: LaunchName, words: Sequence[str], *, first: bool = False) -> None:
        """Put new words into one launch, in the first place from which they reach the trainer and break nothing."""
        launch = self.launches()[name]
        if self.job.source is None or launch.document:
            ends = (at for at, word in enumerate(self.words, 1) if "=" in word and not word.startswith("-"))
            at = 0 if first else max(ends, default=len(self.words))
            self.words[at:at] = words
            self.reload()
            return
        with unsaved(self.texts):
            edits = list(scripts.insertions(launch, words, first=first))
        texts, faults = dict(self.texts), self._syntax_errors()
        for edit in edits:
            self.rewrite(edit.file, lambda source, edits: applied(source.text, edits), [edit])
            self.reload()
            now = [word.text for word in self.launches()[name].words] if name in self.launches() else []
            is_rest_same = [text for text in now if text not in words] == [word.text for word in launch.words]
            if is_rest_same and set(words) <= set(now) and self._syntax_errors() <= faults:
                return
            self.texts = dict(texts)
        self.reload()

    def _syntax_errors(self) -> set[str]:
        """Not those about keys, as a new flag makes the target know others."""
        return {found.code for found in self.job.load_errors} - {"unknown-key", "key-exists"}


def _files_with(migration: LaunchMigration, key: str) -> set[str]:
    """The user's YAML files that set a key. One that rejects it, as EasyR1 does, has a diagnostic there instead."""
    config = migration.current
    places = [setting.position for setting in (config.settings if config else ()) if is_under(setting.key, key)]
    rejected = (found for found in migration.diagnostics if found.code == "unknown-key" and found.keys)
    places += [found.position for found in rejected if is_under(key, found.keys[0])]
    files = {place.file for place in places if place and is_yaml_name(place.file)}
    return files - {word.position.file for word in migration.launch.words}
