"""Ranks, verdicts, the table and the figure, on outcomes whose order is known."""

import jax.numpy as jnp
import numpy as np
import pytest

import depjax as dj
from depjax import plots
from depjax.arena import figure, tables
from depjax.arena.contest import HORIZON, JUDGING_SEEDS, LAW, Outcome
from depjax.arena.entrants import BASELINES
from depjax.arena.instances import Instance
from depjax.arena.standings import Standings
from depjax.arena.tournament import compete

NEW = "my_$rule$"
SHARED = np.linspace(0.1, 1.9, JUDGING_SEEDS)
"""What a seed does to every method. Only pairing tells means of 1 and 1.1 apart."""


def ran(mean, tuning=None, **facts):
    return Outcome(errors=list(mean * SHARED), tuning_error=tuning or mean, constant=0.1, **facts)


@pytest.fixture
def standings():
    diverged = Outcome(errors=[np.inf, *SHARED[1:]], constant=1.0)
    by_method = {
        NEW: [ran(1.0), ran(2.0), ran(3.0, on_edge=True), diverged, Outcome("no vectors")],
        "PSGD": [ran(1.1), ran(2.02), ran(2.0, tuning=0.5), ran(1.0), ran(1.0)],
        "Averaged": [ran(x, knows=[HORIZON]) for x in (4.0, 4.0, 1.0, 2.0, 2.0)],
        "Table": [*(ran(0.5, knows=[LAW]) for _ in range(4)), Outcome("no finite stream")],
    }
    outcomes = {
        (m, i): x for m, row in by_method.items() for i, x in zip("abcde", row, strict=True)
    }
    limits = dict.fromkeys("abcde") | {"a": 0.25}
    return Standings(list(by_method), list("abcde"), outcomes, limits, NEW, 36)


def test_ranks_put_failures_last_and_share_ties(standings):
    ranks = standings.ranks.sel(end="estimate")
    assert ranks["rank"].values.tolist() == [
        [2, 2.5, 4, 4, 3.5],
        [3, 2.5, 3, 2, 1],
        [4, 4, 2, 3, 2],
        [1, 1, 1, 1, 3.5],
    ]
    assert ranks["mean"].values == pytest.approx([3.2, 2.3, 3.0, 1.5])
    assert standings.ranks["rank"].sel(entrant=NEW).values[1:].tolist() == [
        [2, 2, 4, 4, 3.5],
        [2, 3, 4, 4, 3.5],
    ]
    assert standings.order == ["Table", "PSGD", "Averaged", NEW]


def test_methods_that_differ_by_noise_have_uncertain_ranks():
    outcomes = {("x", "a"): ran(1.0), ("y", "a"): Outcome(errors=list(1.01 * SHARED[::-1]))}
    ranks = Standings(["x", "y"], ["a"], outcomes, {"a": None}, None, 36).ranks["mean"]
    assert ranks.values.T.tolist() == [[1.5, 1, 2], [1.5, 1, 2]]


def test_the_rival_is_chosen_on_the_tuning_seeds_among_the_uninformed(standings):
    assert [standings.rival(i) for i in "abcde"] == ["PSGD"] * 5
    verdicts = [standings.verdict("PSGD", i) for i in "abcde"]
    assert verdicts == ["wins", "ties", "loses", "diverges", None]


def test_the_profile_counts_a_failure_as_never_within_a_factor(standings):
    assert standings.profile(NEW) == pytest.approx([1, 1, 3, np.inf, np.inf])


def test_the_table_drops_no_method_and_says_what_each_knows(standings):
    table = tables.summary(standings)
    assert table.columns == ["method", "mean rank", "a", "b*", "c*", "d*", "e*"]
    rows = {row[0]: row[2:] for row in table.rows}
    assert rows[NEW] == ["4.00", "1.00", "3.00‡", "diverges", "cannot run"]
    assert rows["PSGD"] == ["4.40 W", "1.01 T", "2.00 L", "1.00", "1.00"]
    notes = " ".join(table.notes)
    assert "wins on a (PSGD); ties on b (PSGD); loses on c (PSGD); diverges on d; cannot" in notes
    assert f"† Beyond the samples, Table reads {LAW}." in notes
    assert "Table cannot run on e: no finite stream." in notes
    assert r"my\_\$rule\$" in table.render("latex")
    assert len(tables.details(standings).render("csv").splitlines()) == 1 + 4 * 5


def test_errors_of_either_sign_stand_as_they_are():
    outcomes = {("x", "a"): ran(-2.0), ("y", "a"): ran(-1.0)}
    table = tables.summary(Standings(["x", "y"], ["a"], outcomes, {"a": None}, "x", 36))
    assert (table.columns[2], [row[2] for row in table.rows]) == ("a**", ["−2", "−1 W"])


@pytest.mark.slow
def test_the_figure_has_a_panel_for_each_instance(standings, tmp_path):
    with plots.style():
        drawn = figure.draw(standings)
        plots.save_figure(drawn, tmp_path, "arena")
    shown = [ax for ax in drawn.axes if ax.get_visible()]
    assert [ax.get_title("left") for ax in shown[2:]] == list("abcde")
    assert [text.get_text() for text in shown[-1].texts] == ["cannot run"] * 2


def test_a_reward_is_shown_as_it_is_and_the_highest_ranks_first():
    outcomes = {("low", "a"): ran(-0.5), ("high", "a"): ran(-0.9)}
    standings = Standings(["low", "high"], ["a"], outcomes, {"a": None}, None, 36, rewards=["a"])
    table = tables.summary(standings)
    assert table.columns[-1] == "a ↑"
    assert [(row[0], row[-1]) for row in table.rows] == [("high", "0.9"), ("low", "0.5")]
    assert [row[2].estimate for row in tables.details(standings).rows] == pytest.approx([0.9, 0.5])


@pytest.mark.slow
def test_the_arena_tunes_a_declared_reward_upwards_and_refuses_an_undeclared_one():
    def reward(problem, law, w):
        return jnp.exp(-((w - 2) ** 2))

    def standings(measure):
        problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 0.0)
        instance = Instance(problem, dj.streams.IID([1.0, 3.0]), measure, samples=1000)
        return compete({"mine": instance}, {"PSGD": BASELINES["PSGD"]}, None, 12, print)

    assert 0.99 < standings(dj.theory.Maximize(reward)).means["estimate"].item() <= 1
    with pytest.raises(ValueError, match="upwards.*Maximize"):
        standings(reward)
