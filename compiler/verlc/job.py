"""One input taken through reading, composing and checking. Every verb that takes INPUT starts here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from verlc import detect
from verlc.arguments import add_dropped_overrides, as_arguments
from verlc.compose import compose
from verlc.config import Config
from verlc.diagnostics import Diagnostic, Rule, errors_in
from verlc.errors import InputError, VerlcError
from verlc.launch import Environment, Launch, Reading, Word
from verlc.masking import mask_config, mask_launches, mask_reading
from verlc.profiles import Profile, load_profile
from verlc.secrets import Secrets
from verlc.source import COMMAND_LINE, Position, Source

YAML_SUFFIXES = (".yaml", ".yml")

NO_LAUNCH = Rule("no-launch", "error", "The script ends without starting a trainer.")
WRONG_SYSTEM = Rule("wrong-system", "error", "The script starts another system's trainer than the chosen profile's.")
UNCHECKED_MODULE = Rule("unchecked-module", "warning", "The script starts a module that no profile describes.")


@dataclass(frozen=True)
class Target:
    """A launch, the profile that it was held against, and the config that came of it."""

    launch: Launch
    choice: detect.Choice | None
    config: Config | None


@dataclass(frozen=True)
class Job:
    source: Source | None
    """The input as saved, secrets included. Pass its text through `secrets.mask` before it goes anywhere."""
    is_script: bool
    reading: Reading
    targets: tuple[Target, ...]
    secrets: Secrets

    @property
    def input(self) -> str | None:
        return self.source.name if self.source else None

    @property
    def configs(self) -> list[Config]:
        return [target.config for target in self.targets if target.config]

    @property
    def load_errors(self) -> list[Diagnostic]:
        """The errors that leave the config itself in doubt, as opposed to upstream's verdict on it."""
        return errors_in(self._in_order(self.reading.diagnostics))

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        from verlc.lint import check

        return self._in_order([*self.reading.diagnostics, *(found for c in self.configs for found in check(c))])

    def only_target(self) -> Target | None:
        """The launch that a verb such as `command` works on, or None if the input has none."""
        targets = [target for target in self.targets if target.choice] or self.targets
        if len(targets) > 1:
            raise VerlcError(
                f"{self.input} has {len(self.targets)} launches",
                f"choose one with --launch 1 to {len(self.targets)}; `verlc resolve --changed` shows them",
            )
        return targets[0] if targets else None

    def only_config(self) -> Config | None:
        target = self.only_target()
        return target.config if target else None

    def _in_order(self, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        def place(diagnostic: Diagnostic) -> tuple[bool, bool, str, int, int]:
            file, line, column, _ = diagnostic.position or Position(COMMAND_LINE, 1 << 30, 0)
            return file != self.input, file == COMMAND_LINE, file, line, column

        # A loop can launch the same fault many times over.
        return sorted(dict.fromkeys(diagnostics), key=place)


def load_job(
    input: str | None,
    words: Sequence[str] = (),
    *,
    profile: str | None = None,
    environment: Environment = Environment(),  # noqa: B008 (frozen)
    launch_number: int | None = None,
) -> Job:
    """Read a script, an upstream YAML or nothing, with `words` as overrides, and compose each launch."""
    chosen = detect.Choice(load_profile(profile), "chosen with --profile") if profile else None
    source = Source.read(input) if input is not None else None
    arguments = as_arguments(words)
    if source and not source.name.lower().endswith(YAML_SUFFIXES):
        is_script, reading = True, _read_script(source, arguments, environment)
    else:
        chosen = chosen or detect.for_keys(source, words)
        is_script, reading = False, _read_directly(source, arguments, environment, chosen.profile)
    reading.sources[COMMAND_LINE] = Source.of_words(words)
    if launch_number is not None:
        if launch_number > len(reading.launches) > 0:
            raise InputError(f"there is no launch {launch_number}", f"choose from 1 to {len(reading.launches)}")
        reading.launches = reading.launches[launch_number - 1 : launch_number]

    secrets = Secrets(reading.unknowns)
    secrets.scan_variables(environment.variables)
    mask_launches(reading, secrets)
    targets = [_target(launch, chosen, reading) for launch in reading.launches]
    mask_reading(reading, secrets)
    masked = (replace(target, config=mask_config(target.config, secrets)) for target in targets)
    return Job(source, is_script, reading, tuple(masked), secrets)


def _read_script(source: Source, arguments: tuple[Word, ...], environment: Environment) -> Reading:
    from verlc.shell import read_script

    reading = read_script(source, arguments, environment, str(Path.cwd()))
    reading.sources.setdefault(source.name, source)
    add_dropped_overrides(source, arguments, reading)
    if not reading.launches and not errors_in(reading.diagnostics):
        reading.diagnostics.append(
            NO_LAUNCH.at(
                Position(source.name, 1, 1),
                "this script launches nothing: no path through it reaches `python -m MODULE`",
                help="name the script that starts the trainer; a config file needs the suffix `.yaml`",
            )
        )
    return reading


def _read_directly(
    document: Source | None, arguments: tuple[Word, ...], environment: Environment, profile: Profile
) -> Reading:
    position = Position(document.name, 1, 1) if document else None
    launch = Launch(profile.module, arguments, environment, str(Path.cwd()), position, document=document)
    return Reading([launch], sources={document.name: document} if document else {})


def _target(launch: Launch, chosen: detect.Choice | None, reading: Reading) -> Target:
    choice = chosen if chosen and chosen.profile.module == launch.module else detect.for_module(launch.module)
    if choice is None:
        message = f"`{launch.module}` is not a trainer that verlc knows, so its arguments went unchecked"
        reading.diagnostics.append(UNCHECKED_MODULE.at(launch.position, message))
        return Target(launch, None, None)
    if chosen and choice is not chosen:
        message = f"`{launch.module}` is not in {chosen.profile.id}, whose trainer is `{chosen.profile.module}`"
        remedy = f"pass `--profile {choice.profile.system}`, or leave the option out"
        reading.diagnostics.append(WRONG_SYSTEM.at(launch.position, message, help=remedy))
        return Target(launch, chosen, None)
    return Target(launch, choice, _composed(launch, choice.profile, reading))


def _composed(launch: Launch, profile: Profile, reading: Reading) -> Config | None:
    """A broken continuation is one mistake, however many faults the lost words and the stray space would cause."""
    breaks = [found for found in reading.diagnostics if found.code == "broken-continuation"]
    config = compose(launch, profile, reading)
    if not breaks or config is None:
        return config
    places = {found.position for found in breaks}
    reading.diagnostics = [found for found in reading.diagnostics if found in breaks or found.position not in places]
    return replace(config, partial=True, doubtful=config.doubtful.union(*(found.keys for found in breaks)))
