"""Credentials reach the storage, and nothing that a job prints or writes."""

import base64
import errno
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import pytest
from fsspec.config import conf, set_conf_env
from typer.testing import CliRunner

from lgcn_dist.cli import app
from lgcn_dist.jobs.run_folder import RunFolder
from tests.s3 import s3_bucket

SECRET = "sesame4711"
SECRET_IN_HEADER = base64.b64encode(f"me:{SECRET}".encode()).decode()
URLS = {
    "password": f"http://me:{SECRET}@{{host}}/{{name}}",
    "signed query": f"http://{{host}}/{{name}}?X-Amz-Expires=60&X-Amz-Signature={SECRET}",
}
QUICK = ("train.steps=2", "cluster.device=cpu")
with_each_url = pytest.mark.parametrize("form", URLS.values(), ids=URLS)


def run(*arguments):
    """The exit code, after checking what was printed."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.output and SECRET not in done.output
    return done.exit_code


def check_files(url, *expected):
    fs, root = fsspec.url_to_fs(str(url), use_listings_cache=False)
    files = fs.find(root)
    assert set(expected) <= {file.rpartition("/")[2] for file in files}
    assert [file for file in files if SECRET.encode() in file.encode() + fs.cat_file(file)] == []


@contextmanager
def serving(files, refuse_reads=False):
    """An HTTP server that gives `files` to those who know the secret."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = files.get(self.path[1:].partition("?")[0])
            knows = SECRET in self.path or SECRET_IN_HEADER in self.headers.get("Authorization", "")
            if content is None or not knows or (refuse_reads and self.command == "GET"):
                return self.send_error(404 if content is None else 403)
            first, _, last = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
            part = content[int(first) : int(last or len(content)) + 1]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(part)))
            self.send_header("ETag", '"1"')
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(part)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def tables(small_data):
    return {f"{name}.parquet": Path(small_data[f"data.{name}"]).read_bytes() for name in ("nodes", "edges")}


def data_at(form, host=None):
    return [f"data.{name}={form.format(host=host, name=f'{name}.parquet')}" for name in ("nodes", "edges")]


@with_each_url
def test_a_whole_job_on_urls_with_credentials(form, tables, tmp_path):
    with serving(tables | {"job.yaml": b"seed: 1"}) as host:
        data, job = data_at(form, host), form.format(host=host, name="job.yaml")
        assert run("train", job, *data, *QUICK, f"output={tmp_path}/run") == 0
        assert run("predict", tmp_path / "run", *data, "--output", tmp_path / "predictions") == 0
        assert run("train", job, *data, *QUICK, f"output={tmp_path}/run", "data.directed=true") == 2
        gate = "retrain.min_validation=1"
        assert run("retrain", job, *data, *QUICK, gate, f"output={tmp_path}/models") == 0
    check_files(tmp_path, "status.json", "config.yaml", "run.json", "manifest.json", "_manifest.json")


@with_each_url
@pytest.mark.parametrize("fault", ["missing", "refused", "damaged", "no labels"])
def test_tables_that_cannot_be_used(form, fault, tables, tmp_path):
    files = {"missing": {}, "damaged": dict.fromkeys(tables, b"not Parquet")}.get(fault, tables)
    label = "data.columns.label=absent" if fault == "no labels" else "data.columns.label=label"
    with serving(files, refuse_reads=fault == "refused") as host:
        assert run("train", *data_at(form, host), label, f"output={tmp_path}") in (1, 2)
    check_files(tmp_path)


@with_each_url
def test_a_server_that_does_not_answer(form, tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        assert run("train", *data_at(form, host), f"output={tmp_path}") in (1, 2)
        assert run("train", form.format(host=host, name="job.yaml")) in (1, 2)


@with_each_url
@pytest.mark.parametrize("text", ["seed: {}", "otput: {}", "- {}"])
def test_wrong_settings_in_a_config_file(form, text, tmp_path):
    (tmp_path / "job.yaml").write_text(text.format(form.format(host="127.0.0.1", name="a")))
    assert run("train", tmp_path / "job.yaml") == 2


def test_a_config_file_that_is_not_yaml(tmp_path):
    for form in URLS.values():
        (tmp_path / "job.yaml").write_text(f"output: {form.format(host='127.0.0.1', name='a')}: x")
        assert run("train", tmp_path / "job.yaml") == 2


@with_each_url
def test_a_run_that_fails_with_a_url_in_its_reason(form, small_data, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EACCES, f"Cannot read {form.format(host='127.0.0.1', name='a')}")

    monkeypatch.setattr(RunFolder, "begin", fail)
    assert run("train", *(f"{key}={url}" for key, url in small_data.items()), f"output={tmp_path}") == 1
    assert "Cannot read http://127.0.0.1/a" in (tmp_path / "status.json").read_text()
    check_files(tmp_path)


def test_a_whole_job_on_s3_with_credentials_in_the_environment(tables):
    with s3_bucket("secrets") as bucket, pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            patch.setenv(name, SECRET)
        options = {}  # fsspec reads its variables once, on import
        set_conf_env(options, {f"FSSPEC_S3_{name}": SECRET for name in ("KEY", "SECRET", "TOKEN")})
        patch.setitem(conf, "s3", options["s3"])
        fsspec.filesystem("s3").pipe({f"{bucket}/{name}": content for name, content in tables.items()})
        data = data_at(f"{bucket}/{{name}}")
        assert run("train", *data, *QUICK, f"output={bucket}/run") == 0
        assert run("predict", f"{bucket}/run", "--output", f"{bucket}/predictions") == 0
        assert run("train", *data, "output=s3://absent/run") == 2
        check_files(bucket, "status.json", "config.yaml", "run.json", "manifest.json", "_manifest.json")
