"""Taking secrets out of everything that a job holds, once, so that no verb has to remember to."""

from dataclasses import replace

from verlc.core.secrets import Secrets
from verlc.frontend.launch import Analysis, Environment, Launch
from verlc.upstream.config import Config


def mask_launches(analysis: Analysis, secrets: Secrets) -> None:
    """Before composing: a secret in a word becomes an unknown, so that no message can quote it."""
    for source in analysis.sources.values():
        secrets.scan(source.text)
    for launch in (*analysis.launches, *analysis.alternatives):
        secrets.scan_variables(launch.exports)
        secrets.scan("\n".join([word.text for word in launch.words]))
    if secrets:
        analysis.launches = [_masked_launch(launch, secrets) for launch in analysis.launches]
        analysis.alternatives = [_masked_launch(launch, secrets) for launch in analysis.alternatives]


def scan_config(config: Config, secrets: Secrets) -> None:
    """By key, since YAML has more ways to write a value than a search of its text can follow."""
    secrets.scan_variables({setting.key: config.values.get(setting.key) for setting in config.settings})


def mask_analysis(analysis: Analysis, secrets: Secrets) -> None:
    if not secrets:
        return
    analysis.sources = {name: replace(s, text=secrets.starred(s.text)) for name, s in analysis.sources.items()}
    analysis.diagnostics = [
        replace(
            found,
            message=secrets.mask(found.message),
            help=found.help and secrets.mask(found.help),
            keys=tuple(map(secrets.mask, found.keys)),
        )
        for found in analysis.diagnostics
    ]
    analysis.assumptions = [taken._replace(message=secrets.mask(taken.message)) for taken in analysis.assumptions]
    analysis.unknowns.rewrite(lambda expression: analysis.unknowns.restore(secrets.mask(expression)))


def mask_config(config: Config | None, secrets: Secrets) -> Config | None:
    if not secrets or config is None:
        return config
    return replace(
        config,
        tree=secrets.mask_value(dict(config.tree)),
        values=secrets.mask_value(dict(config.values)),
        settings=tuple(s._replace(value=secrets.mask_value(s.value, s.key)) for s in config.settings),
    )


def _masked_launch(launch: Launch, secrets: Secrets) -> Launch:
    return replace(
        launch,
        words=tuple(word._replace(text=secrets.mask(word.text)) for word in launch.words),
        exports=secrets.mask_value(dict(launch.exports)),
        environment=Environment(secrets.mask_value(dict(launch.environment.variables)), launch.environment.complete),
    )
