"""These are the failures that a user can act on. The command line shows no traceback for them."""

# The exit status of a `train` that found nothing better than what runs, and so wrote no file.
NOTHING_BETTER = 3


class HarvestError(Exception):
    """This is the base of Harvest's errors. `exit_code` is the command line's status for it."""

    exit_code = 1


class InputError(HarvestError):
    """A file or an option is wrong. The message names it, the cause and the fix."""

    exit_code = 2


class RunError(HarvestError):
    """The testbed could not produce a measurement that can be trusted."""
