"""The arena's summary table, and the detailed table that becomes its CSV file."""

import collections
from collections.abc import Iterable, Iterator

import numpy as np

from depjax.analysis import Table
from depjax.analysis.results import setting_text
from depjax.analysis.table import Interval
from depjax.arena.contest import JUDGING_SEEDS, TUNING_SEEDS
from depjax.arena.standings import MARGIN, Standings

_LETTERS = {"wins": " W", "ties": " T", "loses": " L"}


def summary(standings: Standings) -> Table:
    """A row for each method, from the best mean rank down, and a column for each instance."""
    rows = []
    for method in standings.order:
        rank = Interval(*standings.ranks["mean"].sel(entrant=method).values.tolist())
        cells = [_cell(standings, method, instance) for instance in standings.instances]
        rows.append([marked(standings, method), rank.format(".1f"), *cells])
    columns = ["method", "mean rank", *(heading(standings, i) for i in standings.instances)]
    caption = (
        f"Mean error over the statistical limit, on {JUDGING_SEEDS} seeds, after "
        f"{standings.cap} trials on {TUNING_SEEDS} others"
    )
    return Table(columns, rows, caption, [*_verdicts(standings), *_legend(standings)])


def marked(standings: Standings, method: str) -> str:
    """A method's label, with a dagger if the method knows more than the samples and the horizon."""
    return f"{method} †" if standings.is_informed(method) else method


def heading(standings: Standings, instance: str) -> str:
    """An instance's name, with ↑ for a reward, and with stars if no statistical limit is known."""
    if instance in standings.rewards:
        return f"{instance} ↑"
    units = standings.limits[instance], standings.unit(instance)
    return instance + "*" * units.count(None)


def _cell(standings: Standings, method: str, instance: str) -> str:
    outcome, unit = standings.outcomes[method, instance], standings.unit(instance)
    if outcome.refusal:
        return "cannot run"
    verdict = standings.verdict(method, instance) if standings.new not in (None, method) else None
    if outcome.mean == np.inf:
        text = "diverges"
    elif unit is None:
        mean = -outcome.mean if instance in standings.rewards else outcome.mean
        text = f"{mean:.5g}".replace("-", "−")
    else:
        text = _ratio(outcome.mean / unit)
    return text + ("‡" if outcome.on_edge else "") + _LETTERS.get(verdict or "", "")


def _ratio(ratio: float) -> str:
    if ratio < 0.01:
        return "<0.01"
    if ratio >= 1e4:
        return f"{ratio:.0e}".replace("e+0", "e").replace("e+", "e")
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}"


def _verdicts(standings: Standings) -> Iterator[str]:
    if standings.new is None:
        return
    places = collections.defaultdict(list)
    for instance in standings.instances:
        outcome, rival = standings.outcomes[standings.new, instance], standings.rival(instance)
        if outcome.refusal or outcome.mean == np.inf:
            places["cannot run" if outcome.refusal else "diverges"].append(instance)
        elif rival is not None:
            places[str(standings.verdict(rival, instance))].append(f"{instance} ({rival})")
    parts = [
        f"{verdict} on {_listed(places[verdict])}"
        for verdict in ("wins", "ties", "loses", "diverges", "cannot run")
        if places[verdict]
    ]
    if parts:
        yield f"Against each instance's best baseline, {standings.new} {'; '.join(parts)}."
        yield (
            f"W, T, L: {standings.new} wins, ties or loses against that row. The best baseline is "
            "chosen on the tuning seeds, among those without † if there are any."
        )


def _legend(standings: Standings) -> Iterator[str]:
    yield (
        "Two methods tie if their paired 95% interval holds 0, or their means are within "
        f"{MARGIN:.0%}. A tie counts half; brackets give the mean rank with all ties won, and with "
        "all lost. A method ranks last where it cannot run, or where a judged run diverges."
    )
    stars = {heading(standings, i).removeprefix(i) for i in standings.instances}
    if "*" in stars:
        yield "* No limit is known, so errors are over the least one of a method without †."
    if "**" in stars:
        yield "** Errors are not all positive and finite, so they stand as they are."
    if standings.rewards:
        yield "↑ More is better, and the cells are the measure's own means."
    knowing = collections.defaultdict(list)
    for method in standings.order:
        if facts := standings.knows(method):
            knowing["† " if standings.is_informed(method) else "", _listed(facts)].append(method)
    for (mark, known), methods in sorted(knowing.items(), reverse=True):
        verb = "reads" if len(methods) == 1 else "read"
        yield f"{mark}Beyond the samples, {_listed(methods)} {verb} {known}."
    if any(outcome.on_edge for outcome in standings.outcomes.values()):
        yield "‡ The best constant was still on the edge of the values tried when the search ended."
    yield from _remarks(standings)


def _remarks(standings: Standings) -> Iterator[str]:
    """Refusals and warnings. Each text stands once, with the methods and instances it is about."""
    places: dict[tuple[str, str], dict[str, list[str]]] = collections.defaultdict(dict)
    for (method, instance), outcome in standings.outcomes.items():
        texts = [("cannot run on", outcome.refusal)] if outcome.refusal else []
        for remark in (*texts, *(("on", note) for note in outcome.notes)):
            places[remark].setdefault(method, []).append(instance)
    for (link, text), found in places.items():
        groups = collections.defaultdict(list)
        for method, instances in found.items():
            groups[_listed(instances)].append(method)
        who = "; ".join(f"{_listed(methods)} {link} {where}" for where, methods in groups.items())
        yield f"{who}: {text.rstrip('.')}."


def _listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def details(standings: Standings) -> Table:
    """A row for each method and instance, with intervals and the tuned values."""
    rows = []
    for instance in standings.instances:
        for method in standings.order:
            outcome, at = (
                standings.outcomes[method, instance],
                {"entrant": method, "instance": instance},
            )
            error = None if outcome.refusal else standings.means.sel(at)
            rank = Interval(*standings.ranks["rank"].sel(at).values.tolist())
            tuned = outcome.constant, setting_text(outcome.setting), outcome.trials, outcome.on_edge
            diverged = int(np.isinf(outcome.errors).sum())
            limit = standings.limits[instance]
            rows.append([instance, method, error, limit, rank, diverged, *tuned, outcome.refusal])
    columns = ["instance", "method", "error", "limit", "rank", "diverged", "constant", "setting"]
    return Table([*columns, "trials", "on edge", "cannot run"], rows)
