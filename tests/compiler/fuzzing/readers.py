"""Each of verlc's readers, with valid text to start from and its language's own marks."""

# ruff: noqa: SIM905
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from tests import ROOT
from tests.compiler.tools.diagnose.failures import FAILURES
from tests.compiler.tools.diagnose.logs import VERL_JOB, from_actor, step
from verlc.cli.main import main
from verlc.core.files import bundled
from verlc.core.source import Source, unsaved
from verlc.frontend.launch import Environment
from verlc.frontend.omegaconf.expressions import ExpressionError, parse_text
from verlc.frontend.overrides import OverrideError, parse_override
from verlc.frontend.shell import read_script
from verlc.frontend.yaml import read_yaml
from verlc.lint.fix import fix_all
from verlc.lint.job import load_job
from verlc.lint.registry import known_codes
from verlc.lint.runner import Selection, lint_inputs
from verlc.tools.explain.rules import REPEATED, explain_rule


class Reader(NamedTuple):
    read: Callable[[str], object]
    seeds: Sequence[str]
    marks: Sequence[str]


def failing_examples(suffix):
    files = (file for code in known_codes() for file in explain_rule(code).failing.files)
    return [file.text for file in files if file.name.endswith(suffix) and not REPEATED.search(file.text)]


BASH = (
    *"""$(…) $((…)) ((…)) (…) "…" '…' $'…' `…` ${…} ${x:-…} ${x/…/y} ${x#…} ${x:…} ${a[…]} {a,…} […] @(…) *(…|a) <(…)
    $[…] "$(…)" $ ; ;; & && || | < > << <<< <<E # ! = += * ? *a ** - -- ~ , : .. % / $@ ${!x} {1..9} [[:alpha:]] 64#
    0x""".split(),
    *("{ …; }", "if …; then :; fi", "for i in 1 2; do …; done", "case x in *) …;; esac", "f() { …; }; f", "[[ … ]]"),
    *(
        "[[ $x =~ … ]]",
        "[ … ]",
        "eval '…'",
        "bash -c '…'",
        "\\\n",
        "! ",
        "eval ",
        "env ",
        "printf %",
        "declare -n ",
        "x=",
    ),
)
OVERRIDE = r"""[…] {a:…} '…' "…" ${…} ${oc.select:…} ${oc.decode:'…'} ${oc.env:X,…} int(…) sort(…) range(…) + ~ = , .
    : @ / _ - \\ \$ ??? .0 [0] ${data} ${.} -- 1 e""".split()
YAML = (
    *OVERRIDE,
    *(
        "{a: …}",
        "- ",
        "? ",
        ": ",
        "\n  ",
        "&a ",
        "*a",
        "<<: ",
        "!!int ",
        "!!float ",
        "!!map ",
        "!!seq ",
        "!!str ",
        "|\n",
    ),
    *("---\n", "%YAML 1.1\n", "#", '"\\U…"', "0x", "0b", "1:", "\ndefaults:\n  - ", "\nhydra:\n  ", "\nrun: "),
)
COMMENT = (
    "[…]",
    "`…`",
    "(…)",
    "# verlc: ignore",
    "# verlc: profile=",
    "-file",
    " -- ",
    ",",
    "*",
    "#",
    "x=(\n",
    "a\\\n",
)
TOML = ("[…]", "{a=…}", '"…"', '"""…"""', "\n[…]\n", "=", ",", ".", "a.", "*", "*a", "/", "#", "\\u0000", "1979-05-27")
LOG = (
    "(…)",
    "{'a': …}",
    "[…]",
    "'…'",
    "\x1b[…m",
    "pid=",
    "Error: ",
    '  File "',
    "step:",
    "Traceback",
    ".",
    "1",
    "=",
    ",",
)

SCRIPTS = failing_examples(".sh")
CONSTRUCTS = (ROOT / "tests/compiler/frontend/shell/constructs.txt").read_text(encoding="utf-8").split("\n\n")[1:]
CONFIGS = [*failing_examples(".yaml"), (bundled("examples") / "grpo.verl.yaml").read_text(encoding="utf-8")]
INTERPOLATIONS = (
    "${data.train_batch_size}",
    "${.max_prompt_length}_${trainer.logger[0]}",
    "${oc.select:trainer.nnodes,${oc.env:NODES,2}}",
    "${oc.decode:'[1, {a: 2}]'}",
    "${oc.dict.keys:data} \\${x} ${now:%Y} ${hydra:job.name}",
)
WORDS = (
    *VERL_JOB,
    "trainer.logger=['console',\"wandb\"]",
    "+data.apply_chat_template_kwargs={a:1,b:[2.5e-3,null]}",
    "++trainer.logger.0=a\\,b",
    "~data.seed=1",
    "trainer.nnodes=choice(1,2)",
    "trainer.nnodes=range(1,4)",
    "model_engine=megatron",
    "actor@actor_rollout_ref.actor=dp_actor",
    "--config-name=ppo_trainer",
)
DOTLIST = (
    "worker.rollout.n=4",
    "trainer.logger=[file, wandb]",
    "trainer.logger[0]=a",
    "worker.actor={optim: {lr: 1e-6}}",
)
SUPPRESSIONS = [
    f"{comment}\npython3 -m verl.trainer.main_ppo \\\n  data.sead=1 `# verlc: ignore[unknown-*]` \\\n  data.x=2\n"
    for comment in ("# verlc: ignore[unknown-key, dead-key] data.x -- a fork's", "# verlc: ignore-file\nx=(1\n2)")
]
SETTINGS = 'profile = "verl-0.9.0"\nselect = ["unknown-*"]\nignore = ["dead-key"]\nexclude = ["old/*"]\nstrict = true\n'
RECIPE = """recipe_format: 1
model: {path: Qwen/Qwen3-0.6B}
data:
  train: [rows.jsonl]
  max_prompt_tokens: 96
sampling:
  samples_per_prompt: 4
  max_response_tokens: 8
optimizer:
  lr: 1.0e-3
schedule:
  prompts_per_iteration: 4
  prompts_per_update: 2
"""
ECHO = f"+ python3 -m verl.trainer.main_ppo {' '.join(VERL_JOB)}"
PRINTED = from_actor(
    "{'actor_rollout_ref': {'actor': {'ppo_mini_batch_size': 8},\n 'rollout': {'n': 4}},\n 'data': {}}"
)
LOGS = [f"{job}\n{step(3)}\n{from_actor(failure)}\n" for failure in FAILURES.values() for job in (ECHO, PRINTED)]


def verlc(*words):
    """The command line turns a VerlcError into a message, and lets any other exception through."""
    CliRunner().invoke(main, words, catch_exceptions=False)


def saved(name, text):
    Path(name).write_bytes(text.encode("utf-8", "surrogateescape"))
    return name


def evaluate(text):
    read_script(Source("run.sh", f'p() {{ python3 -m verl.trainer.main_ppo "$@"; }}\n{text}'), (), Environment(), "/")


def parse_word(text):
    with suppress(OverrideError):
        parse_override(text)
    with suppress(ExpressionError):
        parse_text(text)


def lint_with_settings(text):
    Path("project").mkdir(exist_ok=True)
    saved("project/verlc.toml", text)
    saved("project/run.sh", "python3 -m verl.trainer.main_ppo data.sead=1\n")
    verlc("lint", "project")


def fix(name, text):
    """Fixes must leave nothing to fix, break no syntax and lose no launch."""

    def lint():
        return lint_inputs([name], load_job, Selection())

    def unparsable(result):
        return sum(found.code in ("shell-syntax", "yaml-syntax", "unreadable-input") for found in result.diagnostics)

    def launches(result):
        return any(job.targets for job, _ in result.checked)

    saved(name, text)
    fixed = fix_all(lint, unsafe=True, advice=True)
    if fixed.texts:
        before = lint()
        assert list(fixed.texts) == [os.path.realpath(name)], "another file was changed"
        with unsaved(fixed.texts):
            again = fix_all(lint, unsafe=True, advice=True)
        assert not again.texts, "the fixes did not settle"
        assert launches(again.result) >= launches(before), "the fixes lost the launch"
        assert unparsable(again.result) <= unparsable(before), "the fixes broke the syntax"


READERS = {
    "bash": Reader(evaluate, CONSTRUCTS, BASH),
    "script": Reader(lambda text: verlc("lint", "-v", saved("run.sh", text)), SCRIPTS, (*BASH, *OVERRIDE)),
    "grammar": Reader(parse_word, (*WORDS, *INTERPOLATIONS), OVERRIDE),
    "override": Reader(lambda text: verlc("lint", "--profile=verl", "--", *VERL_JOB, text), WORDS, OVERRIDE),
    "interpolation": Reader(
        lambda text: verlc("resolve", "--profile=verl", "--", f'data.seed="{text}"'), INTERPOLATIONS, OVERRIDE
    ),
    "dotlist": Reader(lambda text: verlc("lint", "--profile=easyr1", "--", text), DOTLIST, YAML),
    "yaml": Reader(lambda text: read_yaml(Source("job.yaml", text)), CONFIGS, YAML),
    "config": Reader(lambda text: verlc("lint", "-v", saved("job.yaml", text)), CONFIGS, YAML),
    "suppression": Reader(lambda text: verlc("lint", saved("run.sh", text)), SUPPRESSIONS, COMMENT),
    "settings": Reader(lint_with_settings, [SETTINGS], TOML),
    "recipe": Reader(lambda text: verlc("validate", saved("recipe.yaml", text)), [RECIPE], YAML),
    "log": Reader(lambda text: verlc("diagnose", saved("job.log", text)), LOGS, LOG),
    "script-fix": Reader(lambda text: fix("run.sh", text), SCRIPTS, BASH),
    "config-fix": Reader(lambda text: fix("job.yaml", text), CONFIGS, YAML),
}
