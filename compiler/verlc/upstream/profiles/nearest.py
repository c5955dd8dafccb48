"""Finding the bundled release that is nearest to a tree, by its facts and never by the version that it states."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from verlc.core.trees import flatten
from verlc.upstream.extract.facts import STOCK_FOLDER, Extraction, digest
from verlc.upstream.profiles.functions import cited_files, release_functions, text_digest
from verlc.upstream.profiles.profile import Profile, bundled_profile, profile_ids

_MAX_NOTES = 20


def match_release(extraction: Extraction) -> dict[str, Any]:
    """The nearest profile's id as `base`, and what a fork's profile holds. A stock tree has no `facts`."""
    facts = extraction.facts
    base = _nearest(facts, is_partial=bool(extraction.unread))
    unread = _no_longer_maps(facts, base) | extraction.unread
    if not unread and _is_stock(facts, base):
        # A wheel may leave out files that the release's repository has.
        cited = cited_files(base).intersection(extraction.code_files)
        if not any(_is_edited(file, extraction, base) for file in sorted(cited)):
            return {"base": base.id, "facts": None}
    notes = [f"`{file}` {why}" for file, why in sorted(unread.items())]
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"{len(notes) - _MAX_NOTES} more parts could not be read"]
    layered = {**_on_top_of(base, facts, unread), "identity": {"digest": digest(facts)}}
    return {"base": base.id, "facts": layered, "gaps": notes}


def edited_functions(extraction: Extraction) -> Mapping[str, Mapping[str, str]]:
    """The functions of each file that differs from the nearest release's, for use without the source."""
    from verlc.upstream.extract.functions import describe_functions

    base = _nearest(extraction.facts, is_partial=bool(extraction.unread))
    files = sorted({*base.facts("syntax"), *extraction.code_files})
    edited = (file for file in files if _is_edited(file, extraction, base))
    return {
        file: extraction.functions.get(file) or describe_functions(extraction.content_of(file), base) for file in edited
    }


def _is_edited(file: str, extraction: Extraction, base: Profile) -> bool:
    if text_digest(extraction.content_of(file)) == release_functions(base).get(file, {}).get(""):
        return False
    return bool(extraction.syntax_of(file) != base.facts("syntax").get(file))


def _nearest(facts: Mapping[str, Any], *, is_partial: bool) -> Profile:
    uses_hydra = "configs" in facts
    own = set(_features(facts.__getitem__, uses_hydra))
    seen = {feature[:2] for feature in own}

    def similarity(profile: Profile) -> float:
        # A file or class that may only have gone unread does not count against a release that has it.
        theirs = {feature for feature in _features(profile.facts, uses_hydra) if not is_partial or feature[:2] in seen}
        return len(own & theirs) / len(own | theirs)

    return max((p for p in map(bundled_profile, profile_ids()) if p.uses_hydra == uses_hydra), key=similarity)


def _no_longer_maps(facts: Mapping[str, Any], base: Profile) -> dict[str, str]:
    """The files that are maps in the base and something else in the fork."""
    if not base.uses_hydra:
        return {}
    own, stock = (part("entry_configs") | {STOCK_FOLDER: part("configs")} for part in (facts.__getitem__, base.facts))
    return {
        f"{folder}/{name}.yaml": "holds no map of keys"
        for folder in own
        for name in own[folder].keys() & _maps(stock.get(folder, {})).keys() - _maps(own[folder]).keys()
    }


def _maps(documents: Mapping[str, Any]) -> dict[str, Any]:
    return {name: config for name, config in documents.items() if isinstance(config["document"], dict)}


def _features(facts: Callable[[str], Any], uses_hydra: bool) -> Iterator[tuple[str, ...]]:
    """Keys count once by name and once with their value, so that a changed default is half a difference."""
    for name, config in facts("configs").items() if uses_hydra else ():
        for key, value in flatten({name: config["document"]}).items():
            yield from (("config", name, key), ("config", name, key, repr(value)))
    for path, described in facts("dataclasses")["classes"].items():
        yield from (("field", path, field) for field in described["fields"])
    yield from (("module", "verl", module) for module in facts("modules") if module.startswith("verl."))


def _is_stock(facts: Mapping[str, Any], base: Profile) -> bool:
    """Whether the tree adds and changes nothing. It may lack things, as wheels leave out recipes and some folders."""
    leftovers = tuple(base.release.get("wheel_leftovers", ()))

    def within(own: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
        kept = (name for name in own if not name.startswith(leftovers))
        return all(name in theirs and json.dumps(own[name]) == json.dumps(theirs[name]) for name in kept)

    return (
        (not base.uses_hydra or json.dumps(facts["configs"]) == json.dumps(base.facts("configs")))
        and within(facts["dataclasses"]["classes"], base.facts("dataclasses")["classes"])
        and within(dict.fromkeys(facts["modules"]), dict.fromkeys(base.facts("modules")))
        and all(within(facts[part], base.facts(part)) for part in ("choices", "entries", "entry_configs"))
    )


def _on_top_of(base: Profile, facts: Mapping[str, Any], unread: Mapping[str, str]) -> dict[str, Any]:
    """The fork's facts, with the base's standing in for what could not be read and for what its overlays name."""
    own, theirs = facts["dataclasses"], base.facts("dataclasses")
    lost_code = any(not file.endswith(".yaml") for file in unread)
    classes = theirs["classes"] | own["classes"]
    if any(described["file"] in unread for described in [*theirs["classes"].values(), *own["classes"].values()]):
        # Fields may have been inherited from the unread file.
        for path in own["classes"].keys() & theirs["classes"].keys():
            classes[path] = _completed(own["classes"][path], theirs["classes"][path])
    layered = {
        **facts,
        "dataclasses": {**theirs, **own, "classes": classes, "aliases": theirs["aliases"] | own["aliases"]},
        "choices": _choices(facts["choices"], base.facts("choices"), lost_code),
        "entries": {name: e for name, e in base.facts("entries").items() if _file_of(name) in unread}
        | facts["entries"],
    }
    if base.uses_hydra:
        layered["configs"] = _documents(facts["configs"], base.facts("configs"), STOCK_FOLDER, unread)
        stock = base.facts("entry_configs")
        layered["entry_configs"] = {
            folder: _documents((stock | facts["entry_configs"]).get(folder, {}), stock.get(folder, {}), folder, unread)
            for folder in sorted({entry["config_folder"] for entry in layered["entries"].values()} - {STOCK_FOLDER})
        }
    return layered


def _choices(own: Mapping[str, Any], stock: Mapping[str, Any], lost_code: bool) -> dict[str, Any]:
    """A set that the fork lacks may be elsewhere under another name, so it takes in each new set that overlaps it."""
    new_sets = [set(own[name]["values"]) for name in own.keys() - stock.keys()]
    choices = dict(own)
    for name, entry in stock.items():
        values = set(entry["values"])
        if name not in own:
            choices[name] = {**entry, "values": sorted(values.union(*(new for new in new_sets if new & values)))}
        elif lost_code:
            choices[name] = {**own[name], "values": sorted(values.union(own[name]["values"]))}
    return choices


def _completed(own: Mapping[str, Any], stock: Mapping[str, Any]) -> dict[str, Any]:
    fields = stock["fields"] | own["fields"]
    unresolved = {
        name: field for name, field in stock["fields"].items() if "class" in field and "class" not in fields[name]
    }
    return {**own, "bases": own["bases"] or stock["bases"], "fields": fields | unresolved}


def _documents(
    own: Mapping[str, Any], stock: Mapping[str, Any], folder: str, unread: Mapping[str, str]
) -> dict[str, Any]:
    lost = [name for name in stock if any(f"{folder}/{name}.yaml/".startswith(f"{path}/") for path in unread)]
    return {**_maps(own), **{name: stock[name] for name in lost}}


def _file_of(module: str) -> str:
    return module.replace(".", "/") + ".py"
