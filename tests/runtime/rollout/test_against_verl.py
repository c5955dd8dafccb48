"""Episodes against verl's own `ToolAgentLoop` and reward manager, with the same tools and a scripted policy."""

import asyncio
import json
import random
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
import torch
from omegaconf import OmegaConf

from tests.runtime.rollout.chats import TEMPLATES, chat_tokenizer, use_template
from verlc.recipe.model import Data, Episodes, Recipe
from verlc_runtime.data.encoding import Encoder
from verlc_runtime.data.examples import example_of
from verlc_runtime.data.files import Row, RowOrigin
from verlc_runtime.data.messages import Template
from verlc_runtime.data.prompts import PromptSet
from verlc_runtime.rewards.loading import load_function
from verlc_runtime.rewards.scorer import Scorer
from verlc_runtime.rollout.agent_loop import AgentLoop
from verlc_runtime.rollout.engine import Completion, Decoding, Request
from verlc_runtime.rollout.episode import Episode
from verlc_runtime.trainer import inputs
from verlc_runtime.trainer.environment import RewardEnvironment
from verlc_runtime.workers.group import LocalGroup
from verlc_runtime.workers.turn_stream import streaming

pytestmark = pytest.mark.slow

SETTINGS_TRIED, ROWS, LONGEST_PROMPT = 12, 12, 4000
FILES = {
    "guessing.py": """
from verl.tools.base_tool import BaseTool
from verl.tools.schemas import ToolResponse

class Guess(BaseTool):
    answers = {}

    async def create(self, instance_id=None, **kwargs):
        instance, response = await super().create()
        self.answers[instance] = kwargs["create_kwargs"]["answer"]
        return instance, response

    async def execute(self, instance_id, parameters, agent_data):
        gap = parameters["n"] - self.answers[instance_id]
        agent_data.extra_fields["guessed"] = True
        return ToolResponse(text=f"off by {gap}" if gap else None), gap / self.config["scale"] or None, {}
""",
    "tools.yaml": """
tools:
  - class_name: guessing.Guess
    config: {type: native, scale: 8}
    tool_schema:
      type: function
      function:
        name: guess
        description: Guess the number.
        parameters: {type: object, properties: {n: {type: integer, description: The guess.}}, required: [n]}
""",
    "counting.py": '''
from verl.tools.function_tool import function_tool

@function_tool
def count(n: int):
    """Count up to a number.

    Args:
        n: The number.
    """
    if n == 3:
        raise ValueError("not three")
    text = "\\n".join(f"é{one}" for one in range(n * 4))
    return (text, 0.5) if n % 2 else {"text": text}
''',
    "reward.py": """
import zlib

def score(data_source, solution_str, ground_truth, extra_info):
    seen = [data_source, solution_str, ground_truth, int(extra_info["num_turns"]), extra_info.get("guessed")]
    return zlib.crc32(repr([*seen, extra_info["turn_scores"], extra_info["tool_rewards"]]).encode()) / 2**32
""",
}


class Script:
    """A policy, and an engine for both loops. Each turn is random, and decided by all the tokens before it."""

    def __init__(self, tokenizer):
        self._tokenizer = tokenizer

    def turn(self, tokens, most):
        draw, encode = random.Random(repr(list(tokens))), self._tokenizer.encode
        text = draw.choice(["", "the sum is ", "\nthinking\n\n"])
        for _ in range(draw.choice([0, 1, 1, 1, 1, 2, 3])):
            name = draw.choice(["guess", "guess", "count", "count", "absent"])
            call = json.dumps({"name": name, "arguments": {"n": draw.randrange(6)}})
            text += f"<tool_call>\n{call[: -1 if draw.random() < 0.1 else None]}\n</tool_call>"
        # Cut into pieces, the text has tokens that encoding it again would not give.
        size = draw.choice([3, 7, 1000])
        own = [token for start in range(0, len(text), size) for token in encode(text[start : start + size])]
        own = [*own, self._tokenizer.eos_token_id][:most]
        return own, [-draw.random() for _ in own]

    def turns(self, settings):
        return streaming(LocalGroup(self), settings, with_pixels=True)

    def open(self, settings):
        self._decoding = settings.decoding

    def advance(self, requests, ended):
        turns = {one.episode: self.turn(one.context.tokens + one.tokens, one.max_tokens) for one in requests}
        return {
            episode: Completion(tuple(tokens), tuple(logprobs), self._decoding.finish_reason(tokens), 0)
            for episode, (tokens, logprobs) in turns.items()
        }

    def close(self):
        pass

    async def generate(self, prompt_ids, **rest):
        from verl.workers.rollout.replica import TokenOutput

        tokens, logprobs = self.turn(prompt_ids, None)
        return TokenOutput(token_ids=tokens, log_probs=logprobs)


def random_job(draw):
    limits = {
        "max_assistant_turns": draw.choice([None, None, 1, 2, 4]),
        "max_user_turns": draw.choice([None, None, 1, 3]),
        "max_parallel_calls": draw.choice([1, 2, 3]),
        "max_tool_response_length": draw.choice([5, 20, 256]),
        "tool_response_truncate_side": draw.choice(["left", "middle", "right"]),
        "format": "hermes",
    }
    rows = [
        {
            "data_source": "guessing",
            "prompt": [{"role": "system", "content": "Guess."}] * draw.randrange(2)
            + [{"role": "user", "content": f"the number is not {draw.random()}"}],
            "reward_model": {"ground_truth": str(number)},
            "agent_name": "tool_agent",
            "extra_info": {
                "tools_kwargs": {"guess": {"create_kwargs": {"answer": number % 6}}},
                "tool_selection": draw.choice([None, None, ["count"]]),
            },
        }
        for number in range(ROWS)
    ]
    return limits, draw.choice([60, 200, 400, 1000]), rows


async def verls_episodes(tokenizer, tools, limits, length, rows):
    from verl import DataProto
    from verl.experimental.agent_loop.agent_loop import DictConfigWrap, ToolListWrap
    from verl.experimental.agent_loop.tool_agent_loop import ToolAgentLoop
    from verl.experimental.reward_loop.reward_manager.naive import NaiveRewardManager

    rollout = {"multi_turn": limits, "prompt_length": LONGEST_PROMPT, "response_length": length}
    config = OmegaConf.create({"actor_rollout_ref": {"rollout": rollout}, "data": {"continuous_token": {"enable": 0}}})
    given = DictConfigWrap(config), Script(tokenizer), tokenizer, None, None, DictConfigWrap(config.data)
    loop = ToolAgentLoop(*given, tools=ToolListWrap(tools))
    manager, found = NaiveRewardManager(config, tokenizer, load_function("reward.py:score").call), []
    for row in rows:
        info = dict(row["extra_info"])
        out = await loop.run({}, raw_prompt=row["prompt"], extra_info=info, tools_kwargs=info["tools_kwargs"])
        columns = {**row, "extra_info": info, "__num_turns__": out.num_turns, "tool_extra_fields": out.extra_fields}
        tokens = torch.tensor([out.response_ids])
        data = DataProto.from_dict(
            {"responses": tokens, "attention_mask": torch.ones_like(tokens)},
            {name: numpy.array([cell], dtype=object) for name, cell in columns.items() if name != "prompt"},
        )
        reward = (await manager.run_single(data))["reward_score"]
        found.append(
            (out.prompt_ids, out.response_ids, out.response_mask, out.response_logprobs, out.num_turns, reward)
        )
    return found


def our_trajectories(tokenizer, stops, interaction, limits, length, rows):
    recipe = Recipe(
        recipe_format=1,
        model={"path": "none"},
        data=Data(train=["rows"], max_prompt_tokens=LONGEST_PROMPT),
        sampling={"samples_per_prompt": 1, "max_response_tokens": length},
        episodes=Episodes(**limits),
        reward={"function": "reward.py:score"},
        schedule={"prompts_per_iteration": 1, "prompts_per_update": 1},
    )
    # Starting the tools imports verl, which is too slow to do for each job.
    interaction.settings = recipe.episodes
    encoder, decoding = Encoder(recipe.data, tokenizer, None, interaction.schemas), Decoding(length, stop_tokens=stops)
    origin = RowOrigin(Path("rows"), 1)
    examples = [example_of(Row(origin, row), recipe.data, Template(None), recipe.episodes) for row in rows]
    prompts = list(map(PromptSet(examples, encoder).__getitem__, range(len(rows))))
    agent = AgentLoop(recipe.episodes, interaction, encoder, decoding, LONGEST_PROMPT + length, print)
    with closing(agent), closing(Scorer(recipe.reward)) as scorer:
        played = agent.play(Script(tokenizer), prompts, [Request(one.context, 1, 0) for one in prompts], decoding)
        episodes = [(one, Episode.of(one.context, own)) for one, (own,) in zip(prompts, played, strict=True)]
        detokenise = lambda tokens: tokenizer.decode(tokens, skip_special_tokens=True)  # noqa: E731
        return RewardEnvironment(recipe, detokenise, scorer.score).score(episodes)


@pytest.fixture(scope="module")
def both(installed_verl, tmp_path_factory):
    from verl.tools.tool_registry import load_all_tools

    folder, tokenizer = tmp_path_factory.mktemp("tools"), chat_tokenizer()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", f"{folder}:{installed_verl}")
        settings = Episodes(tool_config_path="tools.yaml", function_tool_path="counting.py")
        with closing(inputs.open_interaction(settings, tokenizer, print)) as ours:
            yield SimpleNamespace(tokenizer=tokenizer, ours=ours, verls=load_all_tools("tools.yaml", "counting.py"))


# With GLM's style, verl 0.9.0 repeats the token that the policy stopped with.
@pytest.mark.parametrize("style", [style for style in TEMPLATES if style != "glm"])
def test_tokens_masks_and_rewards_are_verls(both, style):
    stops, seen = use_template(both.tokenizer, *TEMPLATES[style]), Counter()
    for seed in range(SETTINGS_TRIED):
        job = random_job(random.Random(f"{style} {seed}"))
        expected = asyncio.run(verls_episodes(both.tokenizer, both.verls, *job))
        for one, verls in zip(our_trajectories(both.tokenizer, stops, both.ours, *job), expected, strict=True):
            episode = one.episode
            columns = episode.context.tokens, episode.tokens, episode.loss_mask, episode.logprobs
            assert both.tokenizer.decode(episode.tokens) == both.tokenizer.decode(verls[1])
            assert (*map(list, columns), episode.num_turns, one.score.total) == verls
            last = episode.turns[-1]
            seen.update(call.error or "called" for turn in episode.turns for call in turn.reply.calls)
            seen["long"] += len(episode.turns) > 3
            seen["reply too long" if last.reply.messages else episode.finish_reason] += 1
            seen["uncanonical"] += both.tokenizer.encode(both.tokenizer.decode(episode.tokens)) != list(episode.tokens)
    kinds = ("called", "unknown", "raised", "long", "reply too long", "stop", "length", "uncanonical")
    assert all(seen[kind] for kind in kinds), seen
