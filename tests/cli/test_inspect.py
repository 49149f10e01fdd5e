import pickle
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import depjax as dj
from depjax.cli import main
from depjax.learn import fit

CONFIG = """
seeds = 2
samples = 10
problem.use = "QuarticBox"
stream.use = "IID"
methods.mine = { optimizer = "trap.py:sgd", c = { sweep = [0.1, 1.0] } }
measures.f = { use = "trap:Measure" }
"""


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shows(capsys):
    def check(arguments, *parts, status=0):
        capsys.readouterr()
        assert main(["inspect", *arguments.split()]) == status
        printed = capsys.readouterr()
        text = printed.err if status else printed.out
        assert [part for part in parts if part not in text] == [], text
        assert (printed.out if status else printed.err) == ""

    return check


def test_a_graph(shows):
    Path("g.csv").write_text("from,to\na,b\nb,c\nb,c\nd,d\n")
    shows(
        "g.csv",
        "a graph with 4 nodes and 2 edges",
        "largest component: 3 nodes and 2 edges",
        "isolated nodes: 1",
        "separator: comma",
        "dropped 1 loop",
        "dropped 1 repeated edge",
    )


def test_a_matrix_and_the_flags(shows):
    Path("m.csv").write_text("year;rain;sun\n1990;0,5;2\n1991;1,5;4\n1992;1;3\n")
    shows("m.csv", "3 samples of 2 values", "0.5 to 4, mean 2", "first sample: 0.5, 2", "'year'")
    shows("m.csv --label none", "first sample: 1990, 0.5, 2")
    shows("m.csv --column sun --window 2", "2 samples of 2 values", "last sample: 4, 3")
    shows("m.csv --skip-rows 2 --label 1 --flatten", "4 samples of 1 value")
    shows("m.csv --column snu", "did you mean 'sun'", status=1)


def test_libsvm_text_and_an_adjacency_list(shows):
    Path("rows").write_text("1 1:0.5 3:2\n-1 2:1 3:4\n")
    Path("lists").write_text("1 2 3 4\n2 3\n5\n")
    shows("rows", "2 samples of 3 values", "last sample: 0, 1, 4", "left out its labels")
    shows("lists", "--format adjlist", status=1)
    shows("lists --format adjlist", "5 nodes and 4 edges", "format: adjlist")


def test_a_sparse_file_is_described_without_making_it_dense(shows):
    Path("rows").write_text("1 1:0.5 900000000:2\n-1 2:1\n")
    shows("rows", "2 samples of 900,000,000 values", "in a sample: 1 to 2", "kept it sparse")


def test_a_file_that_could_be_either(shows):
    Path("x.txt").write_text("1 2 7\n2 3 9\n")
    shows("x.txt", "--as graph or --as matrix", status=1)
    shows("x.txt --as graph", "3 nodes and 2 edges", "connected")


@pytest.mark.parametrize("name", ["sweep.toml", "sweep.txt"])
def test_a_config_runs_no_code(shows, monkeypatch, name):
    monkeypatch.syspath_prepend(".")
    Path("trap.py").write_text("open('ran', 'w').close()\n")
    Path(name).write_text(CONFIG)
    shows(name, "2 seeds", "c: sweep [0.1, 1.0]", "runs this code: trap.py:sgd, trap:Measure")
    assert not Path("ran").exists()
    main(["run", name, "--out", "result.nc"])
    assert Path("ran").exists()


def test_a_pickle_runs_no_code(shows):
    class Trap:
        def __reduce__(self):
            return open, ("ran", "w")

    np.save("trap.npy", np.array([Trap()]))
    np.savez("trap.npz", x=np.array([Trap(), Trap()]))
    Path("trap.pkl").write_bytes(pickle.dumps(Trap()))
    shows("trap.npy", "pickled", status=1)
    shows("trap.npz", "pickled", status=1)
    shows("trap.pkl", "binary file", status=1)
    assert not Path("ran").exists()


@pytest.mark.filterwarnings("ignore:method 'p/sgd'")
def test_a_result(shows):
    problem = dj.QuarticBox()
    methods = {"p/sgd": dj.Gradient(dj.sgd, learning_rate=dj.Axis("c", [0.01, 0.1]))}
    stream, measures = dj.IID(problem.states), {"f": dj.Objective()}
    dj.sweep(problem, stream, methods, measures, seeds=3, samples=4, out="r.nc")
    shows("r.nc", "method 'p/sgd': 6 runs, 0 diverged", "c (2): 0.01, 0.1", "measure f", "float32")
    shows("r.nc --window 3", "takes no flags", status=1)
    Path("cut.nc").write_bytes(Path("r.nc").read_bytes()[:2000])
    shows("cut.nc", "cut short", status=1)


def test_a_dictionary(shows):
    fit(np.eye(3), rank=2, l1=0.25, samples=64, holdout=0).save("d.nc")
    shows("d.nc", "a dictionary with 2 atoms of 3 values", "64 samples", "l1: 0.25")


def test_files_that_cannot_be_read(shows):
    Path("empty.toml").touch()
    Path("empty.csv").touch()
    xr.Dataset({"x": 1}).to_netcdf("other.nc", engine="h5netcdf")
    shows("absent.csv", "absent.csv: No such file", status=1)
    shows("absent.toml", "absent.toml: No such file", status=1)
    shows("empty.toml", "seeds", "is missing", status=1)
    shows("empty.csv", "is empty", status=1)
    shows(".", "it is a folder", status=1)
    shows("other.nc", "not a depjax result", status=1)
