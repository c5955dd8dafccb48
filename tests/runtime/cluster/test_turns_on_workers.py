"""Episodes of several turns on FSDP ranks and on real vLLM, with an environment that answers after random delays."""

from pathlib import Path

import pytest

from tests.runtime.cluster.island import VLLM
from tests.runtime.cluster.test_fsdp import KILLING, LORA, TWO, assert_same_run
from tests.runtime.cluster.test_vllm import GAP, save_wide, with_prelude
from tests.runtime.rollout.test_agent_loop import TEMPLATE

pytestmark = pytest.mark.slow

GAME = """
import random, time

class Game:
    def reset(self):
        pass

    def step(self, action):
        time.sleep(random.SystemRandom().uniform(0, 0.05))
        return "a b c d e " * (len(action) % 30), len(action) % 3, False
"""
JOB = (
    "episodes={environment: game.py:Game, max_assistant_turns: 3, turn_rewards: add}",
    f"data.chat_template={TEMPLATE}",
    "sampling.max_response_tokens=300",
    "model.path=./wide",
    "schedule.epochs=2",
)
# The rows' prompts are shorter than a block of vLLM's cache, so any hit is an episode's own earlier turn.
NOTING_HITS = """
from vllm.v1.engine.llm_engine import LLMEngine
step = LLMEngine.step
def noting(self):
    outputs = step(self)
    open("hits", "a").writelines(f"{one.num_cached_tokens}\\n" for one in outputs)
    return outputs
LLMEngine.step = noting
"""


@pytest.fixture(autouse=True)
def _game(workspace):
    save_wide()
    Path("game.py").write_text(GAME)


def assert_played(run):
    assert max(run.metric(GAP)) < 1e-4
    assert any(0 in mask for mask in run.column("trajectories", "response_mask"))


def test_two_ranks_play_one_processs_episodes_and_survive_a_kill(workspace, island):
    Path("kill.py").write_text(KILLING.format(calls=(9,), actor="RankActor"))
    job = (*JOB, "reward.function=kill.py:f", "schedule.epochs=1")
    sharded = island.train(*job, options=TWO, KILL="1")
    assert "run_resumed" in sharded.column("events", "event")
    assert_played(sharded)
    assert_same_run(sharded, workspace.train(*job))
    assert island.is_left_empty()


def test_vllm_in_this_process_keeps_an_episodes_cache(island):
    with_prelude(NOTING_HITS)
    assert_played(island.train(*JOB, *VLLM, LORA))
    assert max(map(int, Path("hits").read_text().split())) >= 128


def test_replicas_play_the_next_episodes_ahead(island):
    overlap = ("placement.vllm.own_replicas=2", "sampling.overlap=true", "correction.weights={level: token}")
    validation = "validation={data: [rows.jsonl], every: 2, before_training: false}"
    job = (*JOB, *VLLM, *overlap, validation, "sampling.max_response_tokens=60")
    run = island.train(*job, options=("--backend", "fsdp", "--workers", 1))
    assert run.metric(GAP)[0] < 1e-4
    assert run.column("trajectories", "policy_version")[::9] == [0, 0, 2, 4]
    assert any(0 in mask for mask in run.column("trajectories", "response_mask"))
