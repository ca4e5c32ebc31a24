"""The errors that gpt2asm raises. Each carries one line that names the cause."""

from gpt2asm._base.terminal import one_line


class Error(Exception):
    """The base of every error that gpt2asm raises."""

    def __str__(self) -> str:
        return one_line(super().__str__())  # a name may hold a line break


class InputError(Error, ValueError):
    """An argument has the wrong type or value."""


class FormatError(Error, ValueError):
    """A file does not hold what it should."""


class FileError(Error, OSError):
    """A file is missing, unreadable or unwritable, or a download failed."""


class OutOfMemoryError(Error, MemoryError):
    """The system refused a buffer."""


class UnsupportedError(Error, RuntimeError):
    """This CPU or this build lacks what was asked for."""


def overflow_error(precision: str) -> FormatError:
    """The error for weights that are finite, but so large that the results are not."""
    advice = "" if precision in ("fp32", "amx") else ": use precision fp32"
    return FormatError(f"the model's logits are not finite, since its values overflow {precision}{advice}")
