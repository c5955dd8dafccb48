"""The schemas of the recipe, the verbs' JSON and the stored files. The `verlc` fixture checks every `--json`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests import ROOT
from tests.compiler.cli.jobs import answer, write_script
from tests.compiler.tools.schemas.documents import check_document, check_output
from verlc.tools.schemas import schema_names, schema_path
from verlc.upstream.profiles import profile_ids


def stored(path):
    return json.loads(Path(path).read_text())


def check_jsonschema(*words):
    command = [sys.executable, "-m", "check_jsonschema", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_schemas_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/schemas.py", tmp_path], check=True)
    made, kept = (
        {p.relative_to(top): p.read_text() for p in top.rglob("*.json")} for top in (tmp_path, ROOT / "schemas")
    )
    drifted = [str(name) for name in made.keys() | kept.keys() if made.get(name) != kept.get(name)]
    assert not drifted, "run `python scripts/schemas.py`"


def test_they_are_sound_schemas():
    done = check_jsonschema("--check-metaschema", *map(schema_path, schema_names()))
    assert done.returncode == 0, done.stdout


def test_a_later_field_passes_the_published_schema_but_not_the_tests(verlc):
    document = answer(verlc("lint", "--json", write_script("trainer.nnode=2")))
    document["diagnostics"][0]["later"] = 1
    Draft202012Validator(stored(schema_path("lint"))).validate(document)
    with pytest.raises(AssertionError, match="'later' was unexpected"):
        check_output(["lint", "--json"], json.dumps(document))
    del document["diagnostics"][0]["code"]
    assert not Draft202012Validator(stored(schema_path("lint"))).is_valid(document)


def test_one_odd_origin_among_a_thousand_is_seen(verlc):
    document = answer(verlc("resolve", "--json", write_script()))
    document["launches"][0]["origins"]["trainer.nnodes"] = {"kind": "guess"}
    with pytest.raises(AssertionError, match="guess"):
        check_document("resolve", document)


def test_check_jsonschema_on_a_recipe(verlc):
    verlc("import", "--example", "ppo", "--out", "good.yaml")
    assert verlc("schema", "recipe", "--out", "recipe.json").stdout == "wrote recipe.json\n"
    Path("bad.yaml").write_text(Path("good.yaml").read_text().replace("\nschedule:", "\nschedul:"))
    done = check_jsonschema("--schemafile", "recipe.json", "good.yaml", "bad.yaml")
    assert (done.returncode, "'schedul' was unexpected" in done.stdout, "good.yaml" in done.stdout) == (1, True, False)


def test_what_import_and_translate_store(verlc):
    verlc("import", "--example", "grpo", "--out", "x.yaml", "--", "trainer.total_epochs=3")
    check_document("recipe", yaml.safe_load(Path("x.yaml").read_text()))
    check_document("import", stored("x.import-report.json"))
    check_document("example-provenance", stored("x.example-provenance.json"))
    for target in ("easyr1", "recipe"):
        assert verlc("translate", ROOT / "examples/addition.sh", "--to", target, "--out", target).exit_code == 0
        check_document("translate", stored(f"{target}/translate-report.json"))


def test_a_server_that_is_not_there(verlc, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert answer(verlc("serve", "status", "--json")) == {"status": "stopped"}
    assert answer(verlc("serve", "stop", "--json"))["was_running"] is False
    assert "error" in answer(verlc("serve", "logs", "--json"))
    (tmp_path / "verlc/server").mkdir(parents=True)
    (tmp_path / "verlc/server/server.log").write_text("one\ntwo\n")
    assert answer(verlc("serve", "logs", "--json", "--lines", 1))["lines"] == ["two"]


def test_the_list_names_every_schema(verlc):
    names = [entry["name"] for entry in answer(verlc("schema", "--json"))["schemas"]]
    assert names == [*schema_names(), *profile_ids()]
    assert [line.split()[0] for line in verlc("schema").stdout.splitlines()] == names


def test_out_replaces_a_file_only_when_asked(verlc):
    assert answer(verlc("schema", "lint", "--out", "s.json", "--json")) == {"path": "s.json"}
    assert verlc("schema", "plan", "--out", "s.json").exit_code == 1
    assert Path("s.json").read_text() == verlc("schema", "lint").stdout
    verlc("schema", "plan", "--out", "s.json", "--overwrite")
    assert stored("s.json") == answer(verlc("schema", "plan", "--json"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["recipee"], "did you mean `recipe`?"),
        (["verl-0.9"], "there is no schema `verl-0.9`"),
        (["."], "holds no `verl` package"),
        (["--out", "s.json"], "--out needs a schema"),
    ],
)
def test_mistakes(verlc, words, message):
    result = verlc("schema", *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
