"""Can the trainer load the reward function, call it, and use what it returns?"""

from __future__ import annotations

import ast
import sys
from collections.abc import Mapping
from pathlib import Path

from verlc.core.diagnostics import Fix, Rule, Severity
from verlc.core.suggest import closest
from verlc.lint.rules.local_files import paths
from verlc.lint.rules.local_files import reward_syntax as syntax
from verlc.lint.rules.local_files.paths import RewardKeys
from verlc.lint.rules.local_files.reward_syntax import Function, Module
from verlc.lint.rules.local_files.scene import Scene, quoted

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

_VERL_NAMES = ("data_source", "solution_str", "ground_truth", "extra_info")
_ROUTER_NAMES = ("reward_router_address", "reward_model_tokenizer")
_CALLS = {
    "keywords": (0, _VERL_NAMES),
    "plural keywords": (0, tuple(f"{name}s" for name in _VERL_NAMES)),
    "four positions": (4, ()),
    "one position": (1, ()),
}


def check(scene: Scene) -> None:
    keys = paths.reward_keys(scene)
    written = scene.value(keys.path)
    if not isinstance(written, str):
        return
    if scene.value(keys.name) is None:
        # The section replaces its successor whole, default name included.
        message = f"`{keys.path}` is set but `{keys.name}` is null, so there is no function to load"
        fix = Fix("set", keys.name, "compute_score")
        scene.report(REWARD_NAME, message, [keys.name, keys.path], f"set `{keys.name}` too", fix=fix)
        return
    written = written.removeprefix(scene.facts["reward"].get("file_prefix", ""))
    if not (path := scene.find(written)):
        _check_absent(scene, keys, written)
    elif module := _load(scene, keys.path, path):
        _check_module(scene, keys, module, quoted(path.name))


def _check_absent(scene: Scene, keys: RewardKeys, written: str) -> None:
    folder = paths.folder_here(scene, written)
    if not folder or paths.script_may_create(scene, written):
        return
    file, colon, name = written.rpartition(":")
    meant = closest(Path(written).name, (each.name for each in folder.glob("*.py")))
    if colon and scene.find(file):
        remedy = f"give the file alone, and set {quoted(f'{keys.name}={name}')}"
    else:
        remedy = f"did you mean {quoted(meant)}?" if meant else "check the path, from where the job is started"
    # A bare name has a folder wherever verlc is run, so only other Python files show that the job starts here.
    is_certain = Path(written).parent != Path() or any(folder.glob("*.py"))
    if is_certain or scene.script.text:
        message = f"`{keys.path}` names {quoted(written)}, which does not exist"
        scene.report(REWARD_FILE, message, [keys.path], remedy, severity=None if is_certain else "warning")


def _load(scene: Scene, key: str, path: Path) -> Module | None:
    if path.suffix in (".pyc", ".so"):
        return None
    if path.suffix != ".py":
        message = f"`{key}` names {quoted(path.name)}, which Python cannot load as a module"
        scene.report(REWARD_FILE, message, [key], "name a file that ends in `.py`")
        return None
    try:
        return syntax.read_module(path)
    except SyntaxError as error:
        python = "Python {}.{}".format(*sys.version_info)
        message = f"{quoted(path.name)} is not valid {python} at line {error.lineno or 1}"
        # Python 3.12 accepts more inside f-strings, and the cluster may have it.
        may_be_newer = sys.version_info < (3, 12) and "f-string" in error.msg
        scene.report(REWARD_FILE, message, [key], error.msg, severity="warning" if may_be_newer else None)
        return None


def _check_module(scene: Scene, keys: RewardKeys, module: Module, file: str) -> None:
    name = scene.value(keys.name)
    if not isinstance(name, str):
        return
    if module.lacks(name):
        _report_name(scene, keys, module, f"{file} does not define {quoted(name)}", name)
        return
    call = paths.reward_manager(scene) if "scoring" in scene.facts else "one position"
    if not scene.is_stock or call is None:
        return
    function, found = module.function(name), len(scene.diagnostics)
    for part in (_check_call, _check_type, _check_result, _check_filter):
        if len(scene.diagnostics) == found:
            scene.attempt(part, keys, module, function, call)


def _report_name(scene: Scene, keys: RewardKeys, module: Module, message: str, name: str) -> None:
    public = [each for each in module.functions if not each.startswith("_")]
    likely = "compute_score" if "compute_score" in public else public[0] if len(public) == 1 else None
    meant = closest(name, public) or likely
    remedy = f"its functions are {quoted(*public)}" if public else "define it at the top level of the file"
    fix = None
    if meant and scene.facts["reward"].get("name_follows_colon"):
        remedy = f"end `{keys.path}` with `:{meant}`"
    elif meant:
        remedy, fix = f"did you mean `{keys.name}={meant}`?", Fix("set", keys.name, meant)
    scene.report(REWARD_NAME, message, [keys.name, keys.path], remedy, fix=fix)


def _check_call(scene: Scene, keys: RewardKeys, _module: Module, function: Function, call: str) -> None:
    facts = scene.facts["reward"]
    if isinstance(function, ast.AsyncFunctionDef) and not _holds(scene, facts["awaits"]):
        message = f"`{function.name}` is `async`, but {scene.config.profile.id} does not await it here"
        scene.report(REWARD_SIGNATURE, message, [keys.path, keys.name], "make it a plain function")
        return
    positions, names = _CALLS[call]
    if call == "keywords" and _holds(scene, facts["passes_router"]):
        names += _ROUTER_NAMES
    sections = [keys.kwargs, *(["reward_model.reward_kwargs"] if call == "plural keywords" else [])]
    extras = {str(name): f"{section}.{name}" for section in sections for name in _names_in(scene, section)}
    if not (fault := syntax.call_fault(function, positions, [*names, *extras])):
        return
    complaint, culprits = fault
    passed = quoted(*names) if names else f"{positions} argument{'s' * (positions > 1)} by position"
    passed += f", and {quoted(*extras)} from `{keys.kwargs}`" if extras else ""
    message = f"`{function.name}` is called with {passed}, but it {complaint}"
    blamed = [extras[name] for name in culprits if name in extras]
    remedy = _remedy_for_call(function, keys, call, names, bool(blamed))
    scene.report(REWARD_SIGNATURE, message, [*blamed, keys.path, keys.name], remedy)


def _holds(scene: Scene, condition: bool | Mapping[str, object]) -> bool:
    """A condition is a constant, or the values of which one must apply."""
    if isinstance(condition, bool):
        return condition
    return any(scene.value(key) == value for key, value in condition.items())


def _names_in(scene: Scene, key: str) -> list[object]:
    section = scene.written(key)
    return list(section) if isinstance(section, Mapping) else []


def _remedy_for_call(function: Function, keys: RewardKeys, call: str, names: tuple[str, ...], is_extra: bool) -> str:
    own = syntax.parameters(function)
    if is_extra:
        return f"its parameters are {quoted(*own)}"
    if call == "one position" and len(set(own) & set(_VERL_NAMES)) > 1:
        return "that is verl's signature; EasyR1 passes maps with `response`, `response_length` and `ground_truth`"
    if call == "one position":
        return f"take the samples as the first parameter, and give the others defaults or values in `{keys.kwargs}`"
    wanted = f"write `def {function.name}({', '.join(names or _VERL_NAMES)}, **kwargs)`"
    if own and own[0].startswith("reward_input"):
        return f"that is EasyR1's signature; {wanted}"
    return f"{wanted}, and give any other parameter a default or a value in `{keys.kwargs}`"


def _check_type(scene: Scene, keys: RewardKeys, module: Module, function: Function, call: str) -> None:
    if call != "one position":
        return
    key = scene.facts["reward"].get("type_key")
    declared = scene.value(key) if key else module.constant("REWARD_TYPE", "batch")
    shape, blamed = syntax.shape_of(function), list(filter(None, [key, keys.path]))
    if declared not in ("batch", "sequential"):
        if not key:
            message = f"the reward file's `REWARD_TYPE` is {quoted(declared)}, which EasyR1 refuses at the first reward"
            scene.report(REWARD_TYPE, message, blamed, "use `batch` or `sequential`")
    elif shape and shape != declared:
        written, passed = ("a list of samples", "one") if shape == "batch" else ("one sample", "a list")
        message = (
            f"`{function.name}` is written for {written}, but the reward type is `{declared}`, so it gets {passed}"
        )
        remedy = f"set `{key}={shape}`" if key else f'set `REWARD_TYPE = "{shape}"` in the reward file'
        scene.report(REWARD_TYPE, message, blamed, remedy, fix=Fix("set", key, shape) if key else None)


def _check_result(scene: Scene, keys: RewardKeys, _module: Module, function: Function, call: str) -> None:
    if call == "four positions":
        return
    field = scene.facts["reward"]["score_field"]
    for result in syntax.results(function):
        fields = syntax.literal_keys(result)
        if fields is not None and field not in fields:
            found = f"a map of {quoted(*fields)}" if fields else "an empty map"
        elif call == "one position" and syntax.is_number(result):
            found = "a bare number"
        else:
            continue
        message = f"`{function.name}` gives {found} at line {result.lineno}, but the trainer reads its field `{field}`"
        # With several ways out, this one may never be taken.
        is_certain = len(syntax.returned(function)) == 1
        remedy = f'give `{{"{field}": ...}}` for each sample'
        scene.report(REWARD_RESULT, message, [keys.path], remedy, severity=None if is_certain else "warning")
        return


def _check_filter(scene: Scene, keys: RewardKeys, _module: Module, function: Function, _call: str) -> None:
    facts = scene.facts.get("filter")
    if not facts or not all(map(scene.value, facts["switches"])) or any(map(scene.value, facts.get("replaced_by", ()))):
        return
    key, field = facts["key"], scene.value(facts["key"])
    if not isinstance(field, str) or field in facts.get("always", ()):
        return
    for result in syntax.results(function):
        fields = facts.get("of_a_number") if syntax.is_number(result) else syntax.literal_keys(result)
        if fields and field not in fields:
            gives = f"`{function.name}` gives only {quoted(*fields)} at line {result.lineno}"
            severity: Severity | None = None if len(syntax.returned(function)) == 1 else "warning"
            message = f"`{key}` filters groups by {quoted(field)}, but {gives}"
            remedy = "name one of those, or add the field to the result"
            scene.report(REWARD_RESULT, message, [key, keys.path], remedy, severity=severity)
            return
