import contextlib
import hashlib
import json
import random

import numpy as np
import pytest
import xarray as xr

import depjax as dj
from depjax.base.axis import find_axes
from depjax.cli import main
from depjax.config import load_config
from depjax.config.file import describe_config

CONFIG = """\
seeds = 2
samples = 100

[problem]
use = "QuarticBox"

[stream]
use = "Refresh"
relaxation_time = { sweep = [1, 4] }

[methods.psgd]
optimizer = "sgd"
learning_rate = { use = "InverseSqrt", c = { geomspace = [0.03, 3, 3] } }

[measures]
moreau = { use = "MoreauGradient" }
"""
MINE = """\
import jax.numpy as jnp
import depjax as dj

def loss(w, x):
    return jnp.sum((w - x[:2]) ** 2)

def distance(problem, law, params):
    return jnp.sum(params)

class Constant:
    def __init__(self, level):
        self.sample = jnp.full(2, level + 0.0)
    def init(self, key):
        return ()
    def step(self, key, state, params):
        return self.sample, state

def branching(c):
    if c > 0:
        return dj.sgd(c)

def misspelt(c):
    return dj.sgd(lerning_rate)
"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)

    def write(content):
        path = tmp_path / "mine.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.slow
def test_a_config_is_the_same_sweep_as_python_however_it_was_saved(write):
    problem = dj.QuarticBox()
    stream = dj.Refresh(problem.states, dj.Axis("relaxation_time", [1, 4]))
    psgd = dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(dj.Axis("c", [0.03, 0.3, 3.0])))
    expected = dj.sweep(
        problem, stream, {"psgd": psgd}, {"moreau": dj.MoreauGradient()}, seeds=2, samples=100
    )
    windows = b"\xef\xbb\xbf" + CONFIG.replace("100", "1e2").replace("\n", "\r\n").encode()
    for content in [CONFIG, windows]:
        path = write(content)
        assert main(["run", str(path)]) == 0
        xr.testing.assert_identical(
            dj.load_result(path.with_suffix(".nc"))["psgd"], expected["psgd"]
        )


@pytest.mark.slow
def test_a_users_loss_stream_and_measure_need_no_registration(write):
    path = write("""
        seeds = 1
        samples = 1
        precision = "float64"
        problem = { loss = "mine.py:loss", init = [0, 0], regularizer = { use = "Ball" } }
        stream = { use = "mine.py:Constant", level = { sweep = [1, 2] } }
        methods.a = { optimizer = "optax:sgd", learning_rate = 0.1 }
        measures.total = { use = "mine.py:distance" }
    """)
    result = load_config(path).run()
    np.testing.assert_allclose(result["a"]["total"].squeeze(), [0.4, 0.8], rtol=1e-14)
    assert "mine.py" in result.attrs["files"]


def test_quick_tables_and_overrides(write):
    path = write(f"""{CONFIG}
        [methods.adam]
        optimizer = "optax:adam"
        learning_rate = 0.1
        [quick]
        samples = 10
        methods.adam = false
        methods.psgd.learning_rate.c = {{ sweep = [1.0] }}
    """)
    config = load_config(path, ["stream.relaxation_time=8", "seeds = 3"], quick=True)
    assert (config.seeds, config.samples, config.stream.relaxation_time) == (3, 10, 8)
    assert list(config.methods) == ["psgd"] and find_axes(config.methods)["c"].labels == (1.0,)
    assert list(load_config(path).methods) == ["psgd", "adam"]


@pytest.mark.slow
def test_a_data_file_is_found_beside_the_config_and_hashed(write, tmp_path):
    np.save(tmp_path / "data.npy", np.ones((3, 8)))
    table = 'stream.values = { use = "read_matrix", path = "data.npy" }'
    config = load_config(write(CONFIG), [table])
    assert config.stream.values.shape == (3, 8) and "data.npy" in config.run().attrs["files"]


def test_an_axis_may_be_a_setting_and_a_measure_may_be_maximised(write):
    path = write("""
        seeds = 2
        samples = 2
        problem = { loss = "mine.py:loss", init = [0, 0] }
        stream = { use = "mine.py:Constant", level = 1 }
        measures.total = { use = "Maximize", measure = "mine.py:distance" }
        [methods.a]
        optimizer = "optax:sgd"
        momentum = { sweep = [0.1, 0.2], tune = false }
        learning_rate = { sweep = [0.1, 0.2] }
        [methods.b]
        use = "optax:sgd"
        learning_rate = { sweep = [0.1], name = "rate", tune = false }
        [quick]
        methods.a.momentum = { sweep = [0.0, 0.5] }
    """)
    result = load_config(path, quick=True).run()
    assert [json.loads(result[x].attrs["method_axes"]) for x in "ab"] == [["learning_rate"], []]
    assert result["a"]["momentum"].values.tolist() == [0.0, 0.5]
    assert result["a"]["total"].attrs["direction"] == "maximize"


def test_a_result_holds_no_path_that_its_config_names(tmp_path):
    private = tmp_path / "private"
    for level, name in enumerate(["left", "right"], 1):
        (private / name).mkdir(parents=True)
        np.save(private / name / "rows.npy", np.full((2, 2), float(level)))
    (private / "helper.py").write_text("from optax import adam, sgd")
    (private / "code.py").write_text(f"{MINE}\nfrom helper import adam, sgd")
    (tmp_path / "project").mkdir()
    path = tmp_path / "project" / "mine.toml"
    path.write_text(f"""
        seeds = 1
        samples = 1
        problem = {{ loss = "{private}/code.py:loss", init = [0, 0] }}
        measures.total = {{ use = "../private/code.py:distance" }}
        [stream]
        use = "Refresh"
        relaxation_time = 1
        values.use = "read_matrix"
        values.path.sweep = ["{private}/left/rows.npy", "{private}/right/rows.npy"]
        [methods.a]
        learning_rate = 0.1
    """)
    rules = f'methods.a.optimizer={{sweep=["{private}/code.py:sgd", "{private}/code.py:adam"]}}'
    result = load_config(path, [rules]).run()
    assert result["a"]["path"].values.tolist() == ["left/rows.npy", "right/rows.npy"]
    total = result["a"]["total"].sel(optimizer="code.py:sgd").squeeze()
    np.testing.assert_allclose(total, [0.4, 0.8], rtol=1e-6)
    assert set(json.loads(result.attrs["files"])) == {
        "code.py", "helper.py", "left/rows.npy", "right/rows.npy"
    }  # fmt: skip
    assert "private" not in str([node.to_dataset().to_dict() for node in result.subtree])


def test_describing_a_config_runs_none_of_its_code(write, tmp_path):
    (tmp_path / "mine.py").write_text("open('ran', 'w')")
    with contextlib.chdir(tmp_path):
        text = describe_config(write(CONFIG.replace('"sgd"', '"mine.py:x"')))
    assert "runs this code: mine.py:x" in text and "axis c: geomspace [0.03, 3, 3]" in text
    assert not (tmp_path / "ran").exists()


def edit(old, new):
    assert old in CONFIG
    return CONFIG.replace(old, new)


def method(table):
    return f"{CONFIG}[methods.x]\n{table}\n"


def problem(table):
    return edit('use = "QuarticBox"', table).replace(
        '"Refresh"', '"Refresh"\nvalues = [[1.0, 2.0]]'
    )


MISTAKES = {
    "unknown key 'sedes'; did you mean 'seeds'": edit("seeds", "sedes"),
    "seeds must be at least 1; got 0": edit("seeds = 2", "seeds = 0"),
    "samples must be a whole number; got 'many'": edit("100", '"many"'),
    "samples must be a whole number; got 1.5": edit("100", "1.5"),
    "samples must be at most 2,000,000,000": edit("100", "1e12"),
    "the result would take": edit("seeds = 2", "seeds = 2e9"),
    "[measures] is missing": CONFIG.partition("[measures]")[0],
    "problem must be a table": edit("[problem]\nuse", "problem"),
    "problem: unknown key 'uses'; did you mean 'use'": edit('use = "Quartic', 'uses = "Quartic'),
    "stream: depjax has nothing called 'Refesh'; did you mean 'Refresh'": edit("Refresh", "Refesh"),
    "no argument 'relaxtion_time'; did you mean 'relaxation_time'": edit("relaxation", "relaxtion"),
    "stream: relaxation_time must be a number; got 'slow'": edit("{ sweep = [1, 4] }", '"slow"'),
    "stream.relaxation_time: axis 'relaxation_time' is empty": edit("[1, 4]", "[]"),
    "repeats the value 4": edit("[1, 4]", "[4, 4]"),
    "unknown key 'swep'; did you mean 'sweep'": edit("sweep", "swep"),
    "geomspace is [first, last, count]": edit("0.03, 3, 3", "0.03, 3"),
    "the count of geomspace must be at most": edit("0.03, 3, 3", "0.03, 3, 1e12"),
    "methods.psgd.learning_rate: c must be": edit("{ geomspace = [0.03, 3, 3] }", "-1"),
    "methods.x: learning_rate must be at least 0": method(
        'optimizer = "optax:adam"\nlearning_rate = -1'
    ),
    "beta must be at most 1": method('optimizer = "heavy_ball"\nlearning_rate = 1\nbeta = 1.5'),
    "sgd needs the argument 'learning_rate'": method('optimizer = "sgd"'),
    'did you mean "optax:adam"': method('optimizer = "adam"'),
    "methods.x: expected a table with optimizer": method("learning_rate = 1"),
    "axis 'relaxation_time' has two sets of values": method(
        'optimizer = "sgd"\nlearning_rate = { sweep = [0.1], name = "relaxation_time" }'
    ),
    "there is no file 'mien.py'": method('optimizer = "mien.py:loss"'),
    "mine.py has no 'branchin'; did you mean 'branching'": method('optimizer = "mine.py:branchin"'),
    "there is no module 'nowhere'": method('optimizer = "nowhere:x"'),
    "mine.py, line 19:\n    if c > 0:": method('optimizer = "mine.py:branching"\nc = 0.1'),
    "NameError: name 'lerning_rate' is not defined": method(
        'optimizer = "mine.py:misspelt"\nc = 0.1'
    ),
    "row 1": edit(
        '"Refresh"\nrelaxation_time = { sweep = [1, 4] }',
        '"MarkovChain"\ntransition = [[1, 0], [0.5, 0.4]]\nvalues = [0, 1]',
    ),
    "init needs 8 entries": edit('"QuarticBox"', '"QuarticBox"\ninit = [1, 2]'),
    "init lies outside its Box": edit('"QuarticBox"', '"QuarticBox"\ninit = 2'),
    "mine.py, line 5": problem('loss = "mine.py:loss"\ninit = [0, 0, 0]\nsmoothness = 2'),
    "squared must be true or false": edit('"MoreauGradient"', '"MoreauGradient", squared = "no"'),
    "seeds = ..., above the first table, is missing": "",
    "(at line 4": edit("[problem]", "[problem"),
    "not valid TOML": CONFIG[:-12],
    "saved as UTF-8": b"\x89HDF\r\n",
    "(at line 2, column 8)": "seed = 0\r\nseeds =\xa01\r\n".encode(),
    r"the line is 'seeds =\xa02'": CONFIG.replace("seeds = ", "seeds =\xa0"),
    "not valid TOML: maximum recursion": "a = " + "[" * 5000 + "]" * 5000,
    "tune must be true or false": edit("[1, 4]", '[1, 4], tune = "no"'),
    "at most 16 MB": b"#" * (2**24 + 1),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_ends_in_a_short_message_and_no_output(write, capsys, message):
    path = write(MISTAKES[message])
    assert main(["run", str(path)]) == 1
    printed = capsys.readouterr().err
    assert message in printed
    assert printed.startswith("error: ") and len(printed.splitlines()) <= 5
    assert sorted(file.name for file in path.parent.iterdir()) == ["mine.py", "mine.toml"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "seeds"], "KEY=VALUE"),
        (["--set", "methods.psdg.x=1"], "did you mean 'psgd'"),
        (["--set", "sample=1"], "did you mean 'samples'"),
        (["--out", "mine.py/out.nc"], "cannot write mine.py/out.nc"),
        (["--out", "."], "it is a folder"),
        (["--out", "mine.toml", "--force"], "the config itself"),
        (["--froce"], "--force"),
    ],
)
def test_bad_flags(write, capsys, flags, message):
    with contextlib.chdir(write(CONFIG).parent):
        assert main(["run", "mine.toml", *flags]) != 0
    assert message in capsys.readouterr().err


def test_missing_files_and_figures(tmp_path, capsys):
    assert main(["run", str(tmp_path / "none.toml")]) == 1
    assert "none.toml: No such file" in capsys.readouterr().err
    assert main(["reproduce", "complexty"]) == 1
    assert "did you mean 'complexity'" in capsys.readouterr().err


def test_fuzzed_configs_load_or_raise_a_value_error(write):
    pieces = [
        "[]",
        "{}",
        "0",
        "-1",
        "1e999",
        "nan",
        "true",
        '""',
        '"sgd"',
        "[[1], 2]",
        "1979-05-27",
    ]
    pieces += [
        "9" * 30,
        "{ sweep = 1 }",
        "{ sweep = { a = [] } }",
        "{ use = 1 }",
        '{ use = "Box" }',
    ]
    pieces += ['{ ref = ":" }', "{ optimizer = {} }", "{ sweep = [1], name = 2 }", '["a", 1]']
    generator, outcomes = random.Random(0), set()
    for _ in range(600):
        lines = CONFIG.splitlines()
        i = generator.randrange(len(lines))
        kind = generator.random()
        if kind < 0.6 and "=" in lines[i]:
            lines[i] = f"{lines[i].partition('=')[0]}= {generator.choice(pieces)}"
        elif kind < 0.8:
            key = generator.choice(
                ["use", "sweep", "checkpoints", "seed", "precision", "path", "init"]
            )
            lines.insert(i, f"{key} = {generator.choice(pieces)}")
        else:
            lines[i] = lines[i][: generator.randrange(40)] + generator.choice('"[]{}.,=#\\x')
        try:
            outcomes.add(type(load_config(write("\n".join(lines)))).__name__)
        except ValueError as error:
            assert "mine.toml" in str(error)
            outcomes.add("error")
    assert outcomes == {"Config", "error"}


def test_a_file_under_any_key_is_hashed_without_its_path_or_a_new_identity(tmp_path):
    project, private = tmp_path / "project", tmp_path / "private"
    for level, folder in enumerate([project, private]):
        folder.mkdir()
        np.savetxt(folder / "rows.txt", np.full((2, 2), level))
    (project / "mine.py").write_text(MINE)
    path = project / "mine.toml"
    path.write_text("""
        seeds = 1
        samples = 1
        problem = { loss = "mine.py:loss", init = [0, 0] }
        stream = { use = "Refresh", relaxation_time = 1 }
        methods.a = { optimizer = "sgd", learning_rate = 0.1 }
        measures.total = { use = "mine.py:distance" }
    """)

    def run(name, footer="#"):
        table = f'{{ use = "numpy:loadtxt", fname = "{name}", comments = "{footer}" }}'
        with contextlib.chdir(private):
            return load_config(path, [f"stream.values = {table}"]).run()

    plain = load_config(path, ["stream.values = [[1.0, 1.0], [1.0, 1.0]]"]).run()
    checksum = hashlib.sha256((private / "rows.txt").read_bytes()).hexdigest()
    for result in (run("rows.txt"), run(private / "rows.txt", "~" + "x" * 5000)):
        assert json.loads(result.attrs["files"])["rows.txt"] == checksum
        assert result.attrs["identity"] == plain.attrs["identity"]
        assert "private" not in str([node.to_dataset().to_dict() for node in result.subtree])

    with contextlib.chdir(private):  # a path counts from the config's folder alone
        beside = load_config(path, ['stream.values = { use = "read_matrix", path = "rows.txt" }'])
    assert checksum not in beside.run().attrs["files"]
