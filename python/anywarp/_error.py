"""The one exception, which needs no library."""


class Error(ValueError):
    """A call was refused, or failed. The message names the cause."""

    __module__ = "anywarp"
