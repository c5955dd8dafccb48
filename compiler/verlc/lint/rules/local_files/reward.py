"""Can the trainer load the reward function, call it, and use what it returns?"""

import ast
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from verlc.assets import reward_source
from verlc.assets.quoting import quoted
from verlc.assets.reward_source import VERL_KEYWORDS, FunctionNode, RewardSource
from verlc.core.diagnostics import Fix, Rule
from verlc.core.suggest import closest
from verlc.lint.file_facts import AnyOf, RewardCall
from verlc.lint.rules.local_files import paths
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.rules.local_files.paths import RewardKeys
from verlc.lint.rules.whole_job import MIXED_SCORES

REWARD_FILE = Rule(
    "reward-file",
    "error",
    """The reward file is missing, or is not valid Python.

    The reward file is absent from a folder that is here, or Python cannot parse it. The trainer loads it only inside
    Ray (verl's `verl/trainer/ppo/reward.py`, EasyR1's `verl/workers/reward/function.py`).

    The file is parsed by the Python that runs verlc, and never imported. A path whose folder is absent is taken to
    belong to the cluster.""",
)
REWARD_NAME = Rule(
    "reward-name",
    "error",
    """The reward file does not define the function that the job names.

    The reward file has nothing of the name that the job gives. verl's default is `compute_score`
    (`verl/trainer/ppo/reward.py`). EasyR1 takes the name from after a `:` in the path, and `main` if there is none
    (`verl/workers/reward/config.py`).

    In verl 0.7.1 and 0.8.0, the old `custom_reward_function.path` needs its `name` beside it, as that has no
    default.""",
)
REWARD_SIGNATURE = Rule(
    "reward-signature",
    "error",
    """The reward function does not take what the trainer passes.

    verl calls the function with the keywords `data_source`, `solution_str`, `ground_truth` and `extra_info`, so the
    names must match (`verl/experimental/reward_loop/reward_manager/naive.py`). With a reward model, and in 0.6.1's
    async rollout, it adds `reward_router_address` and `reward_model_tokenizer`. EasyR1 passes one argument by
    position (`verl/workers/reward/function.py`). Both add the keywords from the config.

    The first call comes after the models have loaded. A decorated or imported function is not checked.""",
)
REWARD_TYPE = Rule(
    "reward-type",
    "error",
    """The reward function is for one sample but gets a batch, or the reverse.

    EasyR1 hands the function a list of samples, unless the reward type is `sequential`. The type is `REWARD_TYPE` in
    the reward file, or `worker.reward.reward_type` in 0.3.2 (`verl/workers/reward/function.py`). A function that is
    written for the other type fails at the first reward.""",
)
REWARD_RESULT = Rule(
    "reward-result",
    "error",
    """The reward function's result lacks a field that the trainer reads.

    EasyR1 reads `overall` from each sample's result (`verl/workers/reward/function.py`). verl takes a number, or
    reads `score` from a map (`verl/experimental/reward_loop/reward_manager/naive.py`).

    Only results that are written out in the function are judged. If it has several `return` statements, this is a
    warning.""",
)
REWARD_TIMEOUT = Rule(
    "reward-timeout",
    "warning",
    """The reward function uses math-verify's timeout, which fails in a thread.

    From 0.7.0, and in 0.6.1's async rollout, verl calls the function in a thread
    (`verl/experimental/reward_loop/reward_manager/naive.py`). math-verify times `parse` and `verify` with a signal,
    which only the main thread may set. The call raises, so a function that catches errors scores every answer as wrong.

    A file that imports a library for running other processes is not checked.""",
)

_ROUTER_NAMES = ("reward_router_address", "reward_model_tokenizer")
_CALLS: dict[RewardCall, tuple[int, tuple[str, ...]]] = {
    "keywords": (0, VERL_KEYWORDS),
    "plural keywords": (0, tuple(f"{name}s" for name in VERL_KEYWORDS)),
    "four positions": (4, ()),
    "one position": (1, ()),
}


class _CalledReward(NamedTuple):
    keys: RewardKeys
    module: RewardSource
    function: FunctionNode
    call: RewardCall


def check(job: LocalJob) -> None:
    keys = paths.reward_keys(job)
    if not isinstance(written := job.value(keys.path), str):
        return
    if job.value(keys.name) is None:
        # The old section replaces the whole of the new one, so the default name is lost.
        message = f"`{keys.path}` is set but `{keys.name}` is null, so there is no function to load"
        fix = Fix("set", keys.name, "compute_score")
        job.report(REWARD_NAME, message, [keys.name, keys.path], f"set `{keys.name}` too", fix=fix)
        return
    written = written.removeprefix(job.overlay["reward"].get("file_prefix", ""))
    if not (path := job.files.find(written)):
        _check_absent(job, keys, written)
    elif module := _load(job, keys.path, path):
        _check_module(job, keys, module, quoted(path.name))


def _check_absent(job: LocalJob, keys: RewardKeys, written: str) -> None:
    folder = paths.existing_folder(job, written)
    if not folder or paths.script_may_create(job, written):
        return
    file, colon, name = written.rpartition(":")
    meant = closest(Path(written).name, (other.name for other in folder.glob("*.py")))
    if colon and job.files.find(file):
        remedy = f"give the file alone, and set {quoted(f'{keys.name}={name}')}"
    else:
        remedy = f"did you mean {quoted(meant)}?" if meant else "check the path, from where the job is started"
    # A bare name has a folder wherever verlc is run, so only other Python files show that the job starts here.
    is_certain = Path(written).parent != Path() or any(folder.glob("*.py"))
    if is_certain or job.script.text:
        message = f"`{keys.path}` names {quoted(written)}, which does not exist"
        job.report(REWARD_FILE, message, [keys.path], remedy, severity=None if is_certain else "warning")


def _load(job: LocalJob, key: str, path: Path) -> RewardSource | None:
    if path.suffix in (".pyc", ".so"):
        return None
    if path.suffix != ".py":
        message = f"`{key}` names {quoted(path.name)}, which Python cannot load as a module"
        job.report(REWARD_FILE, message, [key], "name a file that ends in `.py`")
        return None
    try:
        return reward_source.read_reward_source(path)
    except SyntaxError as error:
        python = "Python {}.{}".format(*sys.version_info)
        message = f"{quoted(path.name)} is not valid {python} at line {error.lineno or 1}"
        # Python 3.12 accepts more inside f-strings, and the cluster may have it.
        may_be_newer = sys.version_info < (3, 12) and "f-string" in error.msg
        job.report(REWARD_FILE, message, [key], error.msg, severity="warning" if may_be_newer else None)
        return None


def _check_module(job: LocalJob, keys: RewardKeys, module: RewardSource, file: str) -> None:
    name = job.value(keys.name)
    if not isinstance(name, str):
        return
    if module.lacks(name):
        _report_name(job, keys, module, f"{file} does not define {quoted(name)}", name)
        return
    call = paths.reward_call(job)
    if not job.config.is_stock or call is None:
        return
    reward, found = _CalledReward(keys, module, module.function(name), call), len(job.diagnostics)
    for part in (_check_call, _check_type, _check_result, _check_filter, _check_fields, _check_timeouts):
        if len(job.diagnostics) == found:
            job.run(part, reward)


def _report_name(job: LocalJob, keys: RewardKeys, module: RewardSource, message: str, name: str) -> None:
    public = [other for other in module.functions if not other.startswith("_")]
    likely = "compute_score" if "compute_score" in public else public[0] if len(public) == 1 else None
    meant = closest(name, public) or likely
    remedy = f"its functions are {quoted(*public)}" if public else "define it at the top level of the file"
    fix = None
    if meant and job.overlay["reward"].get("name_follows_colon"):
        remedy = f"end `{keys.path}` with `:{meant}`"
    elif meant:
        remedy, fix = f"did you mean `{keys.name}={meant}`?", Fix("set", keys.name, meant)
    job.report(REWARD_NAME, message, [keys.name, keys.path], remedy, fix=fix)


def _check_call(job: LocalJob, reward: _CalledReward) -> None:
    keys, _, function, call = reward
    facts = job.overlay["reward"]
    if isinstance(function, ast.AsyncFunctionDef) and not _holds(job, facts["awaits"]):
        message = f"`{function.name}` is `async`, but {job.config.profile.id} does not await it here"
        job.report(REWARD_SIGNATURE, message, [keys.path, keys.name], "make it a plain function")
        return
    positions, names = _CALLS[call]
    if call == "keywords" and _holds(job, facts.get("passes_router", False)):
        names += _ROUTER_NAMES
    sections = [keys.kwargs, *(["reward_model.reward_kwargs"] if call == "plural keywords" else [])]
    maps = {key: section for key in sections if isinstance(section := job.written(key), Mapping)}
    extras = {str(name): f"{key}.{name}" for key, section in maps.items() for name in section}
    if not (fault := reward_source.call_fault(function, positions, [*names, *extras])):
        return
    complaint, at_fault = fault
    passed = quoted(*names) if names else f"{positions} argument{'s' * (positions > 1)} by position"
    passed += f", and {quoted(*extras)} from `{keys.kwargs}`" if extras else ""
    message = f"`{function.name}` is called with {passed}, but it {complaint}"
    blamed = [extras[name] for name in at_fault if name in extras]
    remedy = _remedy_for_call(reward, names, bool(blamed))
    job.report(REWARD_SIGNATURE, message, [*blamed, keys.path, keys.name], remedy)


def _holds(job: LocalJob, condition: AnyOf) -> bool:
    if isinstance(condition, bool):
        return condition
    return any(job.value(key) == value for name, value in condition.items() for key in job.old_and_new(name))


def _remedy_for_call(reward: _CalledReward, names: tuple[str, ...], is_extra: bool) -> str:
    keys, _, function, call = reward
    own = reward_source.parameters(function)
    if is_extra:
        return f"its parameters are {quoted(*own)}"
    if call == "one position" and len(set(own) & set(VERL_KEYWORDS)) > 1:
        return "that is verl's signature; EasyR1 passes maps with `response`, `response_length` and `ground_truth`"
    if call == "one position":
        return f"take the samples as the first parameter, and give the others defaults or values in `{keys.kwargs}`"
    wanted = f"write `def {function.name}({', '.join(names or VERL_KEYWORDS)}, **kwargs)`"
    if own and own[0].startswith("reward_input"):
        return f"that is EasyR1's signature; {wanted}"
    return f"{wanted}, and give any other parameter a default or a value in `{keys.kwargs}`"


def _check_type(job: LocalJob, reward: _CalledReward) -> None:
    keys, module, function, call = reward
    if call != "one position":
        return
    key = job.overlay["reward"].get("type_key")
    declared = job.value(key) if key else module.constant("REWARD_TYPE", "batch")
    written_for, blamed = reward_source.reward_type_of(function), list(filter(None, [key, keys.path]))
    if declared not in ("batch", "sequential"):
        if not key:
            message = f"the reward file's `REWARD_TYPE` is {quoted(declared)}, which EasyR1 refuses at the first reward"
            job.report(REWARD_TYPE, message, blamed, "use `batch` or `sequential`")
    elif written_for and written_for != declared:
        written, passed = ("a list of samples", "one") if written_for == "batch" else ("one sample", "a list")
        message = f"`{function.name}` is written for {written}, "
        message += f"but the reward type is `{declared}`, so it gets {passed}"
        remedy = f"set `{key}={written_for}`" if key else f'set `REWARD_TYPE = "{written_for}"` in the reward file'
        job.report(REWARD_TYPE, message, blamed, remedy, fix=Fix("set", key, written_for) if key else None)


def _check_result(job: LocalJob, reward: _CalledReward) -> None:
    keys, _, function, call = reward
    if call == "four positions":
        return
    field = job.overlay["reward"]["score_field"]
    for result in reward_source.results(function):
        fields = reward_source.literal_keys(result)
        if fields is not None and field not in fields:
            found = f"a map of {quoted(*fields)}" if fields else "an empty map"
        elif call == "one position" and reward_source.is_number(result):
            found = "a bare number"
        else:
            continue
        message = f"`{function.name}` gives {found} at line {result.lineno}, but the trainer reads its field `{field}`"
        remedy = f'give `{{"{field}": ...}}` for each sample'
        # With several `return` statements, this one may never run.
        is_certain = len(reward_source.returned(function)) == 1
        job.report(REWARD_RESULT, message, [keys.path], remedy, severity=None if is_certain else "warning")
        return


def _check_filter(job: LocalJob, reward: _CalledReward) -> None:
    keys, _, function, _ = reward
    facts = job.overlay.get("filter")
    if not facts or not all(map(job.value, facts["switches"])) or any(map(job.value, facts.get("replaced_by", ()))):
        return
    field = job.value(key := job.key("filter.metric"))
    if not isinstance(field, str) or field in facts.get("always", ()):
        return
    for result in reward_source.results(function):
        fields = facts.get("of_a_number") if reward_source.is_number(result) else reward_source.literal_keys(result)
        if fields and field not in fields:
            gives = f"`{function.name}` gives only {quoted(*fields)} at line {result.lineno}"
            message = f"`{key}` filters groups by {quoted(field)}, but {gives}"
            remedy = "name one of those, or add the field to the result"
            is_certain = len(reward_source.returned(function)) == 1
            job.report(REWARD_RESULT, message, [key, keys.path], remedy, severity=None if is_certain else "warning")
            return


def _check_fields(job: LocalJob, reward: _CalledReward) -> None:
    keys, _, function, call = reward
    if call != "keywords" or not job.holds(job.overlay["rows"]["needs_equal_scores"]):
        return
    lines: dict[str, int] = {}
    for result in reward_source.results(function):
        if fields := reward_source.literal_keys(result):
            lines.setdefault(f"a map of {quoted(*sorted(map(str, fields)), limit=len(fields))}", result.lineno)
        elif reward_source.is_number(result):
            lines.setdefault("a number", result.lineno)
    if len(lines) > 1:
        shapes = " and ".join(f"{shape} at line {line}" for shape, line in list(lines.items())[:2])
        message = f"`{function.name}` gives {shapes}, and the first batch that has both fails"
        job.report(MIXED_SCORES, message, [keys.path], "give the same fields on every path", severity="warning")


def _check_timeouts(job: LocalJob, reward: _CalledReward) -> None:
    keys, module, function, call = reward
    if call != "keywords" or not _holds(job, job.overlay["reward"]["awaits"]):
        return
    # The remote manager calls the function in Ray actors of its own.
    if "remote" in map(job.value, job.old_and_new(job.overlay["scoring"]["manager_key"])):
        return
    if found := next(module.alarm_calls(function), None):
        alarm, parameter = found
        message = f"`{function.name}` runs in a thread, where math-verify's timeout at line {alarm.lineno} fails"
        job.report(REWARD_TIMEOUT, message, [keys.path], f"pass `{parameter}=None`, or score in another process")
