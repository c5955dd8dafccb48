"""The sections that upstream builds from their `_target_`: bad targets, unknown fields and mandatory values."""

from collections.abc import Mapping
from typing import Any

from verlc.core.diagnostics import Fix, Rule
from verlc.core.suggest import closest_key, did_you_mean
from verlc.core.trees import MISSING, flatten, is_under
from verlc.core.unknown import is_unknown
from verlc.lint.checks.engine import checkers, context_if
from verlc.lint.checks.value_types import coercion_fault
from verlc.lint.errors import AbsentError, BadValueError, UndecidableError, mistyped, shown, unset
from verlc.lint.fault_table import BuiltSection, MapConversion, fault_table
from verlc.lint.reader import Reader
from verlc.lint.view import CheckInfo, Node, View, class_and_bases

BAD_TARGET = Rule(
    "bad-target",
    "error",
    """A section's `_target_` is gone, or names no class that fits the section.

    verl turns each section that has a `_target_` into the class that it names (`verl/utils/config.py`). If the key
    is deleted, or names a class that is absent or has other fields, the job stops when the section is converted.""",
)
UNKNOWN_FIELD = Rule(
    "unknown-field",
    "error",
    """An added key is no field of the class that its section becomes.

    Hydra lets `+` add any key, but verl turns this section into a dataclass (`verl/utils/config.py`), whose
    constructor refuses a field that it does not have.""",
)

TARGET = "_target_"
# Hydra takes these for itself. The last three change how the class is called, so nothing can be said of it.
_CALL_OPTIONS = ("_convert_", "_partial_", "_recursive_", "_args_")


def build(view: View) -> None:
    """Find the nodes of each section that this config has upstream build."""
    for section in fault_table(view.config.profile).get("sections", {}).values():
        if section.get("by", "trainer") not in checkers(view.config):
            continue
        view.running = CheckInfo(section["source"], section=section["key"])
        context = context_if(section.get("when"), view)
        if context is None or view.may_be_overridden(context):
            continue
        try:
            _Builder(view, section, context).start()
        except BadValueError as fault:
            view.reject(fault, context)
        except UndecidableError:
            pass
    if view.config.role == "derived":
        _skip_unbuilt(view)
    for node in view.nodes.values():
        if node.dataclass and not node.content.keys() <= view.classes[node.dataclass]["fields"].keys():
            view.running = node.built_by
            _check_fields(view, node, node.dataclass)


def check_mandatory(view: View) -> None:
    for key, node in view.unset:
        if view.config.role == "derived" and not node.dataclass:
            continue  # Only the project's own code knows whether it builds a class of its own.
        view.running = node.built_by
        view.reject(unset(key), node.context)


def _skip_unbuilt(view: View) -> None:
    """If an entry point's own config adds keys that a class lacks, it has its own workers and never builds it."""
    origins, first = view.config.origins, {setting.key: setting for setting in reversed(view.config.settings)}
    overridden = (each for key, each in first.items() if key in origins and origins[key].kind == "override")
    words = {each.key for each in overridden if each.action == "add" and each.position == origins[each.key].position}
    for node in view.nodes.values():
        for extra in _unknown_fields(view, node, node.dataclass) if node.dataclass else ():
            if any(is_under(key, extra) and key not in words for key in origins):
                view.skip([next(outer for outer in view.nodes if extra.startswith(f"{outer}."))])


class _Builder:
    def __init__(self, view: View, section: BuiltSection, context: tuple[str, ...]) -> None:
        self.view = view
        self.section = section
        self.context = context
        self.profile = view.config.profile

    def start(self) -> None:
        key = self.section["key"]
        content = Reader(self.view).read(key)
        if not isinstance(content, Mapping):
            raise mistyped(key, content, "a section")
        if "dataclass" in self.section:
            self._add(key, content, self.section["dataclass"], coerced=True)
        elif TARGET in content:
            self._instantiate(key, content)
        else:
            complaint = "is gone, so upstream cannot build the section"
            raise AbsentError(BAD_TARGET, f"{key}.{TARGET}", complaint, "keep the key")

    def _instantiate(self, key: str, content: Mapping[str, Any]) -> None:
        target = content[TARGET]
        aliases = self.profile.facts("dataclasses")["aliases"]
        dataclass = aliases.get(target) if isinstance(target, str) else None
        is_forks_own = self.profile.base and not self.view.written_at(f"{key}.{TARGET}")
        if dataclass is None and not is_forks_own and not (isinstance(target, str) and _may_be_users_class(target)):
            help = did_you_mean(str(target), aliases, "leave it at its default")
            complaint = f"is `{shown(target)}`, which names no config class"
            self.view.reject(BadValueError(BAD_TARGET, f"{key}.{TARGET}", complaint, help), self.context)
        is_plain_call = content.keys().isdisjoint(_CALL_OPTIONS[1:])
        self._add(key, content, dataclass if is_plain_call else None)

    def _add(self, key: str, content: Mapping[str, Any], dataclass: str | None, coerced: bool = False) -> None:
        spelling = self.section.get("spelling", {}) if key == self.section["key"] else {}
        dataclass = dataclass if dataclass in self.view.classes else None  # A fork may lack it.
        node = Node(key, content, dataclass, self.context, spelling, coerced, self.view.running)
        self.view.nodes[key] = node
        for name in class_and_bases(self.profile, dataclass) if dataclass else ():
            self.view.instances[name].append(node)
        fields = self.view.classes[dataclass]["fields"] if dataclass and coerced else {}
        left_out: dict[str, Any] = {name: {} for name, field in fields.items() if "class" in field}
        for name, value in ({**left_out, **content} if left_out else content).items():
            if name in fields:
                self._coerce(f"{key}.{name}", value, fields[name], node)
            elif isinstance(value, (dict, list)) or value == MISSING:
                self._walk(f"{key}.{name}", value, node)

    def _coerce(self, key: str, value: Any, field: Mapping[str, Any], node: Node) -> None:
        if "class" in field and isinstance(value, dict):
            self._add(key, value, field["class"], coerced=True)
        elif fault := coercion_fault(key, value, field):
            self.view.reject(fault, self.context)
        elif value != MISSING:
            self._walk(key, value, node)

    def _walk(self, key: str, value: Any, node: Node) -> None:
        if value == MISSING or (isinstance(value, list) and MISSING in value):
            self.view.unset.append((key, node))
        elif not isinstance(value, dict):
            return
        elif TARGET in value:
            self._instantiate(key, value)
        elif conversion := self._conversion(key, node):
            if conversion.get("coerced") and not node.coerced:
                # Hydra resolves the whole map before the class's own code can fill in defaults.
                self.view.unset += [(f"{key}.{name}", node) for name, leaf in flatten(value).items() if leaf == MISSING]
            self._add(key, value, conversion["to"], conversion.get("coerced", False))
        else:
            for name, item in value.items():
                self._walk(f"{key}.{name}", item, node)

    def _conversion(self, key: str, node: Node) -> MapConversion | None:
        """How a class's own code makes a dataclass of a plain map that it holds."""
        path = key[len(node.key) + 1 :]
        for conversion in fault_table(self.profile).get("conversions", {}).values():
            is_for_class = conversion["dataclass"] == node.dataclass and path != conversion.get("excluding")
            if is_for_class and conversion["field"] in (path, f"{path.rpartition('.')[0]}.*"):
                return conversion
        return None


def _may_be_users_class(target: str) -> bool:
    return is_unknown(target) or ("." in target.strip(".") and not target.startswith("verl."))


def _bare(dataclass: str) -> str:
    return dataclass.rpartition(".")[2]


def _unknown_fields(view: View, node: Node, dataclass: str) -> list[str]:
    known = [*view.classes[dataclass]["fields"], *node.spelling.values(), TARGET, *_CALL_OPTIONS]
    return [f"{node.key}.{name}" for name in node.content if name not in known and not is_unknown(name)]


def _check_fields(view: View, node: Node, dataclass: str) -> None:
    unknown = _unknown_fields(view, node, dataclass)
    target = f"{node.key}.{TARGET}"
    stock = [key for key in unknown if not view.written_at(key)]
    if stock and TARGET in node.content and view.written_at(target):
        complaint = f"names `{_bare(dataclass)}`, which has no field for `{stock[0]}`"
        view.reject(BadValueError(BAD_TARGET, target, complaint, "leave it at its default"), node.context)
        view.skip([node.key])
    engine = view.config.profile.release["engine_group"]
    for key in unknown:
        sibling = _sibling_with(view, dataclass, key.removeprefix(f"{node.key}."))
        if view.is_skipped(key) or (sibling and (view.is_skipped(engine) or view.may_be_overridden([engine]))):
            continue
        complaint = f"is not a field of `{_bare(dataclass)}`, which upstream builds from that section"
        if sibling:
            help, fix = f"it belongs to `{sibling}`; remove it, or choose another `{engine}`", Fix("remove", key)
        else:
            help, fix = _where_it_belongs(view, key)
        view.reject(BadValueError(UNKNOWN_FIELD, key, complaint, help, fix), node.context)


def _sibling_with(view: View, dataclass: str, field: str) -> str | None:
    """Another engine's class for the same section that does have this field."""
    bases = [base for base in view.classes[dataclass]["bases"] if view.classes.get(base, {}).get("bases")]
    for other, facts in view.classes.items():
        if field in facts["fields"] and any(base in bases for base in facts["bases"]):
            return _bare(other)
    return None


def _where_it_belongs(view: View, key: str) -> tuple[str, Fix]:
    added = {setting.key for setting in view.config.settings if setting.action == "add"}
    stock = [known for known in view.config.values if known not in added and view.source_of(known) not in added]
    fields = [
        f"{node.key}.{node.spelling.get(name, name)}"
        for node in view.nodes.values()
        if node.dataclass
        for name in view.classes[node.dataclass]["fields"]
    ]
    section, _, name = key.rpartition(".")
    initials = f"{section}.{''.join(word[:1] for word in name.split('_'))}"  # As `lr` is to `learning_rate`.
    meant = initials if "_" in name and initials in fields else closest_key(key, dict.fromkeys([*stock, *fields]))
    if meant is None:
        return "remove it; `+` adds a key to the config, but not to the class", Fix("remove", key)
    if meant in stock:
        is_a_word = key in view.config.origins and view.config.origins[key].kind == "override"
        return f"did you mean `{meant}`?" + " It exists already, so drop the `+`" * is_a_word, Fix("rename", key, meant)
    return f"did you mean `{meant}`?", Fix("rename", key, f"+{meant}")
