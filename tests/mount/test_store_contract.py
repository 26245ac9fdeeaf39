"""The back ends against real servers, and against mocks for what those will not do on demand."""

import collections
import contextlib
import email.utils
import errno
import http.server
import os
import re
import resource
import select
import signal
import socket
import socketserver
import subprocess
import threading
import time

import pytest

import servers
from mounts import BUILD, MIB, clean_environment

CONTRACT = BUILD / "tests" / "unit" / "store_contract"
FTP_SERVERS = [servers.Vsftpd, servers.PureFtpd, servers.Proftpd]
S3_SERVERS = [servers.Minio, servers.Garage]
Outcome = collections.namedtuple("Outcome", "kind errnum text")


def environment(url, options, env):
    kept = clean_environment()
    return {**kept, **env, "STAGEFS_TEST_URL": url, "STAGEFS_TEST_OPTIONS": ",".join(options)}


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


@pytest.mark.parametrize("kind", FTP_SERVERS)
def test_contract_beyond_the_connection_limit(serve, kind):
    check_contract(serve(kind, max_connections=3))


def test_a_server_that_will_not_rename_over_a_file(serve):
    server = serve(servers.Proftpd, AllowOverwrite="off")
    server.put("old", b"old")
    server.put("new", b"new")
    with contextlib.closing(Client(server.url, server.options, {})) as call:
        assert call("rename new old").kind == "conflict"
    assert server.get("old") == b"old"


def test_contract_with_a_prefix_and_a_virtual_host(serve):
    server = serve(servers.Minio, MINIO_DOMAIN="localhost")
    options = [f"endpoint=http://localhost:{server.port}", "addressing=virtual"]
    check_contract(server, "/a b+c/d", options)
    assert all(key.startswith("a b+c/d/") for key in server.keys())


class Client:
    """An open store that makes one call at a time; store_contract.c lists the calls."""

    def __init__(self, url, options, env):
        self.process = subprocess.Popen(
            [CONTRACT, "--calls"],
            env=environment(url, options, env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            errors="replace",
        )
        self.opened = self.outcome()

    def outcome(self):
        assert select.select([self.process.stdout], [], [], 60)[0], "the call hangs"
        kind, errnum, text = self.process.stdout.readline().rstrip("\n").split(" ", 2)
        return Outcome(kind, int(errnum), text)

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def __call__(self, line):
        self.send(line)
        return self.outcome()

    def close(self):
        try:
            self.process.communicate(timeout=20)
        finally:
            self.process.kill()
        assert self.process.wait() == (0 if self.opened.kind == "ok" else 1)


@pytest.fixture
def client(stack):
    def open_store(server, *more_options, url=None, options=None, **env):
        options = [*(server.options if options is None else options), *more_options]
        opened = Client(url or server.url, options, server.env | env)
        return stack.enter_context(contextlib.closing(opened))

    return open_store


def assert_fails(outcome, kind, words):
    assert outcome.kind == kind and words in outcome.text, outcome


def check_recovery(server, call):
    """The server is stopped, and holds "file"."""
    server.start()
    assert call("get file 0 -1").text == "content"
    server.stop()
    server.start()
    assert call("put new 3").kind == "ok"
    server.stop()
    assert call("stat missing").kind == "retryable"


@pytest.mark.parametrize("kind", FTP_SERVERS + S3_SERVERS)
def test_calls_recover_from_an_outage(serve, client, kind):
    server = serve(kind)
    server.put("file", b"content")
    server.stop()
    call = client(server)
    assert call("connect").kind == "retryable"
    check_recovery(server, call)


@pytest.mark.parametrize("kind", FTP_SERVERS)
def test_ftp_mistakes_are_named(serve, client, tmp_path, kind):
    server = serve(kind)
    (tmp_path / "wrong").write_text("hush-hush")
    outcome = client(server, f"password_file={tmp_path}/wrong")("connect")
    assert_fails(outcome, "retryable", "check the user and the password")
    assert "hush" not in outcome.text
    call = client(server, url=server.url + "-typo")
    assert_fails(call("connect"), "permanent", "correct the path")
    assert call("stat file").kind == call("list").kind == "permanent"


def test_ftp_password_sources(serve, client, tmp_path):
    server, password = serve(servers.Proftpd), servers.PASSWORD
    home = {"HOME": str(tmp_path), "options": []}
    assert_fails(client(server, **home).opened, "usage", "no password")
    assert client(server, STAGEFS_PASSWORD=password, **home)("connect").kind == "ok"
    (tmp_path / "typed").write_text(f"\ufeff\r\n{password}\r\n\r\n", encoding="utf-8")
    assert client(server, f"password_file={tmp_path}/typed")("connect").kind == "ok"
    netrc = f"\ufeffmachine {servers.HOST}\r\nlogin {servers.USER}\r\npassword {password}\r\n"
    (tmp_path / ".netrc").write_text(netrc, encoding="utf-8")
    absolute = f"ftp://{servers.HOST}:{server.port}/{server.root}"
    assert client(server, url=absolute, **home)("connect").kind == "ok"


def test_a_locked_directory_hides_nothing_as_absent(serve, client):
    server = serve(servers.PureFtpd if os.geteuid() == 0 else servers.Vsftpd)
    server.put("locked/inner/file", b"x")
    (server.root / "locked").chmod(0)
    call = client(server)
    calls = ["stat locked/inner/file", "get locked/inner/file 0 -1", "list locked/inner"]
    kinds = [call(line).kind for line in [*calls, "list locked", "remove locked/inner/file"]]
    (server.root / "locked").chmod(0o700)
    assert kinds == ["permanent"] * 5


@pytest.mark.parametrize("size", [2000, 6 * MIB])
def test_a_full_disk_under_vsftpd(serve, client, size):
    server = serve(servers.Vsftpd)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    call = client(server)
    assert call(f"put large {size}")[:2] == ("permanent", errno.ENOSPC)
    assert call("remove large").kind == "ok"


def test_a_spent_quota_under_pure_ftpd(serve, client):
    call = client(serve(servers.PureFtpd, quota="100:1"))
    assert call(f"put large {6 * MIB}")[:2] == ("permanent", errno.ENOSPC)


def test_a_spent_quota_under_garage(serve, client):
    server = serve(servers.Garage)
    bucket_id = re.search(r"\b[0-9a-f]{16,}\b", server.admin("bucket", "list")).group()
    server.admin("bucket", "set-quotas", "--max-size", "1KiB", bucket_id)
    assert client(server)("put large 100000")[:2] == ("permanent", errno.ENOSPC)


@pytest.mark.parametrize("kind", S3_SERVERS)
def test_s3_mistakes_are_named(serve, client, kind):
    server = serve(kind)
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        call = client(server, **{name: "hush" * 5})
        for line in "connect", "stat missing", f"put large {6 * MIB}":
            outcome = call(line)
            assert_fails(outcome, "permanent", name if kind is servers.Minio else "check the keys")
            assert name.endswith("ID") or "hush" not in outcome.text
    call = client(server, url="s3://no-such-bucket")
    for line in "connect", "get file 0 -1", "list", "put file 1", "remove file":
        assert_fails(call(line), "permanent", "create the bucket")
    assert_fails(client(server, AWS_ACCESS_KEY_ID="").opened, "usage", "set AWS_ACCESS_KEY_ID")


def test_a_wrong_region_is_corrected_by_any_call(serve, client):
    server = serve(servers.Garage)
    server.put("file", b"x")
    for line in "connect", "stat file", "put other 1":
        assert client(server, AWS_REGION="elsewhere")(line).kind == "ok"


class Mock(socketserver.ThreadingTCPServer):
    """A scripted server that records what it is asked."""

    daemon_threads = True

    def __init__(self, handler):
        super().__init__((servers.HOST, 0), handler)
        self.port, self.requests = self.server_address[1], []
        self.stalled, self.closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stall(self):
        self.stalled.set()
        self.closing.wait()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


STALL, HANG_UP = "stall", "hang up"


class FtpRelay(socketserver.StreamRequestHandler):
    """Passes the control connection on to a real server. The script replaces, once each, the
    answer to a verb or a reply with some code. Unless `batches` is set, it answers an empty line
    as an old vsftpd does, so that commands come one by one."""

    disable_nagle_algorithm = True

    def handle(self):
        with socket.create_connection((servers.HOST, self.server.real_port)) as real:
            threading.Thread(target=self.pass_replies, args=(real,), daemon=True).start()
            with contextlib.suppress(OSError):
                for line in self.rfile:
                    if not line.strip() and not self.server.batches:
                        line = b"UNKNOWN\r\n"
                    verb = (line.split() or [b"-"])[0].decode()
                    self.server.requests.append(verb)
                    if not self.scripted(verb):
                        real.sendall(line)
            with contextlib.suppress(OSError):
                real.shutdown(socket.SHUT_RDWR)

    def pass_replies(self, real):
        with contextlib.suppress(OSError, ValueError), real.makefile("rb") as replies:
            for line in replies:
                if not self.scripted(line[:3].decode()):
                    self.wfile.write(line)

    def scripted(self, cue):
        action = self.server.script.pop(cue, None)
        if action == STALL:
            self.server.stall()
        elif action and action != HANG_UP:
            self.wfile.write(action.encode() + b"\r\n")
        if action == HANG_UP or str(action).startswith("421"):
            self.connection.shutdown(socket.SHUT_RDWR)
        return action


@pytest.fixture
def ftp(serve, stack):
    real = serve(servers.Vsftpd)
    real.put("file", b"content")
    mock = stack.enter_context(contextlib.closing(Mock(FtpRelay)))
    mock.real, mock.real_port, mock.script = real, real.port, {}
    mock.url = real.url.replace(f":{real.port}/", f":{mock.port}/")
    mock.options, mock.env, mock.batches = real.options, {}, False
    return mock


def test_ftp_commands_per_call(ftp, client):
    call = client(ftp)
    assert call("put warm 1").kind == "ok"
    for line, kind, commands in [
        ("put new 5", "ok", "EPSV STOR MDTM SIZE MDTM"),
        ("rename new other", "ok", "RNFR RNTO"),
        ("stat file", "ok", "SIZE MDTM"),
        ("stat missing", "absent", "SIZE CWD CWD"),
        ("get file 0 -1", "ok", "MDTM EPSV RETR"),
        ("get file 2 2", "ok", "MDTM EPSV SIZE REST RETR"),
        ("remove other", "ok", "DELE"),
    ]:
        ftp.requests.clear()
        assert (call(line).kind, " ".join(ftp.requests)) == (kind, commands)


def test_ftp_asks_again_for_a_file_that_has_just_appeared(ftp, client):
    ftp.script["RETR"] = "550 Failed to open file."
    assert client(ftp)("get file 0 -1").kind == "ok"
    assert ftp.requests.count("RETR") == 2


def test_ftp_commands_go_in_batches(ftp, client):
    """Each "-" is an empty line, which stands for a round trip that was saved."""
    ftp.batches = True
    call = client(ftp)
    assert call("put warm 1").kind == "ok"
    for line, kind, commands in [
        ("put new 5", "ok", "EPSV STOR MDTM SIZE MDTM - -"),
        ("rename new other", "ok", "RNFR RNTO -"),
        ("stat file", "ok", "SIZE MDTM CWD CWD - - -"),
        ("stat missing", "absent", "SIZE MDTM CWD CWD - - -"),
    ]:
        assert call("mkdir mark").kind == "ok"
        assert (call(line).kind, call("rmdir mark").kind) == (kind, "ok")
        assert " ".join(ftp.requests).endswith(f" MKD {commands} RMD")


@pytest.mark.parametrize(
    "script, line, kind",
    [
        ({"SIZE": HANG_UP}, "stat file", "ok"),
        ({"213": "421 Idle for too long"}, "stat file", "ok"),
        ({"213": "550 Permission denied."}, "stat file", "permanent"),
        ({"213": "550 Permission denied."}, "put new 1", "ok"),
        ({"MDTM": STALL}, "stat file", "retryable"),
        ({"250": HANG_UP}, "rename new other", "retryable"),
        ({"350": HANG_UP}, "rename new other", "retryable"),
    ],
    ids=str,
)
def test_ftp_trouble_within_a_batch(ftp, client, script, line, kind):
    ftp.batches = True
    ftp.real.put("new", b"new")
    call = client(ftp, "stall_ms=2000")
    assert call("connect").kind == "ok"
    ftp.script.update(script)
    outcome = call(line)
    assert outcome.kind == kind and not ftp.script, outcome
    assert call("get file 0 -1").text == "content" and ftp.requests.count("RNTO") <= 1


def test_a_swallowed_batch_is_not_tried_again(ftp, client):
    ftp.batches, ftp.script["SYST"] = True, STALL
    call = client(ftp)
    assert call("connect").kind == "ok" and not ftp.script
    assert call("stat file").kind == "ok" and ftp.requests[-2:] == ["SIZE", "MDTM"]


def test_a_refused_rename_does_not_lend_its_source_to_the_next(serve, client):
    server = serve(servers.Vsftpd, deny_file="forbidden")
    server.put("file", b"content")
    call = client(server)
    for source in "missing", "forbidden":
        assert call("rename file forbidden").kind == "permanent"
        assert call(f"rename {source} other").kind != "ok"
    assert server.keys() == ["file"]


@pytest.mark.parametrize(
    "script, line, kind",
    [
        ({"SIZE": "421 Idle for too long"}, "stat file", "ok"),
        ({"EPSV": HANG_UP}, "put new 1", "ok"),
        ({"EPSV": "421 Idle for too long"}, "get file 0 -1", "ok"),
        ({"EPSV": "500 Unknown"}, "get file 0 -1", "ok"),
        ({"SIZE": HANG_UP, "220": "421 Too many users"}, "stat file", "ok"),
        ({"SIZE": HANG_UP, "220": STALL}, "stat file", "ok"),
        ({"SIZE": HANG_UP, "PASS": "530 The maximum is reached"}, "stat file", "ok"),
        ({"MDTM": "550 Permission denied."}, "put new 1", "ok"),
        ({"SIZE": "550 Permission denied."}, "stat file", "permanent"),
        ({"DELE": "550 Failed."}, "remove file", "permanent"),
        ({"RNTO": HANG_UP}, "rename file other", "retryable"),
        ({"150": "150 Opening (8 bytes)."}, "get file 0 -1", "retryable"),
        ({"226": HANG_UP}, "put new 1", "retryable"),
        ({"226": "426 Aborted"}, "get file 0 -1", "retryable"),
        ({"226": "450 Busy"}, "put new 1", "retryable"),
        ({"226": "451 Aborted"}, "list", "retryable"),
        ({"226": "226 Done (but failed to open directory)."}, "list", "permanent"),
        ({"SIZE": "213-more\r\n" * 50000}, "stat file", "permanent"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_ftp_trouble(ftp, client, script, line, kind):
    call = client(ftp)
    assert call("connect").kind == "ok"
    ftp.script.update(script)
    outcome = call(line)
    assert outcome.kind == kind and not ftp.script, outcome
    assert call("get file 0 -1").text == "content"


def test_a_refused_listing_is_not_empty(ftp, client):
    ftp.script["LIST"] = "450 Busy"
    assert client(ftp)("list").kind == "retryable"


def test_list_stamps_need_a_clock_that_agrees(ftp, client):
    call = client(ftp)
    ftp.script["MDTM"] = "213 20010101000000"
    assert call("list").text == "file=* "
    assert call("list").text == f"file={call('stat file').text[:12]}* "


@pytest.mark.parametrize("cue", ["220", "STOR", "226"])
def test_a_stalled_ftp_server(ftp, client, cue):
    ftp.script[cue] = STALL
    assert client(ftp, "stall_ms=300")("put new 1")[:2] == ("retryable", errno.ETIMEDOUT)


@pytest.mark.parametrize("cue", ["STOR", "226"])
def test_cancelling_ends_a_running_call(ftp, client, cue):
    ftp.script[cue] = STALL
    call = client(ftp)
    call.send("put new 1")
    assert ftp.stalled.wait(30)
    call.process.send_signal(signal.SIGUSR1)
    assert call.outcome()[:2] == ("retryable", errno.EINTR)


def test_closing_does_not_wait_for_the_server(ftp):
    ftp.script["QUIT"] = STALL
    with contextlib.closing(Client(ftp.url, ftp.options, {})) as call:
        assert call("connect").kind == "ok"


class S3Script(http.server.BaseHTTPRequestHandler):
    """Gives the replies of the script in order."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.command, self.path, self.headers))
        action = self.server.script.pop(0)
        self.close_connection = action in (STALL, HANG_UP)
        if action == STALL:
            self.server.stall()
        elif action != HANG_UP:
            status, body, headers = action
            self.send_response_only(status)
            for name, value in ({"content-length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.close_connection = headers.get("connection") == "close"
            with contextlib.suppress(OSError):
                self.wfile.write(body.encode())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


def reply(status=200, body="", **headers):
    return status, body, {name.replace("_", "-"): value for name, value in headers.items()}


def refusal(status, code, **headers):
    return reply(status, f" \n<Error><Code>{code}</Code></Error>", **headers)


def result(name, content="<ETag>e</ETag>"):
    return reply(body=f"<{name}>{content}</{name}>")


STORED = reply(etag='"e"')
MORE = "<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>"


@pytest.fixture
def s3(stack):
    mock = stack.enter_context(contextlib.closing(Mock(S3Script)))
    mock.url, mock.script = "s3://bucket", []
    mock.options = [f"endpoint=http://{servers.HOST}:{mock.port}"]
    mock.env = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
    return mock


SOURCE = reply(etag="e", content_length=1)
S3_TROUBLE = {
    "error inside 200": ("copy a b 1", [SOURCE, refusal(200, "InternalError")], "retryable"),
    "unmet inside 200": ("copy a b 1", [SOURCE, refusal(200, "PreconditionFailed")], "conflict"),
    "200 without a result": ("copy a b 1", [SOURCE, reply(body="   ")], "retryable"),
    "slow down": ("put a 1", [refusal(503, "SlowDown")], "retryable"),
    "racing conditions": ("create a 1", [refusal(409, "ConditionalRequestConflict")], "retryable"),
    "no conditions": ("create a 1", [refusal(501, "NotImplemented")], "permanent"),
    "put without an ETag": ("put a 1", [reply()], "permanent"),
    "forbidden": ("stat a", [reply(403), *[refusal(403, "AccessDenied")] * 2], "permanent"),
    "bare 404": ("get a 0 -1", [reply(404, "Not Found")], "permanent"),
    "ignored range": ("get a 2 2", [reply(200, "content", etag="e")], "permanent"),
    "416 to no range": ("get a 0 -1", [refusal(416, "InvalidRange")], "permanent"),
    "other range": (
        "get a 2 2",
        [reply(206, "co", etag="e", content_range="bytes 0-1/7")],
        "permanent",
    ),
    "cut body": (
        "get a 0 -1",
        [reply(200, "con", etag="e", content_length=7, connection="close")],
        "retryable",
    ),
    "web server": ("connect", [reply(200, "<html>Welcome</html>")], "permanent"),
    "endless pages": ("list", [result("ListBucketResult", MORE)] * 2, "permanent"),
    "endless body": ("list", [reply(200, " " * 17 * MIB)], "permanent"),
    "endless head": (
        "put a 1",
        [reply(etag="e", **{f"h{i}": "" for i in range(2000)})],
        "permanent",
    ),
    "refused key": (
        "batch a",
        [result("DeleteResult", "<Error><Key>a</Key><Code>AccessDenied</Code></Error>")],
        "permanent",
    ),
}


@pytest.mark.parametrize("case", S3_TROUBLE)
def test_s3_trouble(s3, client, case):
    line, script, kind = S3_TROUBLE[case]
    s3.script += script
    outcome = client(s3)(line)
    assert outcome.kind == kind and not s3.script, outcome


def test_a_stalled_s3_server(s3, client):
    s3.script.append(STALL)
    assert client(s3, "stall_ms=300")("put a 1")[:2] == ("retryable", errno.ETIMEDOUT)


def test_a_small_put_is_one_request(s3, client):
    s3.script.append(STORED)
    assert client(s3, AWS_SESSION_TOKEN="token")("create a 100") == ("ok", 0, "e")
    ((_, _, headers),) = s3.requests
    assert "expect" not in headers and headers["if-none-match"] == "*"
    assert headers["x-amz-meta-mtime"] == "1600000001"
    assert headers["x-amz-security-token"] == "token"
    assert "x-amz-security-token" in headers["authorization"]


def test_a_repeated_put_does_not_conflict_with_itself(s3, client):
    s3.script += [STORED, HANG_UP, refusal(412, "PreconditionFailed")]
    call = client(s3)
    assert call("put warm 1").kind == "ok"
    assert_fails(call("create a 100"), "retryable", "sent twice")


def test_clock_and_region_are_corrected_for_good(s3, client):
    later = time.time() + 400 * 86400
    s3.script += [
        refusal(403, "RequestTimeTooSkewed", date=email.utils.formatdate(later, usegmt=True)),
        reply(301, x_amz_bucket_region="eu-west-1"),
        STORED,
        STORED,
    ]
    call = client(s3)
    assert [call("put a 1").kind, call("put b 1").kind] == ["ok", "ok"]
    headers = s3.requests[-1][2]
    assert headers["x-amz-date"] >= time.strftime("%Y%m%d", time.gmtime(later))
    assert "/eu-west-1/" in headers["authorization"]


@pytest.mark.parametrize("finishes", [True, False])
def test_a_large_copy_goes_in_parts(s3, client, finishes):
    size = (5 << 30) + 1
    s3.script += [
        reply(etag='"source"', content_length=size, x_amz_meta_mtime="7"),
        result("InitiateMultipartUploadResult", "<UploadId>id</UploadId>"),
        *[result("CopyPartResult")] * 6,
        reply(etag='"source"', content_length=size),
    ]
    failure = [refusal(200, "InternalError"), reply(204)]
    s3.script += [result("CompleteMultipartUploadResult")] if finishes else failure
    assert client(s3)(f"copy a b {size}").kind == ("ok" if finishes else "retryable")
    begin, last_part = s3.requests[1][2], s3.requests[7][2]
    assert begin["x-amz-meta-mtime"] == "7"
    assert last_part["x-amz-copy-source-range"] == f"bytes={size - 1}-{size - 1}"
    assert last_part["x-amz-copy-source-if-match"] == '"source"'
    assert s3.requests[-1][:2] == ("POST" if finishes else "DELETE", "/bucket/b?uploadId=id")
