"""The errors that end a command with a message in place of a traceback."""


class OrchError(Exception):
    """The run could not go on."""

    exit_code = 1


class InputError(OrchError):
    """A wrong grid, flag, dataset or store. Nothing was started."""

    exit_code = 2


class Interrupted(OrchError):
    """A signal or `orch stop` ended the run. The same command goes on from there."""

    exit_code = 130
