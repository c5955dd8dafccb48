import hashlib
import json
import zipfile

import pytest

from tests.compiler.tools.schemas.documents import check_document
from tests.compiler.upstream.profiles.trees import add_key, copy_of, tree
from verlc.upstream.profiles import archive, profile_ids

SMALL = {"trainer/main_ppo.py": "", "trainer/config/ppo_trainer.yaml": "trainer: {mine: 1}"}


@pytest.fixture
def answer(verlc):
    def run(*words):
        result = verlc("profiles", *words, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run


def wheel(path, files):
    with zipfile.ZipFile(path, "w") as zipped:
        for name, text in files.items():
            zipped.writestr(f"verl/{name}", text)
    return path


def test_list_names_every_profile_and_its_source(verlc, answer):
    assert [line.split()[0] for line in verlc("profiles", "list").stdout.splitlines()] == profile_ids()
    assert all(row["commit"] or row["wheel"] for row in answer("list")["profiles"])


def test_show_lists_keys_by_prefix_with_their_engines(verlc, answer):
    assert verlc("profiles", "show", "verl-0.5.0", "trainer.nnodes").stdout == "trainer.nnodes = 1\n"
    assert answer("show", "verl-0.5.0", "critic.megatron.seed")["keys"] == [
        {"key": "critic.megatron.seed", "default": 42, "engines": ["megatron"]}
    ]
    assert "recipe.dapo.main_dapo" in verlc("profiles", "show", "verl-0.5.0").stdout
    assert "worker.actor.loss_type" in [entry["key"] for entry in answer("show", "easyr1-b44b311")["keys"]]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("show verl-0.9.0 ray_init", "renamed to `ray_kwargs.ray_init` in verl-0.6.1"),
        ("show verl-0.9.0 trainer.nnodez", "did you mean `trainer.nnodes`?"),
        ("show verl-7", "choose from verl-0.9"),
        ("diff verl easyr1", "different systems"),
        ("extract nowhere", "nowhere does not exist"),
        ("extract .", "holds no `verl` package"),
        ("extract . --overwrite", "--overwrite needs --out"),
    ],
)
def test_mistakes_are_explained(verlc, words, said):
    result = verlc("profiles", *words.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr


def test_diff_sorts_each_change_into_one_kind(verlc, answer):
    changes = answer("diff", "verl-0.5.0", "verl-0.7.1")
    renamed = {change["from"]: (change["to"], change["kept"]) for change in changes["renamed"]}
    added, removed = ({change["key"] for change in changes[kind]} for kind in ("added", "removed"))
    assert renamed["ray_init.num_cpus"] == ("ray_kwargs.ray_init.num_cpus", False)
    assert renamed["custom_reward_function.path"] == ("reward.custom_reward_function.path", True)
    assert "data.seed" in added
    assert "reward_model.max_length" in removed
    assert not removed & renamed.keys()
    assert not added & {new for new, _ in renamed.values()}
    assert {"key": "actor_rollout_ref.rollout.mode", "from": "sync", "to": "async", "engine": None} in changes[
        "changed"
    ]
    assert any("gspo" in change["added"] for change in changes["choices"])
    assert "recipe.dapo.main_dapo" in changes["entry_points"]["removed"]
    text = verlc("profiles", "diff", "verl-0.7.1", "verl-0.5.0").stdout
    assert "  ray_kwargs.ray_init.num_cpus -> ray_init.num_cpus\n" in text
    assert "the same keys" in verlc("profiles", "diff", "easyr1", "easyr1-b44b311").stdout


def test_an_extract_stands_for_its_checkout(verlc, answer, verl_release, tmp_path):
    add_key(copy_of(verl_release("0.4.1"), tmp_path / "fork"))
    direct = answer("extract", "fork")
    assert direct["base"] == "verl-0.4.1"
    assert answer("extract", "fork/verl") == direct
    assert answer("extract", "fork", "--out", "saved") == {**direct, "path": "saved"}
    check_document("profile-manifest", json.loads((tmp_path / "saved/profile.json").read_text()))
    assert answer("diff", "verl-0.4.1", "saved")["added"] == [{"key": "trainer.mine", "default": 1}]
    resolved = verlc("resolve", "--profile", "saved", "--json", "--", "trainer.mine=5")
    assert json.loads(resolved.stdout)["launches"][0]["config"]["trainer.mine"] == 5


def test_extract_overwrites_only_when_asked(verlc, answer, tmp_path):
    answer("extract", tree(tmp_path / "a", SMALL), "--out", "saved", "--repository", "here", "--commit", "abc")
    identity = (tmp_path / "saved/generated/identity.json").read_text()
    assert json.loads(identity).items() >= {"repository": "here", "commit": "abc"}.items()
    other = tree(tmp_path / "b", {**SMALL, "trainer/config/ppo_trainer.yaml": "trainer: {other: 1}"})
    assert "--overwrite" in verlc("profiles", "extract", other, "--out", "saved").stderr
    assert (tmp_path / "saved/generated/identity.json").read_text() == identity
    answer("extract", other, "--out", "saved", "--overwrite")
    assert [entry["key"] for entry in answer("show", "saved")["keys"]] == ["trainer.other"]


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("profile.json", '"profile_format": 1', '"profile_format": 2', "has format 2, and this verlc reads up to 1"),
        ("profile.json", "parts", "pieces", "is not one that `verlc profiles extract` wrote"),
        ("generated/configs.json", "mine", "yours", "do not match their digest"),
        ("generated/configs.json", "{", "", "not valid JSON"),
    ],
)
def test_a_newer_or_damaged_extract_is_refused(verlc, answer, tmp_path, file, old, new, said):
    answer("extract", tree(tmp_path / "a", SMALL), "--out", "saved")
    path = tmp_path / "saved" / file
    path.write_text(path.read_text().replace(old, new))
    result = verlc("profiles", "show", "saved")
    assert result.exit_code == 2
    assert said in result.stderr


def test_gaps_are_told_and_saved(verlc, answer, tmp_path):
    result = verlc(
        "profiles", "extract", tree(tmp_path / "a", {**SMALL, "trainer/config/x.yaml": "["}), "--out", "saved"
    )
    assert "note: `verl/trainer/config/x.yaml` is not valid YAML" in result.stderr
    assert len(answer("show", "saved")["gaps"]) == 1


def test_a_wheel_is_read_and_identified_by_its_hash(answer, tmp_path):
    path = wheel(tmp_path / "verl.whl", {**SMALL, "../stray.py": ""})
    assert [entry["key"] for entry in answer("show", path)["keys"]] == ["trainer.mine"]
    answer("extract", path, "--out", "saved")
    saved = {
        name: json.loads((tmp_path / f"saved/generated/{name}.json").read_text()) for name in ("identity", "modules")
    }
    assert saved["identity"]["wheel"] == f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
    assert saved["modules"] == ["verl", "verl.trainer", "verl.trainer.main_ppo"]


def test_a_damaged_foreign_or_huge_wheel_is_refused(verlc, tmp_path, monkeypatch):
    good = wheel(tmp_path / "good.whl", SMALL)
    (tmp_path / "cut.whl").write_bytes(good.read_bytes()[:-30])
    assert "is damaged" in verlc("profiles", "extract", "cut.whl").stderr
    assert "not a wheel of verl" in verlc("profiles", "extract", wheel(tmp_path / "other.whl", {"a.txt": ""})).stderr
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 5)
    assert "pass the limit" in verlc("profiles", "extract", good).stderr
