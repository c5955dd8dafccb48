"""The keys that the user set: their new names, their prefixes, and those that the target lacks or passes over."""

from verlc.core.diagnostics import errors_in
from verlc.core.trees import MISSING
from verlc.frontend.omegaconf.interpolate import ABSENT
from verlc.lint.faults import shown
from verlc.lint.rules.ignored.idle import DEAD_KEY, OVERWRITTEN_KEY, claim_on, is_revived
from verlc.lint.rules.ignored.written import Written, stock_value
from verlc.tools.migrate import forks
from verlc.tools.migrate.passage import Change, Field, Passage
from verlc.tools.migrate.route import matches
from verlc.tools.migrate.rules import holds
from verlc.upstream.config import Setting
from verlc.upstream.profiles.history import explain_absence
from verlc.upstream.verl.compose.engines import engines

_UNREAD = (DEAD_KEY, OVERWRITTEN_KEY)


def rename(passage: Passage) -> None:
    route = passage.route
    for field in list(passage.carried()) if passage.source.role != "other" else ():
        if (new := route.key(field.key)) != field.key:
            passage.rename(field, new, "exact", f"it has another name in {route.target.id}")


def choose_engine(passage: Passage) -> list[str]:
    """The flags that take the place of a config group which the target lacks."""
    target = passage.route.target
    if target.system != "verl" or passage.source.role != "trainer":
        return []
    group = target.overlay("compose")["engine_group"]
    if group not in passage.settings:
        return []
    field, known = passage.fields[group], engines(target)
    engine = next((engine for engine in known if engine.name == field.value), None)
    if engine is None:
        passage.note(group, "unsupported", f"{target.id} has no engine `{shown(field.value)}`")
    elif engine.group is None:
        passage.remove(field, "exact", f"{target.id} chooses this engine by its config, `{engine.primary}`")
        return engine.words_from(known[0])
    return []


def mend(passage: Passage) -> None:
    """Give each word the prefix that Hydra now needs, and take out what the target has no place for."""
    route = passage.route
    absent: dict[str, Field] = {}
    is_stock_now = f"{route.target.id} has it among its defaults, so the `+` goes"
    for found in passage.arrival.diagnostics:
        key = found.keys[0] if found.keys else ""
        if not (fields := list(passage.carried(key))) or found.severity != "error":
            continue
        takes_plus = route.is_unlisted(key) or (found.fix is not None and found.fix.to == f"+{key}")
        if found.code == "key-exists":
            _change_sign(passage, fields, key, "", is_stock_now)
        elif found.code == "unknown-key" and takes_plus:
            _change_sign(passage, fields, key, "+", f"{route.target.id} has no default for it, so it takes a `+`")
        elif found.code in ("unknown-key", "unknown-field", "cannot-delete"):
            absent |= {field.key: field for field in fields}
    # Hydra lets a file, or `++`, add any key, so these raise no error.
    added = {setting.key for setting in passage.target.settings if setting.action == "add"}
    for field in passage.carried() if passage.source.role == "trainer" else ():
        is_lost = field.target in added and passage.settings[field.key].action == "set" and field.action != "changed"
        if is_lost and field.target and not (route.is_unlisted(field.target) or route.is_open(field.target)):
            absent[field.key] = field
    # Nor does a `+` on a default of null, which would hide a later rename.
    with_plus = {word.text[1:].partition("=")[0] for word in passage.arrival.launch.words if word.text[:1] == "+"}
    for setting in passage.target.settings:
        fields = [field for field in passage.carried(setting.key) if passage.settings[field.key].action == "add"]
        if fields and setting.action == "set" and setting.key in with_plus:
            _change_sign(passage, fields, setting.key, "", is_stock_now)
    for field in absent.values():
        passage.remove(field, *_loss_of(passage, field))


def _change_sign(passage: Passage, fields: list[Field], key: str, sign: str, reason: str) -> None:
    passage.pending.append(Change("rename", key, key, sign))
    for field in fields:
        if field.action == "kept":
            passage.note(field.key, "exact", reason, action="changed")


def _loss_of(passage: Passage, field: Field) -> tuple[str, str]:
    """What it means to go without a key."""
    route, setting = passage.route, passage.settings[field.key]
    lacks = f"{route.target.id} has no such key"
    if setting.action != "delete" and (forks.is_own(field.key, route) or is_revived(field.key, passage.source)):
        return forks.loss_of(field.key, passage) if route.source.base else ("unsupported", lacks)
    if setting.action == "delete" or field.key.endswith("._target_"):
        return "informational", lacks
    is_unread = any(found.code == "unread-key" and field.key in found.keys for found in passage.faults)
    is_stale = setting.action == "add" and passage.source.is_stock and _is_outdated(field.key, passage)
    if is_unread or is_stale or claim_on(setting, passage.written):
        return "ignored-upstream", f"{lacks}, and in {route.source.id} it has no effect on this job"
    if _restates_default(passage, field):
        return "informational", f"{lacks}; the value is only {(route.source.base or route.source).id}'s default"
    for step, entry in route.entries("absent"):
        if matches(field.key, entry["keys"]) and holds(entry.get("when"), passage.source, route, step) is not False:
            return entry["class"], f"{lacks}; {entry['says']}"
    return "unsupported", f"{lacks}, and verlc knows of none that does its job"


def _restates_default(passage: Passage, field: Field) -> bool:
    """The release's own, since a default that a fork has changed is a choice like any other."""
    source = passage.route.source
    default = stock_value(source.base or source, field.key.split("."))
    return default is not ABSENT and default in (field.value, passage.settings[field.key].value)


def _is_outdated(key: str, passage: Passage) -> bool:
    absence = explain_absence(key, passage.route.source)
    return absence is not None and not absence.sentence.startswith("added")


def follow_defaults(passage: Passage) -> None:
    """A dump spells out classes and nulls that are only the source's way to say "as usual"."""
    refused = {found.keys[0] for found in errors_in(passage.arrival.diagnostics) if found.keys}
    for field in list(passage.carried()):
        is_filler = field.key.endswith("._target_") or (field.value is None and field.target in refused)
        if field.target and is_filler and _restates_default(passage, field):
            new = stock_value(passage.route.target, field.target.split("."))
            if new not in (ABSENT, MISSING, field.value):
                passage.set(
                    field.key, field.target, new, "informational", "it was the default, and is now the target's"
                )


def drop_revived(passage: Passage) -> None:
    """A key that the source passes over would change the run if the target acted on it."""
    there, source = Written(passage.target), passage.route.source.id
    for field in list(passage.carried()) if passage.source.is_stock else ():
        before = _is_valued(passage, field, there) and claim_on(passage.settings[field.key], passage.written)
        if before and before[0].rule in _UNREAD and not before[1] and not claim_on(_arrived(field), there):
            reason = f"{source} passes over it, but {passage.route.target.id} would not; put it back if you meant it"
            passage.remove(field, "ignored-upstream", reason)


def move_unread(passage: Passage) -> None:
    """A key that acts in the source, and that the target accepts but passes over."""
    there, release = Written(passage.target), passage.route.target.id
    for field in list(passage.carried()):
        after = _is_valued(passage, field, there) and claim_on(_arrived(field), there)
        if not after or not field.target or after[0].rule not in _UNREAD:
            continue
        claim, is_harmless = after
        twin = claim.twin_of(field.target)
        if claim_on(passage.settings[field.key], passage.written) and not is_revived(field.key, passage.source):
            passage.note(field.key, "ignored-upstream", "it has no effect on this job in either release")
        elif twin and "rename" in claim.entry and not is_harmless:
            is_exact = claim.entry["rename"] == "safe"
            reason = f"{release} goes by `{twin}` instead" + ("" if is_exact else ", which may act more widely")
            passage.rename(field, twin, "exact" if is_exact else "approximate", reason)
        else:
            says = claim.entry["says"].format(twin=twin, applies=shown(twin and passage.target.get(twin)))
            is_harmless = is_harmless or _restates_default(passage, field)
            passage.note(field.key, "informational" if is_harmless else "approximate", f"in {release} it {says}")


def _is_valued(passage: Passage, field: Field, there: Written) -> bool:
    return field.key in passage.source.values and field.target in there.config.values


def _arrived(field: Field) -> Setting:
    return Setting(field.target or "", field.target_value, field.position)
