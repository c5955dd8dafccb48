"""Keys that a release knows and yet passes over, as the entries of its `ignored.toml` describe them."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from verlc.core.diagnostics import Diagnostic, Fix, Rule, Severity
from verlc.core.suggest import closest
from verlc.core.unknown import is_unknown
from verlc.lint.expression import Expressions
from verlc.lint.faults import BadValueError, UndecidableError, either, shown
from verlc.lint.reader import Reader
from verlc.lint.rules.ignored.written import Written, outwards
from verlc.upstream.compose.entries import upstream_name
from verlc.upstream.config import Config, Setting
from verlc.upstream.profiles import Profile

DEAD_KEY = Rule(
    "dead-key",
    "warning",
    """The release accepts a key, but nothing on this launch's path acts on it.

    The key is in the release's defaults, so it is accepted, but nothing on this launch's path acts on it. verl 0.9
    still takes `custom_reward_function.path`, yet reads only `reward.custom_reward_function.path`
    (`verl/trainer/ppo/reward.py`), so the job trains on the built-in scorer.

    Which keys are dead depends on the release, the trainer, the engine and the entry point. One that has the value
    which applies anyway is `info`. `--fix` renames it where its successor is certain.""",
)
OVERWRITTEN_KEY = Rule(
    "overwritten-key",
    "warning",
    """Upstream replaces a key's value with one of its own.

    Upstream works this key out from others once the config is loaded, and discards your value. EasyR1 copies the KL
    settings from `algorithm` to the actor (`verl/trainer/config.py`). Both systems replace the optimizer's step
    count with the length of the run, except under verl's fully asynchronous trainer, whose schedule needs the count
    from you.""",
)
SHADOWED_KEY = Rule(
    "shadowed-key",
    "warning",
    """Another key takes precedence over the one that is set.

    Two keys govern one thing, and the other one wins. verl uses `clip_ratio` only where `clip_ratio_low` or
    `clip_ratio_high` is null (`verl/trainer/ppo/core_algos.py`). Both are 0.2 by default, so `clip_ratio` alone
    changes nothing.""",
)
INACTIVE_KEY = Rule(
    "inactive-key",
    "warning",
    """A key belongs to a feature that this job does not turn on.

    The key tunes a feature that is off, such as a KL coefficient without KL or a LoRA alpha without a rank. verl
    adds the KL loss only under `use_kl_loss` (`verl/workers/utils/losses.py`), which is off by default.

    It is a warning where the job never mentions the switch, and `info` where the job itself turns the feature off.""",
)
SILENT_FALLBACK = Rule(
    "silent-fallback",
    "warning",
    """Upstream takes a name that it does not know for the default.

    Upstream compares this value with the names that it knows, and takes the default branch for any other. EasyR1
    trains with its ordinary clipped loss when `loss_type` is misspelt (`verl/trainer/core_algos.py`), and logs
    nothing about it.""",
)

_RULES = {
    "dead": DEAD_KEY,
    "overwritten": OVERWRITTEN_KEY,
    "shadowed": SHADOWED_KEY,
    "inactive": INACTIVE_KEY,
    "fallbacks": SILENT_FALLBACK,
}


class Claim(NamedTuple):
    """What one entry says of one key or section."""

    rule: Rule
    entry: Mapping[str, Any]
    key: str
    twin: str | None
    """The key or section that acts in its place."""

    def twin_of(self, key: str) -> str | None:
        return self.twin and self.twin + key[len(self.key) :]


def check(written: Written) -> list[Diagnostic]:
    claims = claims_of(written.config.profile)
    groups: dict[tuple[str, str], list[tuple[Claim, Setting]]] = defaultdict(list)
    for key, setting in written.settings.items():
        for claim in (claim for outer in outwards(key) for claim in claims.get(outer, ())):
            if _applies(claim, setting, written):
                # A key with a twin has a fix of its own. The others of an entry share one cause.
                groups[claim.entry["id"], claim.key if claim.twin else ""].append((claim, setting))
                break
    found = []
    for group in groups.values():
        written.explained(setting for _, setting in group)
        found += _judge(group, written)
    return found


def claim_on(setting: Setting, written: Written) -> tuple[Claim, bool] | None:
    """Why the release would pass over a setting, and whether that is harmless."""
    claims = claims_of(written.config.profile)
    for claim in (claim for outer in outwards(setting.key) for claim in claims.get(outer, ())):
        if _applies(claim, setting, written):
            return claim, _is_harmless(claim, setting, written)
    return None


def is_revived(key: str, config: Config) -> bool:
    """Whether a key that the stock trainer passes over is read by this launch's entry point or fork."""
    if config.is_stock:
        return False
    from verlc.lint.rules.ignored.own_code import OwnCode

    claims, code = claims_of(config.profile), OwnCode(config)
    return any(
        upstream_name(config.launch.module) in claim.entry.get("unless_run", ())
        or any(map(code.uses, [claim.key.rpartition(".")[2], *claim.entry.get("revived_by", ())]))
        for outer in outwards(key)
        for claim in claims.get(outer, ())
    )


@cache
def claims_of(profile: Profile) -> dict[str, list[Claim]]:
    path, claims = expressions(profile).path, defaultdict(list)
    for kind, rule in _RULES.items():
        for entry in profile.overlay("ignored").get(kind, ()):
            for key, twin in {**dict.fromkeys(entry.get("keys", ())), **entry.get("twins", {})}.items():
                claims[path(key)].append(Claim(rule, entry, path(key), twin and path(twin)))
    return dict(claims)


@cache
def expressions(profile: Profile) -> Expressions:
    return Expressions(profile.overlay("ignored")["names"])


def _holds(condition: str, written: Written) -> bool | None:
    """None if it cannot be told."""
    reader = Reader(written.view)
    try:
        answer = bool(expressions(written.config.profile)[condition].evaluate(reader))
    except (BadValueError, UndecidableError):
        return None
    return None if written.view.may_be_overridden(reader.seen) else answer


def _applies(claim: Claim, setting: Setting, written: Written) -> bool:
    entry, config = claim.entry, written.config
    if setting.key.rpartition(".")[2] in entry.get("except", ()):
        return False
    if upstream_name(config.launch.module) in entry.get("unless_run", ()):
        return False
    if claim.rule is INACTIVE_KEY and setting.action == "add" and setting.key != claim.key:
        return False  # It may well be a typo, which would outlast turning the section on.
    if entry.get("trainer_only") and config.role != "trainer":
        return False
    if "choices" in entry and (is_unknown(value := written.value(setting)) or value in entry["choices"]):
        return False
    return "when" not in entry or bool(_holds(entry["when"], written))


def _judge(group: list[tuple[Claim, Setting]], written: Written) -> list[Diagnostic]:
    group = [(claim, setting) for claim, setting in group if _is_worth_saying(claim, setting, written)]
    harmful = [(claim, setting) for claim, setting in group if not _is_harmless(claim, setting, written)]
    if not group or _may_act_in_own_code(harmful, written.config, group[0][0].entry):
        return []
    claim, first = (harmful or group)[0]
    settings = [first, *(setting for _, setting in group if setting is not first)]
    twin = claim.twin_of(first.key)
    predicate = claim.entry["says"].format(twin=twin, applies=shown(twin and written.config.get(twin)))
    help, fix = _remedy(claim, settings, written, is_harmful=bool(harmful))
    keys = [setting.key for setting in settings]
    message = written.sentence(settings, predicate)
    severity: Severity = "warning" if harmful else "info"
    return [claim.rule.at(first.position, message, keys=keys, help=help, fix=fix, severity=severity)]


def _is_worth_saying(claim: Claim, setting: Setting, written: Written) -> bool:
    """A whole config file lists every key, so its defaults and the parts that it switches off are no news."""
    if written.is_passed_on(setting.key):
        return False
    if not written.is_in_file(setting) or written.config.fragment:
        return True
    return not (_is_harmless(claim, setting, written) or written.is_default(setting))


def _is_harmless(claim: Claim, setting: Setting, written: Written) -> bool:
    """Whether the job trains as its author must expect all the same."""
    entry, value, twin = claim.entry, written.value(setting), claim.twin_of(setting.key)
    if value is None or ("harmless" in entry and _holds(entry["harmless"], written) is not False):
        return True
    if "switch" in entry and written.view.written_at(expressions(written.config.profile).path(entry["switch"])):
        return True
    if twin:
        applies = written.config.get(twin)
        is_undecided = is_unknown(applies) or written.view.is_excused(twin)
        return value == applies or is_undecided or (is_unknown(value) and applies is not None)
    states_a_wish = "switch" in entry or entry.get("default_matters")
    return is_unknown(value) or (not states_a_wish and written.is_default(setting))


def _may_act_in_own_code(harmful: list[tuple[Claim, Setting]], config: Config, entry: Mapping[str, Any]) -> bool:
    if not harmful:
        return not config.is_stock  # Mere advice is not worth a search.
    if config.is_stock and not config.launch.document and not entry.get("plugins"):
        return False
    from verlc.lint.rules.ignored.own_code import OwnCode

    code = OwnCode(config, plugins_for=harmful[0][1].key if entry.get("plugins") else None)
    names = [claim.key.rpartition(".")[2] for claim, _ in harmful]
    return not code.is_in_sight or any(map(code.uses, [*names, *entry.get("revived_by", ())]))


def _remedy(claim: Claim, settings: list[Setting], written: Written, *, is_harmful: bool) -> tuple[str, Fix | None]:
    entry, key, value = claim.entry, settings[0].key, written.value(settings[0])
    if "choices" in entry:
        if meant := closest(str(value), entry["choices"]):
            return f"did you mean `{meant}`?", Fix("set", key, meant)
        return "choose " + either(f"`{choice}`" for choice in entry["choices"]), None
    twin = claim.twin_of(key)
    if twin and claim.twin and "rename" in entry and not any(_is_set(claim, each, written) for each in settings):
        absent = [claim.twin_of(each.key) not in written.config.values for each in settings]
        plus = "+" if all(absent) else "++" if any(absent) else ""
        renaming = Fix("rename", claim.key, plus + claim.twin, safe=entry["rename"] == "safe")
        return entry.get("help", f"set `{'+' * absent[0]}{twin}` instead"), renaming
    # A switch may be flipped from outside the script, and then the key is wanted again.
    is_removable = claim.rule in (DEAD_KEY, OVERWRITTEN_KEY) and len(settings) == 1 and not entry.get("keep")
    is_never_read = not ("when" in entry or entry.get("plugins") or written.config.launch.document)
    fix = Fix("remove", key, safe=is_never_read and not is_harmful) if is_removable else None
    if twin and "help" not in entry:
        return f"remove it, and keep the value that you want in `{twin}`", fix
    return entry.get("help", "remove it"), fix


def _is_set(claim: Claim, setting: Setting, written: Written) -> bool:
    twin = claim.twin_of(setting.key)
    return any(other.key == twin for other in written.config.settings)
