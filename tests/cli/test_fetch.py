"""Every download here goes to this test's own server on loopback."""

import hashlib
import http.server
import io
import threading

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from depjax.cli import main
from depjax.io import datasets, facebook100


def clique(size):
    file = io.BytesIO()
    scipy.io.savemat(file, {"A": scipy.sparse.csc_array(1 - np.eye(size))})
    return file.getvalue()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            content = server.files.get(self.path.rpartition("/")[2])
            if content is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content) + server.withheld))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.withheld, server.cache = [], 0, tmp_path / "cache"
        server.files = {f"{name}.mat": clique(3 + i) for i, name in enumerate(datasets.SHA256)}
        for name, content in server.files.items():
            monkeypatch.setitem(datasets.SHA256, name[:-4], hashlib.sha256(content).hexdigest())
        monkeypatch.setattr(datasets, "ADDRESS", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(datasets, "cache_folder", lambda: server.cache)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("DEPJAX_DATA", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_it_shows_the_terms_and_downloads_once(server, capsys):
    assert main(["fetch", "facebook100"]) == main(["fetch", "facebook100"]) == 0
    assert "It comes with no licence" in capsys.readouterr().out
    assert server.requests == ["/Caltech36.mat", "/UCLA26.mat", "/Wisconsin87.mat"]
    assert [facebook100(name).num_nodes for name in datasets.SHA256] == [3, 4, 5]


def test_a_file_in_the_cache_is_never_replaced_and_a_mirror_serves(server, capsys):
    server.cache.mkdir()
    (server.cache / "UCLA26.mat").write_bytes(b"mine")
    command = [
        "fetch",
        "facebook100",
        "--school",
        "UCLA26",
        "--mirror",
        f"{datasets.ADDRESS}mirror",
    ]
    assert main(command) == 1
    assert "move or delete this one" in capsys.readouterr().err
    assert (server.cache / "UCLA26.mat").read_bytes() == b"mine"
    (server.cache / "UCLA26.mat").unlink()
    assert main(command) == 0
    assert server.requests == ["/mirror/UCLA26.mat"]
    assert facebook100("UCLA26").num_nodes == 4


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda server: server.files.update({"Caltech36.mat": clique(9)}), "SHA256"),
        (lambda server: server.files.clear(), "404"),
        (lambda server: server.files.pop("Wisconsin87.mat"), "404"),
        (lambda server: setattr(server, "withheld", 100), "cannot download"),
    ],
)
def test_a_failed_download_leaves_nothing(server, capsys, fault, message):
    fault(server)
    assert main(["fetch", "facebook100"]) == 1
    error = capsys.readouterr().err
    assert message in error
    assert "Traceback" not in error
    assert not server.cache.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["facebok100"], "did you mean 'facebook100'"),
        (["facebook100", "--school", "UCLA"], "did you mean 'UCLA26'"),
        (["facebook100"], "cannot write"),
    ],
)
def test_mistakes_are_found_before_any_request(server, capsys, arguments, message):
    server.cache.write_text("a file in the folder's place")
    assert main(["fetch", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert server.requests == []


def test_reading_never_downloads_and_prefers_the_users_folder(server, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="depjax fetch facebook100"):
        facebook100("Caltech36")
    assert server.requests == []
    main(["fetch", "facebook100"])
    (tmp_path / "Caltech36.mat").write_bytes(clique(7))
    monkeypatch.setenv("DEPJAX_DATA", str(tmp_path))
    assert facebook100("Caltech36").num_nodes == 7
