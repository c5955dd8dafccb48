"""Raising a recipe's tools and turns to verl."""

from pathlib import Path

from verlc.upstream.key_table import TurnLoop
from verlc.upstream.raising.rewards import with_settings
from verlc.upstream.raising.state import HERE, Raising
from verlc.upstream.verl.lower.episodes import AGENT, FUNCTIONS

TOOLS = "verlc_tools.py"
_PLAIN_FUNCTIONS = "episodes.functions"


def put_episodes(job: Raising) -> None:
    """The rows do the rest."""
    loop = _loop_for(job)
    job.values |= {key: values[0] for key, values in loop.when.items()} | loop.needs
    for field, value in loop.fixed.items():
        job.skipped.append(field)
        if field != AGENT and job.get(field) != value:
            reason = "SGLang's loop cuts no reply, runs every call, and finds its parser by the tokenizer"
            job.approximate(reason, field)
    if loop.fixed:
        job.notes.append("SGLang gives a row only the tools in its `extra_info.tools_kwargs`, so fill that in")
    if job.uses("episodes.environment"):
        job.refuse(
            "episodes.environment", "write it as an agent loop, and name that in `rollout.agent.agent_loop_config_path`"
        )
        job.refusals["episodes.environment_config"] = job.refusals["episodes.environment"]
    if job.uses(field := "episodes.mcp_servers"):
        job.refuse(field, "call the server from a tool class, and list that in `episodes.tool_config_path`")
    if job.get(field := "episodes.turn_rewards") != "pass":
        job.refuse(field, "add the `tool_rewards` of `extra_info` to the score in the reward function")
    if not isinstance(job.get(field := "episodes.format"), str):
        job.refuse(field, "it takes only the name of one of its parsers")
    if job.uses(_PLAIN_FUNCTIONS):
        _put_functions(job)


def adapter_text(decorated: str | None, functions: list[str]) -> str:
    """One file for `function_tool_path`, which offers the tools of the file `decorated` and the plain functions."""
    return with_settings(Path(__file__).with_name("tools_adapter.py"), {"decorated": decorated, "functions": functions})


def _loop_for(job: Raising) -> TurnLoop:
    """An agent loop with no key for the default agent would give no tools to the rows that name none."""
    loops = list(job.table.turn_loops.values())
    can_default = AGENT in job.rows or job.known(AGENT) == "single_turn_agent"
    return loops[-1] if can_default else loops[0]


def _put_functions(job: Raising) -> None:
    if FUNCTIONS not in job.rows:
        job.refuse(_PLAIN_FUNCTIONS, "its tools are classes; write them so, or choose a later release")
        return
    functions, decorated = job.known(_PLAIN_FUNCTIONS), job.known(FUNCTIONS)
    job.files[TOOLS] = adapter_text(decorated, functions)
    job.stand_in(TOOLS, _PLAIN_FUNCTIONS, FUNCTIONS)
    job.write(FUNCTIONS, f"{HERE}/{TOOLS}")
    names = [reference.rpartition(":")[2] for reference in functions]
    if decorated or names != sorted(names):
        job.approximate("verl shows the functions to the policy in the order of their names", _PLAIN_FUNCTIONS)
