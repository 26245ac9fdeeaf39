"""The back ends against real servers, and against mocks for what those will not do on demand."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

import servers

BUILD = Path(os.environ.get("STAGEFS_BUILD") or Path(__file__).resolve().parents[2] / "build")
CONTRACT = BUILD / "tests" / "unit" / "store_contract"
FTP_SERVERS = [servers.Vsftpd, servers.PureFtpd, servers.Proftpd]
S3_SERVERS = [servers.Minio, servers.Garage]


def environment(url, options, env):
    """Leaves out whatever could send a request elsewhere or bring other credentials."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "STAGEFS_")) and not name.lower().endswith("_proxy")
    }
    return {**kept, **env, "STAGEFS_TEST_URL": url, "STAGEFS_TEST_OPTIONS": ",".join(options)}


@pytest.fixture
def stack():
    with contextlib.ExitStack() as exits:
        yield exits


@pytest.fixture
def serve(stack, tmp_path):
    return lambda kind, **settings: stack.enter_context(
        contextlib.closing(kind(tmp_path / "server", **settings))
    )


def check_contract(server, url_suffix="", options=None):
    result = subprocess.run(
        [CONTRACT],
        env=environment(server.url + url_suffix, options or server.options, server.env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=600,
    )
    print(result.stdout)
    assert result.returncode == 0


@pytest.mark.parametrize("kind", [servers.Directory, *FTP_SERVERS, *S3_SERVERS])
def test_contract(serve, kind):
    check_contract(serve(kind))
