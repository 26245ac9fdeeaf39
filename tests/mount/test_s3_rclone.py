"""`rclone serve s3`, whose objects are the files of a real directory tree."""

import os
import random
import re
import socket

import pytest

import test_store_contract
from http_relay import Relay, signed
from mounts import MIB, published, read, wait_until, write
from servers import HOST
from test_store_contract import assert_fails, check_contract

client = test_store_contract.client
pytestmark = pytest.mark.only("rclone-s3")


def test_contract(store):
    check_contract(store)


def test_no_upload_goes_to_a_name_that_others_read(stack, new_mount, store):
    """One that breaks off would leave a part of the file there, and then nothing."""
    sent = set()

    def note(exchange):
        if exchange.command == "PUT" and exchange.body:
            sent.add(exchange.key)

    mount = new_mount("verify=size", on=stack.enter_context(Relay(store, note)).store).start()
    for data in b"monday", bytes(2 * MIB):
        write(mount.path, {"doc": data})
        mount.sync()
    assert published(store) == {"doc": data}
    assert sent and not [key for key in sent if key == "doc" or key.startswith(".stagefs/log/")]


def begin_upload(store, key):
    """Sends half of an object, and returns the connection."""
    path = f"/{store.bucket}/{key}"
    fields = signed(store, "PUT", path, {"x-amz-content-sha256": "UNSIGNED-PAYLOAD"})
    fields |= {"host": f"{HOST}:{store.port}", "content-length": 2 * MIB}
    sender = socket.create_connection((HOST, store.port))
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    sender.sendall(f"PUT {path} HTTP/1.1\r\n{head}\r\n".encode() + bytes(MIB))
    return sender


def test_a_file_that_is_arriving_is_not_listed(stack, store, client):
    store.put("whole", b"1")
    stack.enter_context(begin_upload(store, "half"))
    wait_until((store.files / "half").exists)
    listing = client(store)("list")  # for which rclone waits five seconds
    assert listing.kind == "ok" and "whole=" in listing.text and "half" not in listing.text


@pytest.mark.parametrize("line", ["remove a/b", "batch a/b", "batch a/"])
def test_a_repeated_deletion_spares_the_file_that_has_its_directorys_name(store, client, line):
    store.put("a", b"")
    call = client(store)
    assert [call("connect").kind, call(line).kind] == ["ok", "ok"]
    assert store.keys() == ["a"]


def test_empty_directories_are_removed(new_mount, store):
    for name in "gone/inner", "replaced", "stays":
        (store.files / name).mkdir(parents=True)
    mount = new_mount().start()
    for name in "gone/inner", "gone", "replaced":
        os.rmdir(mount.path / name)
    write(mount.path, {"replaced": b"a file"})
    mount.sync()
    assert sorted(os.listdir(store.files)) == [".stagefs", "replaced", "stays"]
    assert published(store) == {"replaced": b"a file"}


def test_the_directory_of_a_record_that_broke_off_is_no_record(mount, store):
    write(mount.path, {"f": b"1"})
    mount.stop()
    mount.forget()
    last = max(os.listdir(store.files / ".stagefs/log"))
    with begin_upload(store, f".stagefs/log/{int(last) + 1:012}/record.jsonl") as sender:
        sender.shutdown(socket.SHUT_WR)
        sender.recv(1)
    assert len(os.listdir(store.files / ".stagefs/log")) == int(last) + 1
    write(mount.start().path, {"g": b"2"})
    assert read(mount.cold().path) == {"f": b"1", "g": b"2"}


def test_many_directories_and_files_are_listed(store, client):
    for number in range(1001):
        (store.files / f"d{number}").mkdir()
        (store.files / f"f{number}").touch()
    listing = client(store)("list")
    assert listing.kind == "ok" and len(listing.text.split()) == 2002


def test_a_patch_is_sent_where_no_part_is_copied(new_mount, store):
    data = random.Random(1).randbytes(17 * MIB)
    store.put("f", data)
    mount = new_mount().start()
    with open(mount.path / "f", "ab") as file:
        file.write(b"more")
    mount.sync()
    assert store.get("f") == data + b"more"


def test_uploads_may_have_one_id(stack, new_mount, store):
    """As they have before and after a restart of the server."""
    real_ids = {}

    def call_all_first(exchange):
        if "uploadId" in exchange.query:
            exchange.path = exchange.path.replace("Id=first", f"Id={real_ids[exchange.key]}")
        status, fields, body = exchange.pass_on()
        if found := re.search(rb"<UploadId>(.*)</UploadId>", body):
            real_ids[exchange.key] = found[1].decode()
            body = body.replace(found[0], b"<UploadId>first</UploadId>")
        return status, fields, body

    files = {name: name.encode() * 17 * MIB for name in "fg"}
    relay = stack.enter_context(Relay(store, call_all_first))
    mount = new_mount(on=relay.store, faulty=True).start().hold()
    write(mount.path, files)
    mount.sync()
    assert published(store) == files and "UNIQUE" not in mount.said()


def test_a_copy_is_not_believed(stack, store, client):
    def spoil(exchange):
        reply = exchange.pass_on()
        if "x-amz-copy-source" in exchange.fields:
            store.put("b", b"torn")
        return reply

    store.put("a", b"good")
    relay = stack.enter_context(Relay(store, spoil))
    assert_fails(client(relay.store)("copy a b 4"), "retryable", "not the copy")


def test_a_file_that_is_rewritten_during_its_download_is_not_mixed(stack, new_mount, store):
    def rewrite(exchange):
        status, fields, body = exchange.pass_on()
        if exchange.command == "GET" and exchange.key == "f" and body == b"aaaa":
            store.put("f", b"bbbb")
            body = b"aabb"
        return status, fields, body

    store.put("f", b"aaaa")
    mount = new_mount("ro", on=stack.enter_context(Relay(store, rewrite)).store).start()
    try:
        assert read(mount.path) == {"f": b"bbbb"}
    except OSError:
        wait_until(lambda: read(mount.path) == {"f": b"bbbb"})


def test_a_server_without_hashes_is_refused(serve, client, store):
    server = serve(type(store), RCLONE_ETAG_HASH="")
    (server.files / "f").write_bytes(b"1")
    assert_fails(client(server)("list"), "permanent", "--etag-hash")
