"""The public sets: their download, and the figures that follow from their protocols."""

import hashlib
import http.server
import socket
import threading

import pytest

from tfbptt import SequenceData, UserError
from tfbptt.baselines import fit_baseline, recipes
from tfbptt.data import JSB, ETTh1, Shakespeare, Silverbox, Tanks
from tfbptt.data.download import PublicFile
from tfbptt.scoring.accuracy import accuracy_record

CONTENT = b"u,y\n1,2\n"
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFBPTT_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(CONTENT)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests, running.url = 0, f"http://127.0.0.1:{running.server_port}/a.csv"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def test_a_file_is_downloaded_once(server, cache):
    file = PublicFile("a.csv", server.url, CHECKSUM)
    assert file.fetch(None).read_bytes() == file.fetch(None).read_bytes() == CONTENT
    assert server.requests == 1


def test_a_download_with_a_bad_checksum_is_not_kept(server, cache):
    with pytest.raises(UserError, match=r"wrong sha256 checksum.*data\.path=FILE"):
        PublicFile("a.csv", server.url, "0" * 64).fetch(None)
    assert not list(cache.iterdir())


def test_without_a_network_the_message_names_data_path(cache):
    with socket.socket() as deaf:  # bound and never listening, so it refuses
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/a.csv"
        with pytest.raises(UserError, match=r"no network.*data\.path=FILE"):
            PublicFile("a.csv", url, CHECKSUM).fetch(None)


def test_another_file_cannot_pass_for_a_public_one(tmp_path):
    (tmp_path / "a.csv").write_bytes(CONTENT)
    with pytest.raises(UserError, match=r"not the published SNLS80mV\.csv: its sha256"):
        Silverbox(path=str(tmp_path / "a.csv")).build()


def baseline_accuracy(source, shared_data, name, choice=0):
    data = SequenceData(source(path=str(shared_data / source.file.name)))
    dataset = data.dataset
    recipe = recipes(name, dataset, data.horizon)[choice]
    model = fit_baseline(recipe, dataset, dataset.refit or dataset.train)
    return accuracy_record(model.forecaster, data)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "name", "choice", "kind", "computed"),
    [
        (Tanks, "linear", 0, "forced", 0.0558),
        (Tanks, "linear", 0, "free", 0.6963),
        (JSB, "mean", 0, "forced", 11.0925),
        (Shakespeare, "mean", 0, "forced", 3.3473),
        (Shakespeare, "linear", 1, "forced", 2.4819),
        (Shakespeare, "linear", 0, "forced", 2.0684),
        (ETTh1, "persistence", 0, "free", 1.2220),
        (ETTh1, "linear", 0, "free", 0.3180),
    ],
)
def test_baselines_give_the_computed_figures(shared_data, source, name, choice, kind, computed):
    accuracy = baseline_accuracy(source, shared_data, name, choice)
    assert accuracy[kind] == pytest.approx(computed, abs=5e-5)
    assert (accuracy["free"] is None) == (accuracy["metric"] == "nll")


def test_the_silverbox_arx_gives_the_computed_figures(shared_data):
    accuracy = baseline_accuracy(Silverbox, shared_data, "linear")
    found = [accuracy["free"], *(each["free"] for each in accuracy["other_tests"].values())]
    assert found == pytest.approx([6.952, 14.325, 6.589], abs=5e-4)
    assert accuracy["unit"] == "mV"
