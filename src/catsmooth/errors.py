"""The exceptions and the warning that catsmooth raises, and validators of common options."""

import math
from collections.abc import Callable, Collection, Hashable
from numbers import Integral, Real
from typing import NamedTuple

MAX_SIZE = 10**12


class Option(NamedTuple):
    """An option that a message names. Python and the command line each format it differently.

    Attributes:
        keyword: The Python keyword argument.
        value: The value to show with it, if any.
        flag: The complete command-line text, where it does not follow from `keyword`.
    """

    keyword: str
    value: object = None
    flag: str | None = None

    def __str__(self) -> str:
        return f"{self.keyword}={'' if self.value is None else repr(self.value)}"


class Message(Exception):
    """A message made of strings and `Option` references."""

    def __init__(self, *parts: str | Option) -> None:
        super().__init__(*parts)

    @property
    def options(self) -> list[str]:
        """The keywords of the options that the message names."""
        return [part.keyword for part in self.args if isinstance(part, Option)]

    def format_text(self, format_option: Callable[[Option], str]) -> str:
        """Return the message text, with each option formatted by `format_option`."""
        return "".join(
            format_option(part) if isinstance(part, Option) else part for part in self.args
        )

    def __str__(self) -> str:
        return self.format_text(str)


class CatsmoothError(Message, ValueError):
    """The base class of catsmooth's errors. The message names the cause and the remedy.

    >>> error = CatsmoothError("Give the counts as ", Option("counts", "n"), ".")
    >>> str(error), error.options
    ("Give the counts as counts='n'.", ['counts'])
    """


class OptionError(CatsmoothError):
    """An argument is invalid, conflicts with another, or names an unknown column or level."""


class DataError(CatsmoothError):
    """The data are unreadable, ambiguous or invalid, or too few for the requested estimate."""


class LimitError(CatsmoothError):
    """The input or the request exceeds a documented size limit."""


class ModelFileError(CatsmoothError):
    """A model file is corrupt, is not a model file, or has an unsupported format version."""


class InvalidValueError(DataError):
    """An error about one `value` of one `column`, to which the reader adds its line number."""

    def __init__(
        self, *parts: str | Option, column: Hashable = None, value: Hashable = None
    ) -> None:
        super().__init__(*parts)
        self.column, self.value = column, value


class CatsmoothWarning(Message, UserWarning):
    """A caveat about a result that is otherwise valid."""


def is_real_number(value: object) -> bool:
    """Return whether `value` is a Python or numpy integer or float, or another `Real`."""
    return isinstance(value, Real)


def is_integer(value: object) -> bool:
    """Return whether `value` has an integer type. A `bool` does."""
    return isinstance(value, Integral)


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    """Raise `OptionError`, listing `choices`, unless `value` is one of them."""
    if not isinstance(value, str) or value not in choices:
        choice_list = ", ".join(repr(choice) for choice in choices)
        raise OptionError(Option(option, value), f" is not known. Use one of {choice_list}.")


def check_confidence(confidence: float) -> None:
    """Raise `OptionError` unless `0 < confidence < 1`."""
    if not is_real_number(confidence) or not 0 < confidence < 1:
        raise OptionError(
            Option("confidence", confidence), " must lie between 0 and 1, as 0.95 does."
        )


def validate_positive(option: str, value: object) -> float:
    """Return `value` as a `float`, or raise `OptionError` unless it is positive and finite."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise OptionError(Option(option, value), " must be a positive number.")
    return float(value)


def validate_integer(name: str, value: object, minimum: int = 1, maximum: float = MAX_SIZE) -> int:
    """Return `value` as an `int`. An integral float such as `1e4` is accepted.

    Raises:
        OptionError: If `value` is not an integer in `[minimum, maximum]`.
    """
    is_integral = is_integer(value) or (isinstance(value, float) and value.is_integer())
    integer = int(value) if is_integral and not isinstance(value, bool) else None  # type: ignore[call-overload]
    if integer is not None and minimum <= integer <= maximum:
        return integer
    bounds = f"from {minimum} to {maximum:,}" if maximum < math.inf else f"of at least {minimum}"
    value_text = "too large" if integer is not None and integer > 10**30 else repr(value)
    raise OptionError(f"{name} is {value_text}. Give an integer {bounds}.")
