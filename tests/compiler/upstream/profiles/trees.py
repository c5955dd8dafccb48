"""Source trees for tests: small ones written out, and editable copies of a release."""

import shutil
import textwrap


def tree(folder, files):
    for name, text in files.items():
        path = folder / "verl" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(text).encode())
    return folder


def copy_of(release, folder):
    shutil.copytree(release / "verl", folder / "verl")
    return folder


def edit(root, name, old, new):
    path = root / "verl" / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def add_key(root, name="mine"):
    edit(root, "trainer/config/ppo_trainer.yaml", "\ntrainer:\n", f"\ntrainer:\n  {name}: 1\n")
