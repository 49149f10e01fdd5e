"""Runs each page of the manual from top to bottom, in an empty folder, as a reader would.

Python blocks share one namespace, a block with `title="name"` is saved under that name, and a
block after `<!-- not run: reason -->` is left out. So is `depjax reproduce`, which CI runs whole.

The examples of the last release run too, from their copy in `released_manual/`. If a change breaks
one on purpose, write the upgrade step under a heading of CHANGELOG.md, and put
`<!-- not run: THAT HEADING -->` above the example in the copy. If later examples need its results,
add the upgraded example below it. At a release, renew the copy:

    python tests/test_docs.py --record .
"""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
RELEASED = ROOT / "tests" / "released_manual"
FENCE = re.compile(
    r"(?:<!-- not run: (?P<skip>.+?) -->\s*)?"
    r"^```(?P<language>\w*)(?P<options>[^\n]*)\n(?P<code>(?s:.*?))^```$",
    re.MULTILINE,
)


def examples(page):
    """Yield `(kind, code, line)`, where the kind is a language or the path of a file to write."""
    text = page.read_text(encoding="utf-8")
    for block in FENCE.finditer(text):
        code, line = block["code"], text.count("\n", 0, block.start("code"))
        if block["skip"]:
            continue
        if title := re.search(r'title="([^"]+)"', block["options"]):
            yield Path(title[1]), code, line
        elif block["language"] in ("python", "bash"):
            code = re.sub(r"(?m)^depjax reproduce.*", "", code)
            if code.strip():
                yield block["language"], code, line


def run(page, count=None):
    """Run the page's examples, or the first `count` of them."""
    namespace = {"__name__": "__main__"}
    for kind, code, line in itertools.islice(examples(page), count):
        if kind == "python":
            exec(compile("\n" * line + code, str(page), "exec"), namespace)
        elif kind == "bash":
            script = f"{code}\necho; pwd"
            output = subprocess.check_output(["bash", "-ex", "-c", script], text=True)
            print(output)
            os.chdir(output.splitlines()[-1])
        else:
            kind.parent.mkdir(parents=True, exist_ok=True)
            kind.write_text(code, encoding="utf-8")


def pages(root):
    """The pages under `root` that have examples, relative to `root`."""
    found = [*root.glob("README.md"), *sorted(root.glob("docs/**/*.md"))]
    return [page.relative_to(root).as_posix() for page in found if any(examples(page))]


def record(root):
    """Replace the copy of the released manual by the examples of the manual under `root`."""
    shutil.rmtree(RELEASED, ignore_errors=True)
    for page in pages(root):
        fences = [
            f'```text title="{kind}"\n{code}```\n'
            if isinstance(kind, Path)
            else f"```{kind}\n{code}```\n"
            for kind, code, _ in examples(root / page)
        ]
        (RELEASED / page).parent.mkdir(parents=True, exist_ok=True)
        (RELEASED / page).write_text("\n".join(fences), encoding="utf-8")


def count_to_run(old, new):
    """How many examples of the page `old` to run: up to the last one that the page `new` lacks."""
    kept = [example[:2] for example in examples(new)] if new.exists() else []
    released, count = list(examples(old)), 0
    for number, (kind, code, _) in enumerate(released, start=1):
        if (kind, code) not in kept:
            if isinstance(kind, Path):  # a file is tried only by the examples that follow it
                return len(released)
            count = number
    return count


def assert_runs(page, folder, *count):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, __file__, page, *map(str, count)],
        cwd=folder,
        env=os.environ | {"PATH": path, "MPLBACKEND": "Agg"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(done.stdout)
    assert done.returncode == 0


@pytest.mark.parametrize("page", pages(ROOT))
def test_examples_run(page, tmp_path):
    assert_runs(ROOT / page, tmp_path)


@pytest.mark.parametrize("page", pages(RELEASED))
def test_the_examples_of_the_last_release_run(page, tmp_path):
    count = count_to_run(RELEASED / page, ROOT / page)
    if not count:
        pytest.skip("today's page runs the same examples")
    assert_runs(RELEASED / page, tmp_path, count)


def test_each_released_example_that_is_left_out_has_an_upgrade_step():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    steps = re.findall(r"(?m)^#### (.+)$", changelog)
    texts = [page.read_text(encoding="utf-8") for page in RELEASED.rglob("*.md")]
    reasons = {block["skip"] for text in texts for block in FENCE.finditer(text)}
    assert texts and reasons - {None, *steps} == set()


def test_a_released_example_that_the_manual_has_changed_is_run(tmp_path):
    def page(name, *blocks):
        (tmp_path / name).write_text("".join(f"```{block}\n```\n" for block in blocks))
        return tmp_path / name

    data, first, last = 'text title="x.csv"\n1', "python\na = 1", "python\nb = 2"
    old = page("old.md", data, first, last)
    assert count_to_run(old, page("more.md", data, first, "python\nc = 3", last)) == 0
    assert count_to_run(old, page("edited.md", data, "python\na = 0", last)) == 2
    assert count_to_run(old, page("other_data.md", data + "0", first, last)) == 3
    assert count_to_run(old, tmp_path / "removed.md") == 3


if __name__ == "__main__":
    if sys.argv[1] == "--record":
        record(Path(sys.argv[2]))
    else:
        run(Path(sys.argv[1]), *map(int, sys.argv[2:]))
