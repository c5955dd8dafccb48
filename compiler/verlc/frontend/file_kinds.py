"""What a file's name and first lines say about it."""

import re

SCRIPT_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch")
YAML_SUFFIXES = (".yaml", ".yml")
SHELL_SHEBANG = r"#!.*\b(?:ba|da|z)?sh\b"


def is_yaml_name(name: str) -> bool:
    return name.lower().endswith(YAML_SUFFIXES)


def package_header(text: str) -> str | None:
    """Hydra reads the `# @KEY VALUE` lines that open a config's first 512 characters. The last `@package` wins."""
    header = re.match(r"(?:\s*#\s*@.*)*", text.removeprefix("\ufeff")[:512])
    packages = re.findall(r"@package +(\S+)", header[0] if header else "")
    return packages[-1] if packages else None
