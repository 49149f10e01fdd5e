import csv
import io
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import pytest
import xarray as xr
from synthetic import LABELS, node, odd_results, result_of, two_methods

import depjax as dj
from depjax.cli import main

ODD = odd_results()
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    path = tmp_path_factory.mktemp("usual") / "usual.nc"
    two_methods(seeds=16, noise=0).to_netcdf(path, engine="h5netcdf")
    return str(path)


def files():
    return sorted(path.name for path in Path().rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_real_sweep_with_diverging_steps_is_reported_and_drawn(capsys):
    problem = dj.Problem(loss=lambda x, sample: (x - sample) ** 2 / 2, init=1.0)
    rate = dj.Axis("learning_rate", [1e-4, 0.03, 5.0])
    methods = {"c/t": dj.Gradient(dj.sgd, learning_rate=rate)}
    stream, measures = dj.Refresh([-1.0, 1.0], 4), {"f": dj.Objective()}
    with pytest.warns(UserWarning, match="10 of 30 runs diverged"):
        dj.sweep(problem, stream, methods, measures, seeds=10, samples=300, out="r.nc")
    assert main(["report", "r.nc"]) == 0
    printed = capsys.readouterr()
    assert "c/t     learning_rate = 0.03" in printed.out
    assert "75 relaxation times" in printed.err
    assert main(["report", "r.nc", "--no-tune", "--format", "csv"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(row["diverged"], row["f"] == "inf") for row in rows[1:]] == [("0", 0), ("10", 1)]
    assert main(["plot", "r.nc", "--kind", "sensitivity"]) == 0
    assert capsys.readouterr().out.split() == ["r.pdf", "r.png"]
    assert Path("r.pdf").read_bytes().startswith(b"%PDF")
    assert matplotlib.image.imread("r.png").shape[1] > 800


@pytest.mark.parametrize("name", ODD)
@pytest.mark.slow
def test_any_result_is_reported_and_drawn(name, capsys):
    ODD[name].to_netcdf("r.nc", engine="h5netcdf")
    assert main(["report", "r.nc"]) == 0
    assert main(["plot", "r.nc", "--out", "r.svg"]) == 0
    printed = capsys.readouterr()
    assert "psgd" in printed.out
    assert "nan" not in printed.out
    assert "<!-- psgd" in Path("r.svg").read_text("utf-8")
    assert all(line.startswith("note: ") for line in printed.err.splitlines())
    assert "layout" not in printed.err


def test_csv_is_one_table_with_the_options_applied(usual, capsys):
    options = "--baseline mine --eps 0.1 --window 1 100 --select samples=1000 --out t/r.csv"
    assert main(["report", usual, *options.split()]) == 0
    psgd, mine = csv.DictReader(io.StringIO(Path("t/r.csv").read_text("utf-8")))
    assert (psgd["verdict"], mine["verdict"]) == ("higher", "baseline")
    found = [float(psgd[name]) for name in ("gap", "ratio", "slope", "samples to 0.1")]
    assert found == pytest.approx([1000**-0.5, 2, -0.5, 100])


@pytest.mark.parametrize(("name", "start"), [("r.md", "**Log"), ("r.tex", r"\begin{table}")])
def test_one_table_is_saved_in_the_format_of_its_suffix(usual, name, start):
    assert main(["report", usual, "--table", "rates", "--out", name]) == 0
    text = Path(name).read_text("utf-8")
    assert text.startswith(start)
    assert "Paired" not in text


def test_labels_survive_the_file_and_the_terminal(capsys):
    result_of(dict.fromkeys(LABELS, node(samples=[1]))).to_netcdf("r.nc", engine="h5netcdf")
    assert main(["report", "r.nc", "--table", "scores"]) == 0
    printed = capsys.readouterr().out
    assert all(f"\n{label} " in printed for label in LABELS[:-1])
    assert "\x1b" not in printed


def test_a_terminal_without_unicode_still_gets_the_table(usual, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(["report", usual, "--table", "rates"]) == 0
    assert b" -0.5" in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize("command", ["report", "plot"])
def test_a_bad_file_gets_one_line_and_no_output(usual, command, capsys):
    whole = Path(usual).read_bytes()
    for name, content in [("empty", b""), ("text", b"seeds = 4"), ("cut", whole[:3000])]:
        Path(name).write_bytes(content)
    xr.Dataset({"x": ("i", [1.0])}).to_netcdf("foreign", engine="h5netcdf")
    before = files()
    causes = {"missing": "No such file", "empty": "empty", "text": "not a netCDF", ".": "director"}
    for name, cause in (causes | {"cut": "cut short", "foreign": "not a depjax result"}).items():
        assert main([command, name]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith(f"error: {name}")
        assert cause in line
    assert files() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report --measure gapp", "did you mean 'gap'"),
        ("report --criterion loss", "no measure 'loss'"),
        ("report --baseline mien", "did you mean 'mine'"),
        ("report --baseline mine --no-tune", "select one value of 'c'"),
        ("report --window 5 6", "two positive values"),
        ("report --level 95", "level must be below 1"),
        ("report --eps nan", "eps must be a number"),
        ("report --table rate", "did you mean 'rates'"),
        ("report --format tex", "did you mean 'text'"),
        ("report --out r.xlsx", "cannot tell the format"),
        ("report --out taken/r.md", "cannot write taken/r.md"),
        ("report --tuning-seeds 16 --out r.md", "leaves none to report"),
        ("report --select c", "AXIS=VALUE"),
        ("report --select c=0.1 --select c=1", "twice"),
        ("plot --select c=7", "it has 0.01, 0.1, 1"),
        ("plot --select step=1", "no axis 'step'"),
        ("plot --kind heatmap", "two axes"),
        ("plot --kind heat", "did you mean 'heatmap'"),
        ("plot --band wide", "unknown band"),
        ("plot --width 3em", "a length in in, cm, mm or pt"),
        ("report --table summary --table rates --out r.csv", "its own CSV"),
        ("plot --out r.jpg", "end in .pdf, .png or .svg"),
        ("plot --out taken/r.png", "cannot write taken/r.png"),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_one_line_and_no_output(usual, arguments, message, capsys):
    Path("taken").touch()
    assert main([*arguments.split(), usual]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert files() == ["taken"]
    assert len(list(Path(usual).parent.iterdir())) == 1


@pytest.mark.parametrize(("command", "name"), [("report", "r.txt"), ("plot", "r.png")])
def test_the_result_is_never_overwritten(usual, command, name, capsys):
    Path(name).write_bytes(Path(usual).read_bytes())
    assert main([command, name, "--out", name]) == 1
    assert "is an input" in capsys.readouterr().err
    assert Path(name).read_bytes() == Path(usual).read_bytes()


@pytest.mark.slow
def test_a_report_does_not_load_jax():
    result = Path(__file__).parents[1] / "fixtures" / "v2" / "result.nc"
    code = "import sys, depjax.cli; sys.exit(depjax.cli.main() or 'jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "report", result], check=True, capture_output=True)


@pytest.fixture
def samplers():
    data = node(
        lambda _: xr.DataArray([1.0, 4.0], dims="s"), shared={"s": ["iid", "walk"]}, noise=0
    )
    result_of({"a": data, "b": data.assign(gap=2 * data["gap"])}).to_netcdf(
        "s.nc", engine="h5netcdf"
    )
    return ["s.nc", "--compare", "s", "--select", "method=b", "--no-notes"]


def test_one_methods_samplers_make_a_table_for_a_paper(samplers, capsys):
    assert main(["report", *samplers, "--table", "summary", "--out", "t.tex"]) == 0
    text = Path("t.tex").read_text("utf-8")
    assert "iid & \\textbf{0.02} \\\\\nwalk & 0.08 \\\\\n" in text
    assert "relaxation" not in text
    assert "relaxation" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(("width", "pixels"), [("column", 650), ("7.62cm", 600), ("289.08pt", 800)])
def test_a_panel_has_the_width_that_was_asked_for(samplers, width, pixels, capsys):
    assert main(["plot", *samplers, "--width", width, "--band", "10-90", "--out", "p.png"]) == 0
    assert matplotlib.image.imread("p.png").shape[1] == pytest.approx(pixels, abs=1)
    assert "median of 8 seeds, 10–90% quantiles" in capsys.readouterr().err
