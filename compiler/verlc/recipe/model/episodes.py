"""Episodes of several turns, in which tools or an environment reply to the policy."""

from typing import Literal, get_args

from pydantic import JsonValue

from verlc.recipe.model.base import Count, Positive, Section, Text

Agent = Literal["tool_agent", "single_turn_agent"]
AGENTS = get_args(Agent)


class McpServer(Section):
    """A program that serves tools over its standard input and output."""

    command: Text
    """The program."""
    args: list[str] = []
    """Its arguments."""
    env: dict[str, str] = {}
    """Environment variables for it."""


class Episodes(Section):
    """`sampling.max_response_tokens` limits a whole episode, with the replies in it."""

    tool_config_path: Text | None = None
    """verl's YAML file of tool classes."""
    function_tool_path: Text | None = None
    """A Python file whose functions have verl's `@function_tool`."""
    functions: list[Text] = []
    """Plain Python functions to offer as tools, each as `FILE.py:NAME` or `pkg://MODULE:NAME`."""
    mcp_servers: dict[str, McpServer] = {}
    """MCP servers whose tools are offered, by a name of your choice."""
    environment: Text | None = None
    """A class with `reset` and `step`, as `FILE.py:NAME` or `pkg://MODULE:NAME`. Each episode has its own instance."""
    environment_config: dict[str, JsonValue] = {}
    """Keyword arguments for that class."""
    format: Text = "hermes"
    """How the model writes a tool call."""
    default_agent: Agent = "tool_agent"
    """For rows without an `agent_name`. `single_turn_agent` answers once, and is shown no tools."""
    max_assistant_turns: Count | None = None
    """The episode ends after this many turns of the policy. The calls in the last one are not run."""
    max_user_turns: Count | None = None
    """The episode ends with the policy's turn that follows this many replies."""
    max_parallel_calls: Count = 1
    """Only this many of a turn's calls are run."""
    max_tool_response_length: Count = 256
    """A tool's reply is cut to this many characters."""
    tool_response_truncate_side: Literal["left", "middle", "right"] = "middle"
    """The part that is cut from a longer reply."""
    timeout_seconds: Positive | None = 60.0
    """A call of a tool or the environment that takes longer counts as failed. Null waits for ever."""
    concurrency: Count = 256
    """The most calls that run at once."""
    turn_rewards: Literal["pass", "add", "only"] = "pass"
    """What happens to the rewards of tools and of the environment. `pass`: the reward function gets them in
    `extra_info`, as in verl. `add`: they are also added to its score, each on the last token of its turn. `only`: they
    are the whole score, and no reward function is called."""
