"""A rule's *ceiling*: a cheaper function of the same arguments, whose one number is never under the best score.

Most looks of a sequential test are far from any threshold. A simulation passes those by the ceiling, and works the rule
out only at the rest, so a ceiling changes no answer.
"""

import functools
from collections.abc import Callable
from typing import Any

_CEILINGS: list[tuple[Callable[..., Any], Callable[..., Any]]] = []


def with_ceiling[Rule: Callable[..., Any]](ceiling: Callable[..., Any]) -> Callable[[Rule], Rule]:
    """A decorator that gives a rule this ceiling. A wrapper of the rule does not inherit it."""

    def mark(rule: Rule) -> Rule:
        _CEILINGS.append((rule, ceiling))
        return rule

    return mark


def ceiling_of(rule: Callable[..., Any]) -> Callable[..., Any] | None:
    """That of this very function if it has one, with any settings that `functools.partial` binds to it."""
    if isinstance(rule, functools.partial):
        ceiling = ceiling_of(rule.func)
        return ceiling and functools.partial(ceiling, *rule.args, **rule.keywords)
    return next((ceiling for marked, ceiling in _CEILINGS if marked is rule), None)
