"""An S3 server on loopback, for tests."""

import logging
import os
from contextlib import contextmanager
from unittest import mock

from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem


@contextmanager
def s3_bucket(name):
    """Yields the URL of an empty bucket. Processes started meanwhile find the server too."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    # The user's own profiles, endpoints and proxies must not apply.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }
    try:
        with mock.patch.dict(os.environ, environment, clear=True):
            S3FileSystem.clear_instance_cache()  # a client keeps the endpoint that it began with
            S3FileSystem().mkdir(name)
            yield f"s3://{name}"
    finally:
        S3FileSystem.clear_instance_cache()
        server.stop()
