"""What single providers do differently, acted out by a relay in front of MinIO."""

import errno
import gzip
import json
import os
import random
import threading

import pytest

import test_store_conditions
import test_store_contract
from mounts import MIB, errno_of, published, read, stagefs, write
from servers_s3 import OneWriteASecond, makes_object, refusal, unpack_unless_accepted
from test_store_contract import assert_fails, reply, result
from test_store_contract import refusal as scripted_refusal

client, s3 = test_store_contract.client, test_store_contract.s3
relay, relayed = test_store_conditions.relay, test_store_conditions.relayed
pytestmark = pytest.mark.only("s3")
LARGE = random.Random(3).randbytes(MIB)


def sync_status(mount):
    return stagefs("sync", mount.path, "--timeout", 30).returncode


def test_one_write_a_second(relay, relayed, store):
    relay.bend = limit = OneWriteASecond()
    relayed.start().sync()
    assert len(limit.refused) <= 1, "only the trial of conditions needs a key twice"
    for data in b"monday", LARGE:
        write(relayed.path, {"doc": data})
        relayed.sync()
    assert published(store) == {"doc": LARGE}


def test_a_write_to_a_key_of_our_own_is_repeated(relay, store, client):
    refusals = {
        ".stagefs/a": refusal(429, "ServiceUnavailable"),
        ".stagefs/b": refusal(503, "ServiceUnavailable", "too fast for the same object"),
    }
    relay.bend = lambda exchange: refusals.pop(exchange.key, None)
    call = client(relay.store)
    call.send("&put .stagefs/a 1\n&put .stagefs/b 1")
    assert call.process.communicate(timeout=60)[0].count("ok 0 ") == 2 and not refusals


def test_the_write_that_uses_up_a_second_may_be_an_outsiders(relay, relayed, store):
    def outsider_first(exchange):
        exchange.fields.pop("if-none-match", None)
        if exchange.command == "PUT" and exchange.key == "doc" and not store.get("doc"):
            store.put("doc", b"theirs")
            return refusal(429, "TooManyRequests")

    relay.bend = outsider_first
    write(relayed.start().path, {"doc": b"ours"})
    assert sync_status(relayed) == 3
    assert sorted(published(store).values()) == [b"ours", b"theirs"]


def test_a_step_that_is_repeated_makes_one_conflict_copy(relay, relayed, store):
    refusals = [refusal(503, "SlowDown")]
    relay.bend = lambda it: makes_object(it) and it.key == "doc" and refusals and refusals.pop()
    write(relayed.start().path, {"other": b"1"})
    for copies in 1, 2:  # the same bytes again are a new write
        relayed.sync()
        with open(relayed.path / "doc", "wb") as file:
            store.put("doc", b"theirs")
            file.write(b"our %d" % copies)
        assert sync_status(relayed) == 3 and not refusals
        assert list(published(store).values()).count(b"theirs") == copies


def change_in_every_way(mount):
    """Replaces a file by a put, by an upload in parts and by a copy."""
    write(mount.path, dict.fromkeys(["put", "joined", "copied"], b"old") | {"source": b"moved"})
    for change in {}, {"put": b"new"}, {"joined": LARGE}:
        write(mount.path, change)
        mount.sync()
    os.rename(mount.path / "source", mount.path / "copied")
    mount.sync()
    return {"put": b"new", "joined": LARGE, "copied": b"moved"}


@pytest.mark.parametrize("bare", ["PUT POST", "PUT", "POST", ""])
def test_each_call_keeps_its_condition_in_the_spelling_that_works(relay, relayed, store, bare):
    guarded = set()

    def insist(exchange):
        names = {"if-match", "x-amz-copy-source-if-match"} & exchange.fields.keys()
        for name in names:
            if exchange.fields[name].startswith('"') == (exchange.command in bare):
                return refusal(412, "PreconditionFailed")
        answer = exchange.pass_on()
        if answer[0] == 200 and not exchange.key.startswith(".stagefs"):
            guarded.update((exchange.key, name) for name in names)
        return answer

    relay.bend = insist
    assert change_in_every_way(relayed.start()) == published(store)
    on_targets = {(key, "if-match") for key in published(store)}
    assert guarded == on_targets | {("copied", "x-amz-copy-source-if-match")}


def test_a_bare_condition_stops_a_write_that_comes_after_the_look(relay, relayed, store):
    def ceph(exchange):
        if exchange.fields.get("if-match", "").startswith('"'):
            return refusal(412, "PreconditionFailed")
        if makes_object(exchange) and exchange.key == "doc" and store.get("doc") == b"old":
            store.put("doc", b"theirs")

    store.put("doc", b"old")
    relay.bend = ceph
    write(relayed.start().path, {"doc": b"ours"})
    assert sync_status(relayed) == 3
    assert sorted(published(store).values()) == [b"ours", b"theirs"]


def test_conditions_that_are_not_implemented(relay, relayed, store):
    """As on Backblaze B2."""

    def refuse(exchange):
        if any(name.endswith("-match") for name in exchange.fields):
            return refusal(501, "NotImplemented")

    relay.bend = refuse
    assert change_in_every_way(relayed.start()) == published(store)
    assert read(relayed.cold().path) == published(store)


def test_keys_are_deleted_singly_where_a_batch_is_not_implemented(relay, store, client):
    store.put("f", b"1")
    relay.bend = lambda exchange: "delete" in exchange.query and refusal(501, "NotImplemented")
    assert client(relay.store)("batch f").kind == "ok" and store.keys() == []


def deny_missing(exchange):
    answer = exchange.pass_on()
    hidden = exchange.key == "secret" or (answer[0] == 404 and "uploadId" not in exchange.query)
    return refusal(403, "AccessDenied") if hidden else answer


def test_a_listing_tells_a_missing_key_from_a_forbidden_one(relay, store, client):
    relay.bend = deny_missing
    for key in "secret", "secret too", "a+b c.old", "a+b c/below":
        store.put(key, b"1")
    call = client(relay.store, "storage_class=STANDARD")
    for line in "stat {}", "get {} 0 -1", "copy {} to 1":
        kinds = [call(line.format(key)).kind for key in ("missing", "a+b", "sec", "secret")]
        assert kinds == ["absent", "absent", "absent", "permanent"]
    relay.bend = lambda exchange: refusal(403, "AccessDenied")
    assert_fails(call("stat missing"), "permanent", "AccessDenied")


def test_a_server_that_denies_missing_keys_is_mounted(relay, relayed, store):
    relay.bend = deny_missing
    assert change_in_every_way(relayed.start()) == read(relayed.cold().path)


def test_a_gzipped_object_keeps_its_bytes(relay, relayed, store):
    packed = gzip.compress(random.Random(4).randbytes(3 * MIB))
    store.client.put_object(Bucket=store.bucket, Key="f", Body=packed, ContentEncoding="gzip")
    relay.bend = unpack_unless_accepted
    with open(relayed.start().path / "f", "rb") as file:
        assert os.pread(file.fileno(), 9, 2 * MIB) == packed[2 * MIB :][:9]
    assert read(relayed.path) == {"f": packed}
    os.rename(relayed.path / "f", relayed.path / "g")
    relayed.sync()
    assert published(store) == {"g": packed}
    assert store.client.head_object(Bucket=store.bucket, Key="g")["ContentEncoding"] == "gzip"


def test_a_proxy_is_not_invited_to_pack_a_file(relay, store, client):
    def pack_if_accepted(exchange):
        status, fields, body = exchange.pass_on()
        if "gzip" in exchange.fields.get("accept-encoding", ""):
            return status, fields | {"content-encoding": "gzip"}, gzip.compress(body)
        return status, fields, body

    store.put("f", b"text")
    relay.bend = pack_if_accepted
    assert client(relay.store)("get f 0 -1").text == "text"


@pytest.fixture
def archive(relay, store):
    """Has the header fields of each key that is archived. At first that is old/f."""
    archived = {"old/f": {}}

    def refuse(exchange):
        if (exchange.key if exchange.command == "GET" else exchange.source) in archived:
            return refusal(403, "InvalidObjectState")
        status, fields, body = exchange.pass_on()
        return status, fields | archived.get(exchange.key, {}), body

    store.put("old/f", LARGE)
    relay.bend = refuse
    return archived


def advice(store):
    return f"--bucket {store.bucket} --key='old/f' --restore-request Days=7"


def test_an_archived_file_is_read_once_it_is_restored(archive, relayed, store):
    path = relayed.start().path / "old/f"
    assert errno_of(path.read_bytes) == errno.EIO
    assert advice(store) in relayed.said()
    done = stagefs("snapshot", "create", relayed.path, "before")
    assert done.returncode == 1 and advice(store) in done.stderr
    archive.clear()
    assert path.read_bytes() == LARGE
    assert stagefs("snapshot", "create", relayed.path, "before").returncode == 0


def test_verify_names_an_archived_file_and_checks_the_rest(archive, relayed, store):
    archive.clear()
    write(relayed.start().path, {"old/f": b"ours", "other": b"good"})
    relayed.sync()
    archive["old/f"] = {}
    store.put("other", b"evil")
    done = stagefs("verify", relayed.path, "--deep", "--json")
    findings = {item["what"]: item for item in json.loads(done.stdout)["findings"]}
    assert findings.keys() == {"archived", "changed"}
    assert advice(store) in findings["archived"]["detail"]
    done = stagefs("verify", relayed.path, "--deep", "--repair")
    assert advice(store) in done.stdout and store.get("other") == b"good"
    archive.clear()
    assert [key for key in store.keys() if key.startswith("old/")] == ["old/f"]
    assert "old/f" not in stagefs("verify", relayed.path, "--deep").stdout


def rename(mount, archive):
    os.rename(mount.path / "old", mount.path / "new")
    return {"new/f": LARGE}


def append(mount, archive):
    with open(mount.path / "old/f", "ab") as file:
        file.write(b"more")
    return {"old/f": LARGE + b"more"}


def replace_after_snapshot(mount, archive):
    archive.clear()
    done = stagefs("snapshot", "create", mount.path, "before")
    assert done.returncode == 0, done.stderr
    mount.cold()  # else the cache would stand in for the archive
    archive["old/f"] = {}
    write(mount.path, {"old/f": b"new"})
    return {"old/f": b"new"}


@pytest.mark.parametrize("change", [rename, append, replace_after_snapshot])
def test_a_change_waits_for_the_restore(archive, relayed, store, change):
    expected = change(relayed.start(), archive)
    done = stagefs("sync", relayed.path, "--timeout", 30)
    assert done.returncode == 1 and advice(store) in done.stderr
    refused = [item for item in relayed.status()["parked"] if advice(store) in item["cause"]]
    assert refused and all("restore" in item["remedy"] for item in refused)
    assert advice(store) in relayed.said() and published(store) == {"old/f": LARGE}
    archive.clear()
    relayed.sync()
    assert published(store) == expected


def test_an_archived_file_is_deleted_as_it_is(archive, relayed, store):
    os.unlink(relayed.start().path / "old/f")
    relayed.sync()
    assert published(store) == {}


@pytest.mark.parametrize(
    "fields, words",
    [
        ({"x-amz-restore": 'ongoing-request="true"'}, "old/f is archived, and is being restored"),
        ({"x-amz-archive-status": "ARCHIVE_ACCESS"}, "--restore-request '{}'"),
    ],
)
def test_the_advice_fits_the_archive(archive, relay, client, fields, words):
    archive["old/f"] = fields
    assert_fails(client(relay.store)("copy old/f new 1"), "permanent", words)


def test_a_large_copy_is_one_request_where_no_part_is_copied(s3, client):
    size = (5 << 30) + 1
    source, refused = reply(etag="e", content_length=size), scripted_refusal(400, "NotImplemented")
    begun = result("InitiateMultipartUploadResult", "<UploadId>id</UploadId>")
    whole = [source, result("CopyObjectResult")]
    s3.script += [source, begun, refused, source, refused, reply(204), *whole, *whole]
    call = client(s3)
    assert [call(f"copy a {to} {size}").kind for to in "bc"] == ["ok", "ok"] and not s3.script


def test_a_join_whose_condition_is_not_proved_looks_first(s3, client):
    size = (5 << 30) + 1
    source = reply(etag="e", content_length=size)
    s3.script += [source, result("InitiateMultipartUploadResult", "<UploadId>id</UploadId>")]
    s3.script += [result("CopyPartResult")] * 6
    s3.script += [source, reply(etag="theirs", content_length=1), reply(204)]
    assert_fails(client(s3)(f"copy-new a b {size}"), "conflict", "copy to b")
    assert [request[0] for request in s3.requests[-2:]] == ["HEAD", "DELETE"]


def test_a_large_copy_passes_through_where_the_server_makes_none(s3, client):
    size = (5 << 30) + 1
    source, refused = reply(etag="e", content_length=size), scripted_refusal(501, "NotImplemented")
    begun = result("InitiateMultipartUploadResult", "<UploadId>id</UploadId>")
    s3.script += [source, begun, refused, source, refused, reply(204)]
    s3.script += [source, scripted_refusal(400, "EntityTooLarge"), source, begun]
    for number, etag in enumerate(["e", "changed"]):
        extent = f"bytes {number * 16 * MIB}-{(number + 1) * 16 * MIB - 1}/{size}"
        s3.script += [reply(206, "x" * 16 * MIB, etag=etag, content_range=extent), reply(etag="p")]
    assert_fails(client(s3)(f"copy a b {size}"), "conflict", "has changed")
    (_, path, fields), _, (last, _, _) = s3.requests[-3:]
    assert "partNumber=1" in path and int(fields["content-length"]) == 16 * MIB
    assert last == "DELETE"


@pytest.mark.parametrize("call", ["put", "part", "complete"])
def test_a_write_that_lands_without_an_answer_is_recognised(relay, relayed, store, call):
    given_up, landed = threading.Event(), []

    def fall_silent(exchange):
        is_call = "partNumber" in exchange.query if call == "part" else makes_object(exchange)
        if exchange.key != "f" or not is_call or landed:
            return None
        landed.append(exchange.pass_on()[0])
        if call != "complete":  # that has much patience, so a gateway gives up first
            given_up.wait(60)
        return 504, {}, b""

    data = b"new" if call == "put" else LARGE
    store.put("f", b"old")
    relay.bend = fall_silent
    write(relayed.start("timeout=1").path, {"f": data})
    relayed.sync()
    given_up.set()
    assert landed == [200] and published(store) == {"f": data}


def test_an_upload_begins_again_after_a_race_at_its_completion(relay, relayed, store):
    spoiled = []

    def race(exchange):
        if exchange.key == "f" and makes_object(exchange):
            spoiled.append(exchange.query["uploadId"])
            if len(spoiled) == 1:
                return refusal(409, "ConditionalRequestConflict")

    relay.bend = race
    write(relayed.start().path, {"f": LARGE})
    relayed.sync()
    assert published(store) == {"f": LARGE} and spoiled[-1] != spoiled[0]
