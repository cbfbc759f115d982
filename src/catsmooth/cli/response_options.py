"""The options that declare select-all-that-apply questions."""

from dataclasses import dataclass

from catsmooth.cli import syntax
from catsmooth.cli.options import RepeatedOption, define_option_group
from catsmooth.errors import OptionError


@define_option_group("Variables", 1)
@dataclass(frozen=True, kw_only=True)
class ResponseOptions:
    """The declarations of multiple-response questions.

    Attributes:
        multiple_response: `'COL=;'`: a column of answers joined by that separator. `NAME=A,B,C`: a
            question with these indicator columns. Repeatable.
    """

    multiple_response: RepeatedOption = ()

    def parse_questions(self) -> dict[str, str | list[str]]:
        """Return the `multiple_response` argument of `fit`."""
        questions: dict[str, str | list[str]] = {}
        declarations = syntax.parse_level_lists("--multiple-response", self.multiple_response)
        has_space_separator = any(value.endswith("= ") for value in self.multiple_response)
        for name, items in declarations.items():
            # The list parser splits on commas and strips spaces, so those separators become None.
            if items == [None, None]:
                questions[name] = ","
            elif items == [None] and has_space_separator:
                questions[name] = " "
            elif None in items:
                raise OptionError("--multiple-response takes COLUMN=SEPARATOR, or NAME=A,B,C.")
            else:
                texts = list(filter(None, items))
                questions[name] = texts if len(texts) > 1 else texts[0]
        return questions
