"""Whether a name is a rule's code or a key, and its explanation."""

import re

from verlc.core.errors import InputError
from verlc.lint.registry import advice_for, known_codes
from verlc.tools.explain.keys import KeyExplanation, explain_key
from verlc.tools.explain.lookup import match_key
from verlc.tools.explain.rules import RuleExplanation, explain_rule
from verlc.upstream.profiles import load_profile, newest_profiles


def explain(name: str, profile: str | None) -> KeyExplanation | RuleExplanation:
    """`name` may also be a whole override."""
    profiles = [load_profile(profile)] if profile else newest_profiles()
    name = re.split("[=:]", name)[0].strip().lstrip("+~")
    if name in known_codes():
        return explain_rule(name)
    if "-" in name and "." not in name:
        raise InputError(f"there is no rule `{name}`", advice_for(name))
    return explain_key(*match_key(name, profiles))
