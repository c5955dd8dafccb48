"""A home for Ray, vLLM and torch.distributed, with loopback alone wherever a network namespace can be made."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
from huggingface_hub import constants

from tests import ROOT
from tests.compiler.tools.schemas.documents import check_output
from tests.runtime.workspace import Run

ON_CPU = {
    "worker_cls": "tests.runtime.cluster.vllm_on_cpu.Worker",
    "enforce_eager": True,
    "compilation_config": {"custom_ops": ["none"]},
    "kv_cache_memory_bytes": 2**28,
}
VLLM = ("placement.engine=vllm", f"placement.vllm.options={json.dumps(ON_CPU)}")
QUIET = {
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_worker_niceness": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    # With an empty list, vLLM expects a GPU later and keeps Triton on.
    "CUDA_VISIBLE_DEVICES": "-1",
}
PLUGIN = {
    "METADATA": "Name: verlc-tests\nVersion: 0\n",
    "entry_points.txt": "[vllm.general_plugins]\nverlc_tests = cluster.vllm_plugin:register\n",
}
IN_TURN = """
import json, sys
from verlc.cli.main import main
for words in json.loads(sys.argv[1]):
    if main(words, standalone_mode=False):
        sys.exit(f"{words} failed")
"""


class Island:
    def __init__(self):
        # Ray's socket paths must be short, which pytest's folders are not.
        self.home = Path(tempfile.mkdtemp(prefix="verlc-"))
        self._mark = uuid.uuid4().hex
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "XDG_"))}
        places = {"HOME": str(self.home), "RAY_TMPDIR": str(self.home), "HF_HUB_CACHE": constants.HF_HUB_CACHE}
        (plugin := self.home / "site" / "verlc_tests-0.dist-info").mkdir(parents=True)
        for name, text in PLUGIN.items():
            (plugin / name).write_text(text)
        paths = os.pathsep.join(map(str, (ROOT, plugin.parent)))
        self.environment = {**inherited, **QUIET, **places, "PYTHONPATH": paths}
        self.environment["VERLC_TEST_ISLAND"] = self._mark
        self._holder, self._prefix = None, []
        if all(map(shutil.which, ("unshare", "nsenter", "ip"))):
            script = "ip link set lo up && echo up && exec cat"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            self._holder = subprocess.Popen(["unshare", "--net", "sh", "-c", script], **pipes)
            if self._holder.stdout.readline():
                self._prefix = ["nsenter", "--net", "--target", str(self._holder.pid)]

    @property
    def has_loopback_alone(self):
        return bool(self._prefix)

    def start(self, *words, **environment):
        """`python WORDS`, in a session of its own."""
        command = [*self._prefix, sys.executable, *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        return subprocess.Popen(command, env={**self.environment, **environment}, **pipes)

    def python(self, *words, **environment):
        process = self.start(*words, **environment)
        output = process.communicate(timeout=1500)
        return subprocess.CompletedProcess(words, process.returncode, *output)

    def verlc(self, *words, **environment):
        done = self.python("-m", "verlc", *words, **environment)
        check_output(words, done.stdout)
        return done

    def train(self, *settings, options=(), **environment):
        done = self.verlc("train", "recipe.yaml", "--json", *options, *as_options(settings), **environment)
        assert done.returncode == 0, done.stderr
        return Run(Path(json.loads(done.stdout)["path"]).absolute())

    def train_each(self, jobs, options=()):
        """In one process, which saves importing torch for each."""
        commands = [
            ["train", "recipe.yaml", f"--run-id={n}", *map(str, options), *as_options(job)]
            for n, job in enumerate(jobs)
        ]
        done = self.python("-c", IN_TURN, json.dumps(commands))
        assert done.returncode == 0, done.stderr
        return [Run(Path("runs", str(number)).absolute()) for number in range(len(jobs))]

    def processes(self):
        """Those that were started here. Ray overwrites a worker's environment with its title, but not its folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.environ().get("VERLC_TEST_ISLAND") == self._mark
                is_ours = is_ours or any(file.path.startswith(f"{self.home}/") for file in process.open_files())
                found += [process] * (is_ours and process.pid != os.getpid())
        return found

    def is_left_empty(self):
        return wait_for(lambda: not self.processes(), seconds=30)

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        if self._holder:
            self._holder.communicate()
        shutil.rmtree(self.home, ignore_errors=True)


def as_options(settings):
    return [f"--set={setting}" for setting in settings]


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return result
