"""The Facebook100 networks: finding them, and downloading them on request."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import pooch

from depjax.base.checks import suggest
from depjax.base.files import check_outputs, write_outputs
from depjax.io.readers import read_graph
from depjax.streams import Graph

ADDRESS = (
    "https://github.com/sisaman/pyg-datasets/raw/"
    "9a92bf1e84f73b7b24dd745eb14f13e4d1979769/datasets/facebook100/"
)
SHA256 = {
    "Caltech36": "597d8307f9aaaaf50343e12a22893c203c52b92e1dd5b3fb35e13f19871d6ffa",
    "UCLA26": "b32acb6149e77e9ce72e88f5f267538bdf7537ea3faf9bd5431db43b555456b2",
    "Wisconsin87": "9e1bc77dd1486cf1b41a1aa38c80a41510c944085d8b8b84ac50f724f9c84e86",
}
TERMS = """\
Facebook100 holds the friendship networks of American colleges. It comes with no licence, and
its authors, Traud, Mucha and Porter, ask that you cite arXiv:1102.2166 and arXiv:0809.0690.
The files hold personal attributes as well as edges. depjax reads the edges only.
The copies come from a third party's repository, and each is checked against its SHA-256 sum."""


def cache_folder() -> Path:
    """Where `depjax fetch facebook100` puts the files."""
    return Path(pooch.os_cache("depjax")) / "facebook100"


def facebook100(name: str) -> Graph:
    """Read one Facebook100 network from this machine. It never downloads.

    It looks for `name.mat` in `$DEPJAX_DATA/facebook100`, then in `$DEPJAX_DATA`, then in the
    user's cache, which `depjax fetch facebook100` fills.

    Args:
        name: A school. The paper's Figure 1 uses "Caltech36", "UCLA26" and "Wisconsin87".

    Raises:
        FileNotFoundError: The file is in none of those folders.

    Examples:
        >>> from depjax.io import facebook100
        >>> facebook100("Caltek36")
        Traceback (most recent call last):
        FileNotFoundError: Caltek36.mat is not in ...; did you mean 'Caltech36'?...
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a school such as 'Caltech36'; got {name!r:.60}")
    name = name.removesuffix(".mat")
    folders = [cache_folder()]
    if root := os.environ.get("DEPJAX_DATA"):
        folders = [Path(root).expanduser() / "facebook100", Path(root).expanduser(), *folders]
    for folder in folders:
        if (folder / f"{name}.mat").is_file():
            return read_graph(folder / f"{name}.mat")
    missing = f"{name}.mat is not in {' or '.join(map(str, folders))}"
    if name in SHA256:
        raise FileNotFoundError(
            f"{missing}. Run `depjax fetch facebook100`, or set DEPJAX_DATA to a folder that has it"
        )
    raise FileNotFoundError(
        f"{missing}{suggest(name, SHA256)} "
        "(for another school, set DEPJAX_DATA to a folder that has its file)"
    )


def download_facebook100(names: Iterable[str], address: str) -> list[Path]:
    """Put these schools in the cache, all of them or none, and return their paths.

    A file that is there already is checked, and is never replaced.
    """
    paths = {name: cache_folder() / f"{name}.mat" for name in names}
    missing = {name: path for name, path in paths.items() if not path.is_file()}
    for name, path in paths.items():
        if name not in missing and pooch.file_hash(str(path)) != SHA256[name]:
            raise ValueError(
                f"{path} is not the published file: its SHA-256 differs. To download that file, "
                "move or delete this one"
            )
    check_outputs(missing.values())
    write_outputs({path: _download(name, address) for name, path in missing.items()})
    return list(paths.values())


def _download(name: str, address: str) -> bytes:
    url = f"{address.rstrip('/')}/{name}.mat"
    with tempfile.TemporaryDirectory() as folder:
        try:
            path = pooch.retrieve(url, f"sha256:{SHA256[name]}", f"{name}.mat", folder)
        except OSError as error:
            raise OSError(
                f"cannot download {url}: {error!s:.200}. You can also put the file in "
                f"{cache_folder()}"
            ) from None
        return Path(path).read_bytes()
