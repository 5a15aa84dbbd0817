"""Names the tool that was probably meant, after an error about a name."""

from __future__ import annotations

import re

from .listing import Listing

_NAME = r"([^\s'.()]{1,128})"
_UNKNOWN_NAME = re.compile(
    rf"^[ |]*(?:NameError: name '{_NAME}' is not defined"
    rf"|AttributeError: module 'tools' has no attribute '{_NAME}'"
    rf"|ImportError: cannot import name '{_NAME}' from 'tools'"
    rf"|ReferenceError: {_NAME} is not defined"
    # QuickJS does not say what is not a function, but the line of code follows.
    rf"|TypeError: (?:not a function|cannot read property 'async' of undefined)\n.*\n.*?\btools\.{_NAME})(.*)",
    re.MULTILINE,
)
_READ_CHARACTERS = 10_000


def suggestion(names: list[str]) -> str:
    return f"Did you mean the tool {' or '.join(names)}?"


def with_suggestion(error: str, listing: Listing) -> str:
    """For the error that ended a run. The guest cannot do this, since it may know only the tools its code names."""
    if not listing.helper_names or not (found := _UNKNOWN_NAME.findall(error[-_READ_CHARACTERS:])):
        return error
    *places, rest_of_line = found[-1]
    if (name := "".join(places)) in listing.helper_names:
        return error
    nearest = listing.spellings.nearest(name)
    if not nearest or f"Did you mean: {nearest[0]!r}" in rest_of_line:
        return error
    return f"{error}\n{suggestion(nearest)}"
