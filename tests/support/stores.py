"""Servers on this machine that stand for remote stores, and fail when told to."""

import logging
import re
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest

KEY, SECRET = "dummy-key-id", "dummy-secret-0123456789"


@dataclass
class Faults:
    """WSGI middleware that records requests, and answers some of them itself."""

    app: object
    requests: list = field(default_factory=list)
    rules: list = field(default_factory=list)
    delay: float = 0
    busy: int = 0
    most_busy: int = 0
    lock: object = field(default_factory=threading.Lock)

    def fail(self, pattern, status="500 Internal Server Error", times=10**9):
        """Answer the next requests that match, written as "GET /path?query", with a status."""
        self.rules.append([re.compile(pattern), status, times])

    def count(self, pattern):
        return sum(bool(re.search(pattern, request)) for request in self.requests)

    def reset(self):
        self.requests, self.rules, self.delay, self.most_busy = [], [], 0, 0

    def __call__(self, environ, respond):
        request = "{REQUEST_METHOD} {PATH_INFO}?{QUERY_STRING}".format(**environ).rstrip("?")
        with self.lock:
            self.requests.append(request)
            self.busy += 1
            self.most_busy = max(self.most_busy, self.busy)
            rule = next((it for it in self.rules if it[2] and it[0].search(request)), None)
            if rule:
                rule[2] -= 1
        time.sleep(self.delay)
        with self.lock:
            self.busy -= 1
        if rule is None:
            return self.app(environ, respond)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        status = rule[1]
        code = {"403": "AccessDenied", "404": "NoSuchBucket"}.get(status[:3], "InternalError")
        respond(status, [("Content-Type", "application/xml")])
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        return [] if request.startswith("HEAD") else [body.encode()]


@contextmanager
def serving(app):
    """Yield the faults of a new server on 127.0.0.1, with its address as `url`."""
    serving = pytest.importorskip("werkzeug.serving")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    faults = Faults(app)
    server = serving.make_server("127.0.0.1", 0, faults, threaded=True)
    faults.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield faults
    finally:
        server.shutdown()
        server.server_close()


@dataclass
class Bucket:
    url: str
    options: dict
    fs: object
    """A client of the test's own, which keeps no listings."""
    server: Faults

    def upload(self, name):
        self.fs.put(name, f"{self.url}/{name}", recursive=Path(name).is_dir())
        self.server.reset()
        return f"{self.url}/{name}"

    def keys(self, under=""):
        root = f"{self.url}/{under}".removeprefix("s3://").rstrip("/")
        return sorted(path.removeprefix(f"{root}/") for path in self.fs.find(root))


@pytest.fixture(scope="session")
def s3_server():
    pytest.importorskip("s3fs", minversion="2025.2")
    moto = pytest.importorskip("moto.server")
    import botocore.session

    with pytest.MonkeyPatch.context() as patch, serving(moto.create_backend_app("s3")) as faults:
        # Otherwise every new client parses botocore's description of S3 again.
        patch.setattr(botocore.session, "create_loader", cache(botocore.session.create_loader))
        yield faults


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """A new bucket. Its options turn off botocore's slow retries, unless a test puts them back."""
    import s3fs

    # A client that is given no options must stay on this machine too.
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{s3_server.url}/without-options")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    # A cached client would keep the address that an earlier test gave it.
    s3fs.S3FileSystem.clear_instance_cache()
    options = {"key": KEY, "secret": SECRET, "endpoint_url": s3_server.url}
    options["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
    s3_server.reset()
    fs, name = s3fs.S3FileSystem(**options, use_listings_cache=False), f"b{uuid.uuid4().hex}"
    fs.mkdir(name)
    return Bucket(f"s3://{name}", options, fs, s3_server)


@pytest.fixture
def website(tmp_path, monkeypatch):
    """A web server for the files of the test's folder. It lists nothing."""
    pytest.importorskip("aiohttp")
    flask = pytest.importorskip("flask")
    monkeypatch.setattr("eigenstream.io.remote.PAUSES", (0, 0, 0))
    with serving(flask.Flask(__name__, static_folder=tmp_path, static_url_path="")) as faults:
        yield faults
