"""The open files, what was last found in each, and which of them have to be checked again."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from verlc.core.caching import start_run
from verlc.core.source import unsaved
from verlc.lsp.buffers import Buffer
from verlc.lsp.caches import Caches
from verlc.lsp.checking import FileCheck, full_check, quick_check
from verlc.upstream.config import Config


class Workspace:
    def __init__(self) -> None:
        self.folders: list[Path] = []
        self.buffers: dict[str, Buffer] = {}
        """By URI."""
        self.reports: dict[Buffer, FileCheck] = {}
        self.configs: dict[Buffer, list[Config]] = {}
        """From the last text that gave any, since a half-typed one may not."""
        self.waiting: dict[Buffer, bool] = {}
        """The most urgent first, each with whether a quick check is enough."""
        self._reads: dict[Buffer, set[str]] = {}
        self._start = Path.cwd()
        self._working_in: Path | None = None
        self._caches = Caches()

    def open(self, buffer: Buffer) -> None:
        if buffer.uri in self.buffers:
            self.close(self.buffers[buffer.uri])
        self.buffers[buffer.uri] = buffer
        start_run()
        self._queue([buffer, *self.users_of(buffer)])

    def close(self, buffer: Buffer) -> None:
        del self.buffers[buffer.uri]
        for table in (self.reports, self.configs, self._reads, self.waiting):
            table.pop(buffer, None)
        start_run()
        self._queue(self.users_of(buffer))

    def touch(self, buffer: Buffer) -> None:
        """Its text has changed. What is remembered of the disk still holds, unless it came from this file."""
        if buffer.kind != "script":
            start_run()
        self._queue([buffer, *self.users_of(buffer)], quick=True)

    def finish(self, buffer: Buffer) -> None:
        """Queue a full check for each job that covers the file and had only a quick one."""
        covering = (buffer, *self.users_of(buffer))
        self._queue(b for b in covering if b in self.waiting or (b in self.reports and self.reports[b].is_quick))

    def refresh(self, first: Iterable[Buffer] = (), *, everything: bool) -> None:
        """Look at the disk again, which may hold other settings, another fork or other data by now."""
        start_run()
        for buffer in self.buffers.values():
            buffer.look_for_mark()
        self._queue(self.buffers.values() if everything else ())
        for buffer in first:
            self._queue([buffer, *self.users_of(buffer)] if self.buffers.get(buffer.uri) is buffer else [])

    def check(self, buffer: Buffer) -> None:
        last = self.reports.get(buffer, FileCheck())
        is_quick = self.waiting.pop(buffer) and last.job is not None and last.job.is_script
        # If the check fails, no outdated diagnostics stay visible.
        self.reports[buffer] = FileCheck()
        with self.entered(buffer):
            report = self.reports[buffer] = quick_check(buffer, last) if is_quick else full_check(buffer)
        job, reads = report.job, set(report.real_paths.values()) - {buffer.real_path}
        if job and job.configs:
            self.configs[buffer] = job.configs
            for used in (b for b in self.buffers.values() if b.real_path in reads and b.kind == "config"):
                names = {name for name, path in report.real_paths.items() if path == used.real_path}
                used.learn_package(job.configs[0], names)
        elif job:
            reads |= self._reads.get(buffer, set())
        self._reads[buffer] = reads
        self._caches.after_check(choice.profile for choice in (job.choices if job else ()))

    def users_of(self, buffer: Buffer) -> list[Buffer]:
        """The open jobs that source, run or load the file."""
        return [other for other, reads in self._reads.items() if buffer.real_path in reads]

    def is_checked_alone(self, buffer: Buffer) -> bool:
        """As in a search of a folder, a config or a fragment that a script uses is checked as part of that script."""
        report = self.reports.get(buffer)
        job = report and report.job
        return bool(job and job.is_script and job.targets) or not self.users_of(buffer)

    def unsettled(self) -> set[str]:
        """The real paths whose diagnostics a waiting check may change."""
        return {path for buffer in self.waiting for path in (buffer.real_path, *self._reads.get(buffer, ()))}

    def buffer_at(self, real_path: str) -> Buffer | None:
        return next((buffer for buffer in self.buffers.values() if buffer.real_path == real_path), None)

    def uri_of(self, real_path: str) -> str:
        buffer = self.buffer_at(real_path)
        return buffer.uri if buffer else Path(real_path).as_uri()

    def folder_of(self, path: Path | None) -> Path:
        around = [folder for folder in self.folders if path and path.is_relative_to(folder)]
        return max(around, key=lambda folder: len(folder.parts), default=(*self.folders, self._start)[0])

    @contextmanager
    def entered(self, buffer: Buffer) -> Iterator[None]:
        """As if every file were saved, and verlc run from the workspace folder that holds this one."""
        # The folder may have been deleted, or deleted and made again, since the last time.
        for folder in (self.folder_of(buffer.path), *buffer.path.parents):
            with suppress(OSError):
                os.chdir(folder)
                break
        if Path.cwd() != self._working_in:
            self._working_in = Path.cwd()
            start_run()
        texts = {other.real_path: other.as_saved for other in self.buffers.values() if other.fits}
        with unsaved({**texts, buffer.real_path: buffer.as_saved} if buffer.fits else texts):
            yield

    def _queue(self, buffers: Iterable[Buffer], *, quick: bool = False) -> None:
        first = dict.fromkeys(buffers, quick)
        self.waiting = first | self.waiting | first
