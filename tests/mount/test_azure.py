"""Azure on its emulator, and behind relays that act out what the documentation says of the rest."""

import base64
import collections
import email.utils
import io
import os
import shutil
import socket
import threading
import time
from urllib.parse import unquote, urlsplit

import pytest

import test_store_contract
from http_relay import Relay
from mounts import MIB, hidden, published, read, stagefs, wait_until, write
from servers import HOST
from servers_azure import ACCOUNT, KEY, authorization
from test_store_contract import assert_fails, check_contract
from test_volumes import doctor

client = test_store_contract.client
pytestmark = pytest.mark.only("azure")
FOLDER = {"x-ms-meta-hdi_isfolder": "true"}
AZURE = {"server": "Windows-Azure-Blob/1.0"}


def refusal(status, code, message="No.", **fields):
    body = f"\ufeff<Error><Code>{code}</Code><Message>{message}\nRequestId:1</Message></Error>"
    return status, {"x-ms-error-code": code, **AZURE, **fields}, body.encode()


class Cloud:
    """Has the two calls that read a URL, and discards blocks at each write."""

    def __init__(self, real):
        self.real, self.seen = real, []
        self.blocks = collections.defaultdict(set)

    def __call__(self, exchange):
        target, fields = urlsplit(exchange.path), exchange.fields
        exchange.blob = unquote("".join(target.path.split("/", 3)[3:]))
        self.seen.append((exchange.command, exchange.blob, dict(fields)))
        signed = authorization(exchange.command, exchange.path, fields)
        admitted = "sig" in exchange.query or fields["authorization"] == signed
        reply = self.answer(exchange) if admitted else refusal(403, "AuthenticationFailed")
        return reply[0], reply[1] | AZURE, reply[2]

    def answer(self, exchange):
        if "x-ms-copy-source" in exchange.fields and (refused := self.fetch_source(exchange)):
            return refused
        staged, call = self.blocks[exchange.blob], exchange.query.get("comp")
        if (exchange.command, call) == ("PUT", "blocklist"):
            wanted = [text.partition("<")[0] for text in exchange.body.decode().split("<Latest>")]
            if not staged.issuperset(wanted[1:]):
                return refusal(400, "InvalidBlockList")
        exchange.fields.pop("authorization", None)
        reply = self.real.send(exchange.command, exchange.path, exchange.body, exchange.fields)
        if exchange.command == "PUT" and reply.status < 300:
            staged.add(exchange.query["blockid"]) if call == "block" else staged.clear()
        return reply

    def fetch_source(self, exchange):
        """Azurite checks the SAS of the source, which is all the authority that Azure uses."""
        fields = exchange.fields
        assert "x-ms-blob-type" in fields or "blockid" in exchange.query, "an unsafe copy"
        source = urlsplit(fields.pop("x-ms-copy-source"))
        names = [name for name in ("range", "if-match") if f"x-ms-source-{name}" in fields]
        asked = {name: fields.pop(f"x-ms-source-{name}") for name in names}
        if "sig=" not in source.query:
            return refusal(401, "CannotVerifyCopySource")
        target = f"{source.path}?{source.query}"
        status, _, exchange.body = self.real.send("GET", target, b"", asked)
        return refusal(status, "CannotVerifyCopySource") if status >= 300 else None

    def count(self, method, blob):
        return sum(request[:2] == (method, blob) for request in self.seen)


class Firewall(Cloud):
    def fetch_source(self, exchange):
        return refusal(403, "CannotVerifyCopySource")


class Hierarchy(Cloud):
    """An account with a hierarchical namespace, which also drops the final dots of names."""

    def answer(self, exchange):
        name = exchange.blob.rstrip("./")
        exchange.path = exchange.path.replace(exchange.blob, name)
        if exchange.command in ("PUT", "DELETE") and name:
            is_folder = FOLDER.items() <= self.real.call("HEAD", name).fields.items()
            if is_folder and exchange.command == "PUT":
                return refusal(409, "PathConflict")
            if is_folder and any(key.startswith(f"{name}/") for key in self.real.keys()):
                return refusal(409, "DirectoryIsNotEmpty")
        while exchange.command == "PUT" and (name := os.path.dirname(name)):
            if self.real.call("HEAD", name).status == 404:
                self.real.put(name, b"", FOLDER)
        return super().answer(exchange)


class Script(Cloud):
    """Gives the replies of `script` first. None lets a request pass."""

    def __init__(self, real):
        super().__init__(real)
        self.script = []

    def answer(self, exchange):
        return (self.script.pop(0) if self.script else None) or super().answer(exchange)


@pytest.fixture
def behind(store, stack):
    """Mount the `store` of what it returns."""

    def start(model):
        cloud = model(store)
        cloud.store = stack.enter_context(Relay(store, cloud)).store
        return cloud

    return start


def test_contract_with_a_key_and_a_prefix(store):
    check_contract(store, "/a b+c/d")
    assert all(key.startswith("a b+c/d/") for key in store.keys())


def test_contract_with_a_sas_in_the_cloud(store, behind):
    cloud = behind(Cloud)
    cloud.store.env = {"AZURE_STORAGE_SAS_TOKEN": f"?{store.sas()}", "STAGEFS_TEST_SKIP": "many_*"}
    check_contract(cloud.store)


PROPERTIES = {"content-encoding": "gzip", "content-type": "text/csv", "cache-control": "no-cache"}
METADATA = {"x-ms-meta-a_b": "two  words", "x-ms-meta-a1": "1", "x-ms-access-tier": "Cool"}


@pytest.mark.parametrize(
    "model, size, downloads", [(Cloud, 9, 0), (Firewall, 0, 0), (Firewall, 8 * MIB + 1, 3)]
)
def test_a_copy_is_like_its_source(store, behind, client, model, size, downloads):
    data, cloud = os.urandom(size), behind(model)
    store.put("a", data, {f"x-ms-blob-{k}": v for k, v in PROPERTIES.items()} | METADATA)
    assert client(cloud.store)(f"copy a b {size}").kind == "ok"
    assert store.get("b") == data and cloud.count("GET", "a") == downloads
    copy = store.call("HEAD", "b").fields
    assert (PROPERTIES | METADATA).items() <= copy.items()
    assert copy["content-md5"] == store.call("HEAD", "a").fields["content-md5"]


def test_a_copy_refuses_bytes_that_were_damaged_on_their_way_here(store, behind, client):
    class Damaging(Firewall):
        def answer(self, exchange):
            status, fields, body = super().answer(exchange)
            return status, fields, body.upper() if status == 206 else body

    store.put("a", b"content")
    assert_fails(client(behind(Damaging).store)("copy a b 7"), "retryable", "MD5")
    assert store.keys() == ["a"]


@pytest.mark.parametrize("later, outcome", [('"e"', "ok"), ('"changed"', "conflict")])
def test_a_large_copy_is_joined_from_blocks_of_one_source(behind, client, later, outcome):
    cloud, size = behind(Script), 256 * MIB + 1
    first, then = [(200, {"etag": tag, "content-length": size}, b"") for tag in ('"e"', later)]
    made = 201, {"etag": '"new"'}, b""
    cloud.script += [first, None, *[made] * 5, then, made, then]
    assert client(cloud.store)(f"copy a b {size}").kind == outcome
    blocks = [fields for _, _, fields in cloud.seen if "x-ms-source-range" in fields]
    assert {fields["x-ms-source-if-match"] for fields in blocks} == {'"e"'}
    assert f"bytes={size - 1}-{size - 1}" in [fields["x-ms-source-range"] for fields in blocks]
    assert cloud.count("PUT", "b") == 5 + (outcome == "ok")


@pytest.mark.parametrize("committed", [False, True])
def test_our_blocks_take_after_those_of_another_program(store, new_mount, committed):
    theirs = base64.b64encode(bytes(36))
    store.call("PUT", "big", b"theirs", comp="block", blockid=theirs)
    if committed:
        body = b"<BlockList><Latest>%s</Latest></BlockList>" % theirs
        store.call("PUT", "big", body, comp="blocklist")
    mount, data = new_mount().start(), os.urandom(2 * MIB)
    write(mount.path, {"big": data})
    mount.sync()
    assert published(store) == {"big": data} and "giving up" not in mount.said()
    ours = store.call("GET", "big", comp="blocklist", blocklisttype="committed").body
    assert ours.partition(b"<Name>")[2].index(b"<") == len(theirs)


def test_an_outside_write_that_discards_our_blocks_loses_nothing(store, behind, new_mount):
    class Meddling(Cloud):
        def answer(self, exchange):
            if (exchange.command, exchange.blob) == ("PUT", "big") and store.get("big") is None:
                if exchange.query.get("comp") == "blocklist":
                    store.put("big", b"theirs")
                    self.blocks["big"].clear()
            return super().answer(exchange)

    mount, data = new_mount(on=behind(Meddling).store).start(), os.urandom(2 * MIB)
    write(mount.path, {"big": data})
    assert stagefs("sync", mount.path).returncode == 3
    stagefs("sync", mount.path)
    files = published(store)
    assert files.pop("big") == data and list(files.values()) == [b"theirs"]


def test_an_outside_write_just_after_a_copy_is_not_taken_for_it(store, behind, new_mount):
    class Meddling(Cloud):
        def answer(self, exchange):
            reply = super().answer(exchange)
            if (exchange.command, exchange.blob, self.count("PUT", "b")) == ("PUT", "b", 1):
                store.put("b", b"them")
            return reply

    store.put("a", b"ours")
    mount = new_mount(on=behind(Meddling).store).start()
    os.rename(mount.path / "a", mount.path / "b")
    assert stagefs("sync", mount.path).returncode == 3
    files = published(store)
    assert files.pop("b") == b"ours" and list(files.values()) == [b"them"]


def test_a_sas_that_is_replaced_during_a_copy_is_no_firewall(store, behind, client, tmp_path):
    class Revoking(Cloud):
        def answer(self, exchange):
            if exchange.command == "PUT":
                file.write_text(new)
                if old in exchange.path:
                    return refusal(403, "AuthenticationFailed")
                if old in exchange.fields.get("x-ms-copy-source", ""):
                    return refusal(403, "CannotVerifyCopySource")
            return super().answer(exchange)

    cloud, file = behind(Revoking), tmp_path / "sas"
    old, new = store.sas(), store.sas(seconds=7200)
    file.write_text(old)
    store.put("a", b"1")
    assert client(cloud.store, f"password_file={file}")("copy a b 1").kind == "ok"
    assert store.get("b") == b"1" and cloud.count("GET", "a") == 0


def test_a_password_file_that_is_a_pipe_is_read_once(store, client, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[store.sas("rl")], daemon=True).start()
    assert_fails(client(store, f"password_file={pipe}")("put a 1"), "permanent", "rights")


def test_a_new_try_at_a_copy_replaces_the_blocks_of_the_last(store, behind, client):
    """A name takes 100,000 uncommitted blocks, and keeps them for a week."""

    class Busy(Firewall):
        def answer(self, exchange):
            commits = (exchange.command, exchange.query.get("comp")) == ("PUT", "blocklist")
            return refusal(503, "ServerBusy") if commits else super().answer(exchange)

    cloud, size = behind(Busy), 4 * MIB + 1
    store.put("a", bytes(size))
    call = client(cloud.store)
    assert [call(f"copy a b {size}").kind for _ in range(2)] == ["retryable"] * 2
    assert len(cloud.blocks["b"]) == 2


def test_a_hierarchical_namespace(store, behind, new_mount):
    for name in "found", "found/empty":
        store.put(name, b"", FOLDER)
    mount = new_mount(on=behind(Hierarchy).store).start()
    assert (mount.path / "found/empty").is_dir()
    names = {"12:00": b"colon", "dot": b"1", "dot.": b"2", "back\\slash": b"3"}
    write(mount.path, {"old/inner/file": b"moved", "swap/inner/file": b"gone", **names})
    mount.sync()
    os.rename(mount.path / "old", mount.path / "new")
    for name in "found", "swap":
        shutil.rmtree(mount.path / name)
    write(mount.path, {"swap": b"file"})
    mount.sync()
    assert published(store)["12:00"] == b"colon"
    assert stagefs("gc", mount.path, "--history", 0).returncode == 0
    records = [key for key in hidden(store, "log") if key.endswith("record.jsonl")]
    assert hidden(store, "log") == sorted([*records, *map(os.path.dirname, records)])
    expected = {"new/inner/file": b"moved", "swap": b"file", **names}
    assert read(mount.cold().path) == expected
    assert sorted(os.listdir(mount.path)) == sorted(["new", "swap", *names])


def test_a_file_takes_the_name_of_an_empty_directory_only(store, behind, client):
    call = client(behind(Hierarchy).store)
    for line in "put full/a 1", "put empty/a 1", "put file 0":
        assert call(line).kind == "ok"
    assert [call(line).kind for line in ("remove empty/a", "stat empty")] == ["ok", "absent"]
    assert call("create empty 1").kind == "ok"
    assert_fails(call("create full 1"), "permanent", "a directory has that name")
    assert [call(line).kind for line in ("batch full/", "batch file/")] == ["ok", "ok"]
    assert store.keys() == ["empty", "file", "full", "full/a"]


def test_what_protects_a_blob_is_named_with_its_remedy(store, client):
    call = client(store)
    for key in "leased", "saved", "archived", ".stagefs/stage/saved":
        store.put(key, b"content")
    lease = {"x-ms-lease-action": "acquire", "x-ms-lease-duration": "-1"}
    store.call("PUT", "leased", fields=lease, comp="lease")
    for key in "saved", ".stagefs/stage/saved":
        store.call("PUT", key, comp="snapshot")
    store.call("PUT", "archived", fields={"x-ms-access-tier": "Archive"}, comp="tier")
    for line, remedy in [
        ("put leased 1", "lease break"),
        ("batch leased", "lease break"),
        ("batch saved", "--delete-snapshots only"),
        ("get archived 0 -1", "set-tier"),
        ("copy archived other 7", "set-tier"),
    ]:
        assert_fails(call(line), "permanent", remedy)
    store.call("PUT", "archived", fields={"x-ms-access-tier": "Hot"}, comp="tier")
    assert call("get archived 0 -1").text == "content"
    assert call("batch .stagefs/stage/saved").kind == "ok"
    assert store.keys() == ["archived", "leased", "saved"]


def test_files_get_their_tier_and_the_time_that_rclone_reads(store, new_mount):
    mount = new_mount("storage_class=cool", faulty=True).start().hold()
    write(mount.path, {"small": b"1", "large": bytes(2 * MIB)})
    for name in "small", "large":
        os.utime(mount.path / name, ns=(0, 1600000001_000000005))
    mount.sync()
    for name in "small", "large":
        fields = store.call("HEAD", name).fields
        assert fields["x-ms-access-tier"] == "Cool"
        assert fields["x-ms-meta-mtime"] == "2020-09-13T12:26:41.000000005Z"
    assert store.call("HEAD", hidden(store, "log")[0]).fields["x-ms-access-tier"] == "Hot"


def test_a_server_that_ignores_the_md5_is_found_out(behind):
    class Careless(Cloud):
        def answer(self, exchange):
            exchange.fields.pop("content-md5", None)
            return super().answer(exchange)

    for model, verdict in (Cloud, "checks the hash"), (Careless, "uploads are read back"):
        assert verdict in doctor(behind(model).store)["G4"]["text"]


def page(marker):
    text = f"<EnumerationResults><Blobs/><NextMarker>{marker}</NextMarker></EnumerationResults>"
    return 200, {}, text.encode()


def test_a_listing_goes_on_past_empty_pages_but_not_for_ever(store, behind, client):
    cloud = behind(Script)
    call = client(cloud.store)
    store.put("file", b"content")
    cloud.script += [page("2!a+b="), page("a")]
    assert call("list").text.startswith("file=0x")
    cloud.script += [page("a"), page("a")]
    assert_fails(call("list"), "permanent", "repeats a page")
    cloud.script += [(200, {}, b"<html>Welcome</html>")]
    assert_fails(call("connect"), "permanent", "no Azure Blob server")


def test_a_repeated_put_does_not_conflict_with_itself(store, behind, client):
    class Forgetful(Cloud):
        def answer(self, exchange):
            reply = super().answer(exchange)
            if (exchange.blob, reply[0]) == ("new", 201):
                exchange.connection.shutdown(socket.SHUT_RDWR)
                exchange.wfile = io.BytesIO()
            return reply

    call = client(behind(Forgetful).store)
    assert call("connect").kind == "ok"
    assert_fails(call("create new 5"), "retryable", "sent twice")


def test_the_clock_is_corrected_for_good(store, behind, client):
    cloud, later = behind(Script), time.time() + 86400
    date = email.utils.formatdate(later, usegmt=True)
    cloud.script.append(refusal(403, "AuthenticationFailed", date=date))
    call = client(cloud.store)
    assert [call("put a 1").kind, call("put b 1").kind] == ["ok", "ok"]
    assert email.utils.parsedate_to_datetime(cloud.seen[-1][2]["x-ms-date"]).timestamp() > later - 2


def test_mistakes_are_named_and_secrets_are_not(store, client):
    wrong_key = base64.b64encode(b"hush-hush").decode()
    for name, secret, line, words in [
        ("KEY", wrong_key, "connect", "with the key from AZURE_STORAGE_KEY"),
        ("SAS_TOKEN", store.sas(seconds=-9), "stat a", "has expired: put a new one"),
        ("SAS_TOKEN", store.sas("rl"), "put a 1", "rights to read, write, delete and list"),
    ]:
        outcome = client(store, **{"AZURE_STORAGE_KEY": "", f"AZURE_STORAGE_{name}": secret})(line)
        assert_fails(outcome, "permanent", words)
        assert secret[-12:] not in outcome.text
    call = client(store)
    store.call("DELETE", None, restype="container")
    for line in "connect", "stat a":
        assert_fails(call(line), "permanent", "create the container")
    for address in f"{store.url}?{store.sas()}", f"az://{ACCOUNT}:{KEY}@{store.container}":
        done = stagefs("doctor", address, "-o", store.options[0], env=store.env)
        said = done.stdout + done.stderr
        assert done.returncode and "process list" in said and address[-22:-10] not in said


def test_a_new_sas_in_the_file_takes_over_and_none_is_kept(store, behind, new_mount, tmp_path):
    class Revoking(Cloud):
        revoked = "nothing"

        def answer(self, exchange):
            if self.revoked in exchange.path:
                return refusal(403, "AuthenticationFailed", exchange.path.replace("&", "&amp;"))
            return super().answer(exchange)

    cloud, file = behind(Revoking), tmp_path / "sas"
    old, new = store.sas(), store.sas(seconds=7200)
    cloud.store.env = {}
    file.write_text(f"\ufeff?{old}\r\n")
    mount = new_mount(f"password_file={file}", "log_level=debug", on=cloud.store).start()
    write(mount.path, {"first": b"1"})
    mount.sync()
    cloud.revoked = old
    os.rename(mount.path / "first", mount.path / "second")
    refused = stagefs("sync", mount.path, "--timeout", 1)
    assert refused.returncode != 0
    wait_until(lambda: "AuthenticationFailed" in mount.said())
    file.write_text(f"BlobEndpoint=http://{HOST}:{store.port};SharedAccessSignature={new}")
    mount.sync()
    mount.stop()
    assert published(store) == {"second": b"1"}
    kept = [*read(mount.state).values(), *map(store.get, store.keys()), mount.log.read_bytes()]
    for sas in old, new:
        assert sas.partition("sig=")[2].encode() not in b"".join([*kept, refused.stderr.encode()])
