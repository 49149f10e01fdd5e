"""What a search's result rests on, and whether the present code would come to the same result.

The first grid says little of that, since an edit may show only at the constants tried later. So the
result keeps the fingerprints and the scores of each round. Given those scores, the present search
must ask for the same rounds, and they must trace as they did. This needs no run and no saved state.
"""

import json
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from depjax.base import Axis, Method
from depjax.searches.contender import Contender, Outcome
from depjax.searches.lines import Score
from depjax.sweeps.saved.plan import Match, Verdict, compare
from depjax.sweeps.saved.record import Record

ATTRIBUTE = "rounds"
Trace = Callable[[Record, Mapping[str, Method | Axis]], Record]
"""Traces the sweep of a record anew, with these methods."""


class Journal:
    """The sweeps of a search in their order. The last is that of the chosen constants."""

    def __init__(self) -> None:
        self._entries: list[dict[str, Any]] = []

    def add(self, attrs: Mapping[Hashable, Any], outcomes: Mapping[str, list[Outcome]]) -> None:
        """Enter a sweep, by its attributes and by what each method's trials scored."""
        self._entries.append({"record": Record.of_result(attrs).attrs(), "outcomes": outcomes})

    def attrs(self) -> dict[Hashable, str]:
        """The journal as a result's attributes."""
        return {ATTRIBUTE: json.dumps(self._entries)}


def replay(
    attrs: Mapping[Hashable, Any], contenders: Mapping[str, Contender], trace: Trace
) -> Iterator[Verdict]:
    """Each way in which new contenders depart from the search whose result has these attributes."""
    if not contenders:
        return
    if ATTRIBUTE not in attrs:
        yield Verdict(Match.UNSURE, "it holds no fingerprints of its trials to compare")
        return
    *rounds, last = json.loads(attrs[ATTRIBUTE])
    for entry in [*rounds, last]:
        old, outcomes = Record.of_result(entry["record"]), entry["outcomes"]
        proposed = {label: one.next_round() for label, one in contenders.items()}
        methods = {label: method for label, method in proposed.items() if method is not None}
        if others := [label for label in contenders if (label in methods) != (label in outcomes)]:
            yield _other_trials(others[0])
            return
        if entry is last:
            timed = bool(old.identity.get("timed"))
            methods = {label: one.chosen(timed) for label, one in contenders.items()}
        if not methods:
            continue
        new = trace(old, methods)
        for label in methods:
            if old.axes(label) != new.axes(label):
                yield _other_trials(label)
                return
            match, reason = compare(old, new, label)
            if match is not Match.SAME:
                yield Verdict(match, f"at the constants that were tried, {reason}")
            if label in outcomes:
                contenders[label].enter(
                    [(start, [Score(*x) for x in scores]) for start, scores in outcomes[label]]
                )


def _other_trials(label: str) -> Verdict:
    return Verdict(Match.CHANGED, f"methods.{label} would now try other constants")
