"""Failures that are the user's to mend, shown without a traceback."""


class InferhouseError(Exception):
    """Its message names the cause and the cure."""


class InputError(InferhouseError):
    """A fault in a file that the user brought."""

    def __init__(self, place: object, cause: str) -> None:
        super().__init__(place, cause)

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.args[1]}"


class PassingError(InferhouseError):
    """A fault that another try may not meet."""


class RunFailedError(InferhouseError):
    """A study failed, and was recorded as this run."""

    def __init__(self, run_id: str, cause: str) -> None:
        super().__init__(run_id, cause)
        self.run_id = run_id

    def __str__(self) -> str:
        return str(self.args[1])
