"""The errors that a user can cause. The command line prints them without a traceback."""


class VerlcError(Exception):
    """A request that verlc understood and refuses. `message` names the file and the cause."""

    exit_status = 1

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}" if self.remedy else self.message


class InputError(VerlcError):
    """Wrong usage, or an input that cannot be read at all."""

    exit_status = 2


class SettingsError(InputError):
    """The project's settings cannot be used, which is no single input's fault."""


class LimitError(InputError):
    """A script takes more to evaluate than verlc allows, though bash may run it."""


class MissingExtraError(VerlcError):
    """The verb needs packages that the base install leaves out."""

    def __init__(self, purpose: str, package: str, extra: str) -> None:
        super().__init__(
            f"{purpose} needs {package}, which is not installed",
            f"install the `{extra}` extra: run `pip install '.[{extra}]'` in a clone of verlc",
        )
