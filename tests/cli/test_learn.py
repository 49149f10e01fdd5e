import itertools
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import depjax as dj
import depjax.learn
from depjax.cli import main
from depjax.learn import Dictionary, resuming

SMALL = ["--rank", "4", "--samples", "2e3"]
STORED = Path(__file__).parents[1] / "fixtures" / "v2"
ROWS = np.random.default_rng(0).random((200, 16)).round(3)


@pytest.fixture(autouse=True)
def files(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    np.savetxt("rows.csv", ROWS, "%.3f", ",")
    Path("ring.edges").write_text("a b\nb c\nc d\nd a\n")


def written():
    return {str(path) for path in Path().rglob("*")} - {"rows.csv", "ring.edges"}


def test_a_matrix_gives_the_dictionary_of_fit_and_resumes(capsys):
    assert main(["learn", "rows.csv", *SMALL]) == 0
    pictures = {f"rows-{kind}.{end}" for kind in ("atoms", "curve") for end in ("png", "pdf")}
    assert written() == {"rows-dictionary.nc", *pictures}
    assert Path("rows-atoms.png").read_bytes().startswith(b"\x89PNG")
    assert "learning: 100%" in capsys.readouterr().err
    expected = depjax.learn.fit(ROWS, 4, samples=2000)
    np.testing.assert_array_equal(Dictionary.load("rows-dictionary.nc").atoms, expected.atoms)

    resume = ["learn", "rows.csv", "--resume", "rows-dictionary.nc", *SMALL]
    assert main(resume) == 1
    assert "--force" in capsys.readouterr().err
    assert main([*resume, "--force", "--l1", "7"]) == 1
    assert "cannot change" in capsys.readouterr().err
    assert main([*resume, "--force"]) == 0
    expected.train(ROWS, 2000)
    np.testing.assert_array_equal(Dictionary.load("rows-dictionary.nc").atoms, expected.atoms)


def test_a_graph_gives_patches_of_k_nodes():
    assert main(["learn", "ring.edges", "-k", "4", "--out", "new/ring.nc", *SMALL]) == 0
    assert {"new/ring-atoms.png", "new/ring-curve.pdf"} < written()
    assert Dictionary.load("new/ring.nc").k == 4


LONG = ["--rank", "4", "--samples", "15000", "--out", "atoms.nc"]
ROUND = 2048  # so a long run has 8 rounds


@pytest.fixture
def after_round(monkeypatch):
    """Actions by a round's number. Each is taken once, when the progress log shows that round.

    The clock races, so that the log has a line for every round. Pictures are left empty.
    """
    actions, clock, plain_print = {}, itertools.count(step=10), print

    def print_and_act(*parts, **options):
        if parts and str(parts[0]).startswith("learning: "):
            share = float(parts[0].removeprefix("learning: ").removesuffix("%")) / 100
            actions.pop(round(share * 15000 / ROUND), lambda: None)()
        plain_print(*parts, **options)

    monkeypatch.setattr("builtins.print", print_and_act)
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    monkeypatch.setattr(resuming, "SAVE_SECONDS", np.inf)
    monkeypatch.setattr(Figure, "savefig", lambda *arguments, **options: None)
    return actions


def interrupt(*arguments, **options):
    raise KeyboardInterrupt


def kept_rounds():
    """How far the unfinished work has come."""
    (kept,) = Path("atoms.nc.state").glob("*.nc")
    return Dictionary.load(kept).samples // ROUND


def assert_same_dictionary(first, second):
    xr.testing.assert_identical(xr.load_dataset(first), xr.load_dataset(second))


@pytest.mark.parametrize("source", ["rows.csv", "ring.edges -k 4", "rows.csv --resume start.nc"])
@pytest.mark.slow
def test_ctrl_c_keeps_the_work_and_the_same_command_ends_as_one_run(after_round, capsys, source):
    depjax.learn.fit(ROWS, 4, samples=100).save("start.nc")
    command = ["learn", *source.split(), *LONG]
    assert main([*command, "--out", "whole.nc"]) == 0
    # A run that began again would have only one round to keep at the second stop.
    for stop, flags, kept in [(3, [], 3), (1, ["--force"], 3), (5, [], 5)]:
        after_round[stop] = interrupt
        assert (main(command + flags), kept_rounds()) == (130, kept)
        assert "The same command goes on" in capsys.readouterr().err
    assert main(command) == 0
    assert_same_dictionary("atoms.nc", "whole.nc")
    assert not Path("atoms.nc.state").exists()


def test_ctrl_c_among_the_pictures_keeps_every_round(after_round, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", interrupt)
    assert main(["learn", "rows.csv", *LONG]) == 130
    (kept,) = Path("atoms.nc.state").glob("*.nc")
    assert Dictionary.load(kept).samples == 15000 and not Path("atoms.nc").exists()


def test_a_crash_keeps_what_was_saved_on_the_way(after_round, monkeypatch):
    monkeypatch.setattr(resuming, "SAVE_SECONDS", 0)
    after_round[4] = lambda: 1 / 0
    assert (main(["learn", "rows.csv", *LONG]), kept_rounds()) == (1, 4)


@pytest.mark.parametrize("change", ["--seed 1", "--samples 16000", "data"])
def test_unfinished_work_never_serves_another_run(after_round, capsys, change):
    after_round[3] = interrupt
    command = ["learn", "rows.csv", *LONG]
    assert main(command) == 130
    if change == "data":
        np.savetxt("rows.csv", ROWS[::-1], "%.3f", ",")
    else:
        command += change.split()
    assert main(command) == 1
    assert "interrupted run with other data or flags" in capsys.readouterr().err
    assert main([*command, "--force"]) == main([*command, "--out", "whole.nc"]) == 0
    assert_same_dictionary("atoms.nc", "whole.nc")
    assert not Path("atoms.nc.state").exists()


def test_damaged_unfinished_work_is_done_again(after_round, capsys):
    after_round[3] = interrupt
    assert main(["learn", "rows.csv", *LONG]) == 130
    (kept,) = Path("atoms.nc.state").glob("*.nc")
    kept.write_bytes(kept.read_bytes()[:1000])
    after_round[1] = interrupt
    assert (main(["learn", "rows.csv", *LONG]), kept_rounds()) == (130, 1)
    assert "is damaged, so it is done again" in capsys.readouterr().err


def test_the_unfinished_work_of_format_version_2_goes_on(after_round):
    """A release stopped after three rounds, and wrote `whole.nc` without a stop."""
    shutil.copytree(STORED.with_name("learn-v2-interrupted"), ".", dirs_exist_ok=True)
    after_round[1] = interrupt
    assert (main(["learn", "named.csv", *LONG]), kept_rounds()) == (130, 3)
    assert main(["learn", "named.csv", *LONG]) == 0
    found, whole = Dictionary.load("atoms.nc"), Dictionary.load("whole.nc")
    np.testing.assert_allclose(found.atoms, whole.atoms, atol=1e-3)
    xr.testing.assert_allclose(found.curve, whole.curve, rtol=1e-3)
    assert found.settings.columns[0] == "band0" and not Path("atoms.nc.state").exists()


def test_a_second_learn_on_one_output_is_refused(after_round, capsys):
    command, second = ["learn", "rows.csv", *LONG], []
    after_round[2] = lambda: second.append(main([*command, "--force", "--seed", "1"]))
    assert (main(command), second) == (0, [1])
    assert "another run is writing atoms.nc" in capsys.readouterr().err
    assert Dictionary.load("atoms.nc").settings.seed == 0


@pytest.fixture
def handed(monkeypatch):
    """What the command gives to `fit`, which then stops it."""
    seen = {}

    def fit(source, **options):
        seen.update(options, source=source)
        raise ValueError("stopped")

    monkeypatch.setattr(depjax.learn, "fit", fit)
    return seen


def test_flags_reach_the_chain_and_the_model(handed):
    flags = "-k 3 --chain approximate-pivot --paths --signed-codes --loss huber --l2 0.5"
    main(["learn", "ring.edges", *flags.split()])
    chain = handed["source"]
    assert isinstance(chain, dj.PivotChain)
    assert (chain.k, chain.exact, chain.paths) == (3, False, True)
    assert (handed["nonnegative_codes"], handed["loss"], handed["l2"]) == (False, "huber", 0.5)


def test_one_column_is_cut_into_windows(handed, capsys):
    np.savetxt("series.txt", ROWS[:, 0])
    main(["learn", "series.txt"])
    assert handed["source"].shape == (169, 32)
    assert "windows of 32" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "shape"), [("elnino.csv", (61, 12)), ("sunspots_monthly.dat", (260, 12))]
)
def test_the_real_series_lose_their_year_column(data_dir, handed, name, shape):
    main(["learn", str(data_dir / "series" / name)])
    assert handed["source"].shape == shape
    assert handed["source"].max(axis=None) < 300


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv --out folder", "absent.csv"),
        ("rows.csv --out ring.edges/atoms.nc", "cannot write"),
        ("rows.csv --out atoms.png", "end in .nc"),
        ("rows.csv -k 4", "apply to a graph"),
        ("ring.edges --chain glaubr", "did you mean 'glauber'"),
        ("rows.csv --resume ring.edges", "not a depjax dictionary"),
    ],
)
def test_mistakes_are_found_before_training(handed, capsys, arguments, message):
    assert main(["learn", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not handed
    assert not written()


def test_an_existing_picture_is_not_replaced(handed):
    Path("rows-curve.pdf").write_text("mine")
    assert main(["learn", "rows.csv"]) == 1
    assert not handed
    assert Path("rows-curve.pdf").read_text() == "mine"


def test_a_negative_entry_is_refused_with_its_line(capsys):
    Path("signed.csv").write_text("0.5,1.5,2.5\n1.5,-2.5,0.5\n")
    assert main(["learn", "signed.csv", "--loss", "kl"]) == 1
    assert "line 2" in capsys.readouterr().err


@pytest.mark.slow
def test_a_shape_draws_the_atoms_as_images(monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda x, *arguments, **options: figures.append(x))
    assert main(["learn", "rows.csv", "--rank", "4", "--samples", "0", "--shape", "2x8"]) == 0
    assert [image.get_array().shape for image in figures[0].axes[0].images] == [(2, 8)] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rows.csv --shape 8x8", "64 pixels, but the data has 16"),
        ("rows.csv --shape 16", "a height and a width"),
        ("ring.edges -k 4 --shape 4x4", "applies to a matrix"),
    ],
)
def test_a_wrong_shape_is_refused_before_training(arguments, message, capsys):
    assert main(["learn", *arguments.split(), *SMALL]) == 1
    assert message in capsys.readouterr().err
    assert not written()


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("learn rows.csv --out result.nc --force", "never replaced"),
        ("learn rows.csv --out mine.nc --force", "never replaced"),
        ("learn data.nc --out data.nc --force", "is an input"),
        ("learn x-atoms.png --out x.nc --force", "is an input"),
        ("learn rows.csv --out dictionary.nc", "--force"),
        ("learn rows.csv --out running.nc --force", "the work of a sweep"),
        ("learn rows.csv --out a/b --batch-size 1000000000", "batch_size must be at most"),
        ("learn rows.csv --out a/b --rank 1000000 --samples 1e12", "rank must be at most 2,048"),
        ("learn rows.csv --out a/b --rank 4 --samples 1e12", "samples must be at most"),
        ("learn rows.csv --out a/b --samples inf", "whole number"),
        ("learn rows.csv --out a/b --largest-component", "applies to a graph"),
        ("learn wild.csv --out a/b --rank 4 --samples 4000", "vastly larger"),
        ("learn wild.csv --out kept.nc --rank 4 --samples 4000 --force", "vastly larger"),
        ("inspect mine.nc", "found no numbers"),
        ("inspect result.nc --header", "takes no flags"),
    ],
)
@pytest.mark.slow
def test_a_command_that_fails_changes_nothing(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(resuming, "SAVE_SECONDS", 0)
    for name in ("result.nc", "dictionary.nc"):
        shutil.copyfile(STORED / name, name)
    shutil.copytree(STORED / "result.nc.state", "running.nc.state")
    Path("running.nc.state/plan.json").unlink()  # format version 3 has none
    for name in ("data.nc", "x-atoms.png"):
        shutil.copyfile("rows.csv", name)
    Path("kept.nc.state").mkdir()
    for name in ("mine.nc", "kept.nc.state/a.tmp", f"kept.nc.state/learned-{32 * 'a'}.nc"):
        Path(name).write_text("mine")
    if "wild" in arguments:
        np.savetxt("wild.csv", [*np.tile(ROWS, (15, 1)), 1e60 * ROWS[0]], "%g", ",")
    before = contents()
    assert main(arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert contents() == before


def test_an_interrupted_run_never_replaces_a_result_that_came_meanwhile(after_round, capsys):
    after_round[3] = interrupt
    assert main(["learn", "rows.csv", *LONG]) == 130
    shutil.copyfile(STORED / "result.nc", "atoms.nc")
    before = contents()
    assert main(["learn", "rows.csv", *LONG]) == main(["learn", "rows.csv", *LONG, "--force"]) == 1
    assert "never replaced" in capsys.readouterr().err
    assert contents() == before


def test_a_users_state_folder_is_left_and_no_path_is_saved(after_round, tmp_path):
    Path("atoms.nc.state").mkdir()
    Path("atoms.nc.state/notes.tmp").write_text("mine")
    assert main(["learn", str(tmp_path / "rows.csv"), *SMALL, "--out", f"{tmp_path}/atoms.nc"]) == 0
    assert [path.name for path in Path("atoms.nc.state").iterdir()] == ["notes.tmp"]
    saved = Path("atoms.nc").read_bytes()
    assert tmp_path.name.encode() not in saved and b"rows.csv" not in saved


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "flags"),
    [
        ("kite.edges", "-k 3 --chain glauber --paths --largest-component"),
        ("rows.csv", "--skip-rows 9 --column 2 --column 5 --window 8"),
    ],
)
def test_resuming_goes_on_with_what_was_saved(after_round, capsys, file, flags):
    Path("kite.edges").write_text("1 2\n2 3\n3 1\n3 4\n4 5\n6 7\n7 8\n")
    assert main(["learn", file, *flags.split(), *SMALL, "--out", "a.nc"]) == 0
    resume = ["learn", file, "--resume", "a.nc", "--samples", "2000"]
    assert main([*resume, "--out", "b.nc"]) == 0
    assert main([*resume, "--out", "c.nc", *flags.split()]) == 0
    xr.testing.assert_identical(xr.load_dataset("b.nc"), xr.load_dataset("c.nc"))
    if file == "kite.edges":
        graph = dj.read_graph(file).largest_component()
        chain = dj.GlauberChain(graph, 3, paths=True)
        for source in (graph, chain):
            expected = Dictionary.load("a.nc").train(source, 2000)
            np.testing.assert_array_equal(Dictionary.load("b.nc").atoms, expected.atoms)
        assert main([*resume, "--out", "d.nc", "--chain", "pivot"]) == 1
        assert "has chain = glauber" in capsys.readouterr().err


def test_resuming_matches_a_tables_columns_by_name(after_round):
    table = pd.DataFrame(ROWS).add_prefix("band")
    table.to_csv("named.csv", index=False)
    table.iloc[:, ::-1].to_csv("turned.csv", index=False)
    assert main(["learn", "named.csv", *SMALL, "--out", "a.nc"]) == 0
    assert main(["learn", "turned.csv", *SMALL, "--resume", "a.nc", "--out", "b.nc"]) == 0
    expected = Dictionary.load("a.nc").train(ROWS, 2000)
    np.testing.assert_array_equal(Dictionary.load("b.nc").atoms, expected.atoms)
