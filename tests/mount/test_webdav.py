"""WebDAV against Apache, and against mocks for what that will not do on demand."""

import contextlib
import errno
import random
import socket
import socketserver
import threading

import pytest

import servers
import test_store_contract as contract
from mounts import MIB, Mount, hidden
from servers_tls import Webdav, Webdavs
from test_store_contract import HANG_UP, STALL, Mock, assert_fails, check_contract, reply

client = contract.client
IGNORES_RANGES = "RequestHeader unset Content-Range"
REFUSES_RANGES = '<If "-n req(\'Content-Range\')">\nRequire all denied\n</If>'


def staged(server):
    server.put(".stagefs/stage/other", b"")
    server.delete(".stagefs/stage/other")
    return server


@pytest.mark.parametrize("kind", [Webdav, Webdavs])
def test_contract(serve, kind):
    check_contract(serve(kind))


def test_contract_below_an_odd_path_and_a_limit_on_requests(serve):
    server = serve(Webdav, directives=f"LimitRequestBody {2 * MIB}")
    server.put("a b%#/other", b"")
    server.delete("a b%#/other")
    check_contract(server, "/a b%25#")


def test_contract_without_etags_on_downloads(serve):
    check_contract(serve(Webdav, directives="Header always unset ETag\nHeader unset ETag"))


def test_calls_recover_from_an_outage(serve, client):
    contract.test_calls_recover_from_an_outage(serve, client, Webdavs)


def test_mistakes_are_named(serve, client, tmp_path):
    server = serve(Webdav)
    (tmp_path / "wrong").write_text("hush-hush")
    call = client(server, f"password_file={tmp_path}/wrong")
    for line in "connect", "stat missing", f"put large {6 * MIB}":
        assert_fails(call(line), "retryable", "check the user and the password")
    nameless = client(server, url=server.url.replace("tester@", ""), options=[], HOME=str(tmp_path))
    assert_fails(nameless("connect"), "permanent", "write webdav://user@")
    call = client(server, url=server.url + "-typo")
    assert_fails(call("connect"), "permanent", "correct the path")
    assert call("list").kind == "permanent"
    outside = client(server, url=server.url.split("/dav/")[0])
    assert_fails(outside("connect"), "permanent", "no WebDAV here")
    secure = client(server, url=server.url.replace("webdav:", "webdavs:"))
    assert_fails(secure("connect"), "permanent", "check the scheme and the port")


def test_an_error_page_cannot_repeat_the_password(serve, client):
    page = f"got %{{req:Authorization}} or {servers.PASSWORD}."
    server = serve(Webdav, directives=f'ErrorDocument 404 "{page}"')
    assert_fails(client(server)("get missing 0 -1"), "absent", "got Basic *** or ***.")


def test_netrc_and_no_proxy_for_loopback(serve, client, tmp_path):
    server = serve(Webdav)
    netrc = f"machine {servers.HOST} login {servers.USER} password {servers.PASSWORD}"
    (tmp_path / ".netrc").write_text(netrc)
    port, claim = servers.reserve_port()
    with claim:
        env = {"HOME": str(tmp_path), "http_proxy": f"http://{servers.HOST}:{port}"}
        call = client(server, url=server.url.replace("tester@", ""), options=[], **env)
        assert call("connect").kind == "ok"


def test_a_locked_directory_hides_nothing_as_absent(serve, client):
    server = serve(Webdav)
    server.put("locked/inner/file", b"x")
    (server.root / "locked").chmod(0)
    call = client(server)
    calls = ["stat locked/inner/file", "get locked/inner/file 0 -1", "list locked/inner"]
    kinds = [call(line).kind for line in [*calls, "remove locked/inner/file"]]
    others = [call(line).kind for line in ["list locked", "rmdir locked"]]
    (server.root / "locked").chmod(0o700)
    assert kinds == ["permanent"] * 4 and not {"ok", "absent"} & set(others)
    assert server.get("locked/inner/file") == b"x"


def test_a_full_disk(disk, serve, client):
    server = serve(Webdav)
    disk(server.root, "4M")
    server.root.chmod(0o777)
    assert client(server)(f"put large {6 * MIB}")[:2] == ("permanent", errno.ENOSPC)


def test_a_listing_may_exceed_the_limit_for_one_entry(serve, client):
    server = serve(Webdav)
    for number in range(2000):
        (server.root / f"{number:0200}").touch()
    assert client(server)("list").text.count("=") == 2000


@pytest.mark.parametrize("directives", [IGNORES_RANGES, REFUSES_RANGES])
def test_a_server_that_cannot_append(serve, client, directives):
    server = staged(serve(Webdav, directives=f"LimitRequestBody {MIB}\n{directives}"))
    server.put("file", b"content")
    call = client(server)
    assert_fails(call("append file 3"), "permanent", "cannot append")
    assert_fails(call(f"put file {2 * MIB}"), "permanent", "HTTP 413")
    assert server.keys() == ["file"] and server.get("file") == b"content"


@pytest.mark.parametrize("directives", ["", IGNORES_RANGES])
def test_a_file_larger_than_the_cache(serve, stack, tmp_path, directives):
    server, data = serve(Webdav, directives=directives), random.randbytes(20 * MIB)
    mount = stack.enter_context(contextlib.closing(Mount(server, tmp_path / "m", "cache_size=4M")))
    (mount.start().path / "large").write_bytes(data)
    mount.sync()
    assert server.get("large") == data and (mount.cold().path / "large").read_bytes() == data


def test_a_server_that_ignores_range(serve, client):
    server = serve(Webdav, directives="MaxRanges none")
    server.put("file", b"content")
    call = client(server)
    assert call("get file 0 -1").text == "content"
    assert_fails(call("get file 2 2"), "permanent", "must honour Range")


class Relay(socketserver.BaseRequestHandler):
    """Passes all on to a real server. The script has a function to run before some method."""

    def handle(self):
        with socket.create_connection((servers.HOST, self.server.real_port)) as real:
            threading.Thread(target=self.copy, args=(real, self.request), daemon=True).start()
            self.copy(self.request, real)

    def copy(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.server.script.pop(data.split(b" ")[0], lambda: None)()
                target.sendall(data)


@pytest.fixture
def relay(serve, stack):
    real = staged(serve(Webdav))
    mock = stack.enter_context(contextlib.closing(Mock(Relay)))
    mock.real, mock.real_port, mock.script = real, real.port, {}
    mock.url = real.url.replace(f":{real.port}/", f":{mock.port}/")
    mock.options, mock.env = real.options, {}
    return mock


def test_rmdir_keeps_a_file_that_arrives_late(relay, client):
    call = client(relay)
    assert call("mkdir folder").kind == "ok"
    relay.script[b"MOVE"] = lambda: relay.real.put("folder/late", b"x")
    assert call("rmdir folder").kind == "conflict"
    assert relay.real.keys() == ["folder/late"]


@pytest.mark.parametrize("name", ["folder", ".stagefs"])
def test_rmdir_needs_no_volume(serve, client, name):
    server = serve(Webdav)
    call = client(server)
    assert [call(f"{verb} {name}").kind for verb in ("mkdir", "rmdir")] == ["ok", "ok"]
    assert list(server.root.iterdir()) == []


def test_remove_keeps_a_directory_that_arrives_late(relay, client):
    def replace():
        relay.real.delete("name")
        relay.real.put("name/late", b"x")

    relay.real.put("name", b"x")
    relay.script[b"DELETE"] = replace
    assert client(relay)("remove name").kind == "permanent"
    assert relay.real.keys() == ["name/late"]


def test_the_trial_of_appending_leaves_nothing(relay, client):
    call = client(relay)
    assert [call("append file 3").kind, call("append file 4").kind] == ["ok", "ok"]
    assert len(relay.real.get("file")) == 7 and hidden(relay.real, "stage") == []


class Script(contract.S3Script):
    do_PROPFIND = do_MOVE = do_MKCOL = contract.S3Script.answer


@pytest.fixture
def dav(stack, tmp_path):
    mock = stack.enter_context(contextlib.closing(Mock(Script)))
    mock.url, mock.script = f"webdav://{servers.HOST}:{mock.port}/root", []
    mock.options, mock.env = [], {"HOME": str(tmp_path)}
    return mock


def found(href, properties="<getcontentlength>7</getcontentlength><getetag>e</getetag>"):
    status = "<status>HTTP/1.1 200 OK</status>"
    return f"<response><href>{href}</href><propstat><prop>{properties}</prop>{status}</propstat>"


def multistatus(*responses):
    text = "".join(f"{response}</response>" for response in responses)
    return reply(207, f'<multistatus xmlns="DAV:">{text}</multistatus>')


def failed(href, status):
    return f"<response><href>{href}</href><status>HTTP/1.1 {status} No</status>"


FILE = multistatus(found("/root/a"))
ROOT = found("/root/", "<resourcetype><collection/></resourcetype>")
TROUBLE = {
    "locked": ("put a 1", [reply(423)], "retryable"),
    "too early": ("stat a", [reply(425)], "retryable"),
    "gateway": ("stat a", [reply(502)], "retryable"),
    "207 to DELETE": ("remove a", [FILE, multistatus(failed("/root/a", 403)), FILE], "permanent"),
    "207 to MOVE": ("rename a b", [multistatus(failed("/root/a/member", 404))], "permanent"),
    "412 inside 207": ("rename a b", [multistatus(failed("/root/a/", 412)), FILE], "conflict"),
    "locked member": ("rename a b", [multistatus(failed("/root/a/member", 423))], "retryable"),
    "missing inside 207": ("stat a", [multistatus(failed("/root/a", 404))], "absent"),
    "append to what is missing inside 207": (
        "append a 1",
        [multistatus(failed("/root/a", 404)), reply(201), FILE],
        "ok",
    ),
    "forbidden inside 207": ("stat a", [multistatus(failed("/root/a", 403))], "permanent"),
    "web server": ("connect", [reply(200, "<html>Welcome</html>")], "permanent"),
    "rewritten paths": ("list", [multistatus(found("/other/"))], "permanent"),
    "half a listing": ("list", [reply(207, multistatus(ROOT)[1][:-5])], "permanent"),
    "endless entry": ("list", [multistatus(ROOT + " " * MIB)], "permanent"),
    "other range": (
        "get a 2 2",
        [FILE, reply(206, "co", etag="e", content_range="bytes 0-1/7")],
        "permanent",
    ),
    "cut body": (
        "get a 0 -1",
        [FILE, reply(200, "con", etag="e", content_length=7, connection="close")],
        "retryable",
    ),
}


@pytest.mark.parametrize("case", TROUBLE)
def test_trouble(dav, client, case):
    line, script, kind = TROUBLE[case]
    dav.script += script
    outcome = client(dav)(line)
    assert outcome.kind == kind and not dav.script, outcome


def test_a_download_needs_no_propfind_once_their_stamps_have_agreed(dav, client):
    content, call = reply(200, "content", etag='"e"'), client(dav)
    dav.script += [FILE, content, content]
    assert [call("get a 0 -1").text for _ in range(2)] == ["content"] * 2
    dav.script += [reply(200, "index"), multistatus(ROOT.replace("/root/", "/root/a/"))]
    assert call("get a 0 -1").kind == "absent" and not dav.script


def test_a_listing_that_breaks_off_is_asked_for_again(dav, client):
    broken = reply(207, multistatus(ROOT, found("/root/a"))[1] + "Internal Server Error")
    dav.script += [broken, multistatus(ROOT, found("/root/a"), found("/root/b")), *[broken] * 6]
    call = client(dav)
    assert call("list").text == "a=e b=e " and call("list").kind == "retryable"


def test_a_listing_has_only_its_own_names(dav, client):
    others = ["/root/../up", "/root/%2e%2e", "/root/a%2Fb", "/rooted/b", "/root/deep/er"]
    dav.script.append(multistatus(ROOT, found("http://h/ROOT//%61"), *map(found, others)))
    assert client(dav)("list").text == "a=e "


def test_a_repeated_move_is_not_judged_by_its_second_answer(dav, client):
    dav.script += [FILE, HANG_UP, reply(404)]
    call = client(dav)
    assert call("stat a").kind == "ok"
    assert_fails(call("rename a b"), "retryable", "sent twice")
    assert dav.requests[-1][2]["overwrite"] == "F"


def test_a_repeated_put_sends_its_body_again_and_waits_for_no_permission(dav, client):
    dav.script += [FILE, HANG_UP, reply(201), FILE, multistatus(ROOT)]
    call = client(dav)
    assert [call(line).kind for line in ("stat a", "put a 7", "list")] == ["ok"] * 3
    assert [fields["depth"] for _, _, fields in dav.requests] == ["0", None, None, "0", "1"]
    assert not any("expect" in fields for _, _, fields in dav.requests)


def test_a_redirection_is_named_and_not_followed(dav, client):
    dav.script.append(reply(302, location=f"https://ann:hush@{servers.HOST}:{dav.port}/new?hush"))
    outcome = client(dav)("connect")
    assert_fails(outcome, "permanent", f"{dav.port}/new (HTTP 302)")
    assert "hush" not in outcome.text


def test_a_stalled_server(dav, client):
    dav.script.append(STALL)
    assert client(dav, "stall_ms=300")("put a 1")[:2] == ("retryable", errno.ETIMEDOUT)
