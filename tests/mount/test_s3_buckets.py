"""S3 as it is found: HTTPS, other servers, storage classes, encryption, versions and locks."""

import base64
import hashlib
import os
import shutil
import signal

import pytest

import servers
import test_store_contract
from certificates import make_certificates
from mounts import EXCHANGE, MIB, hidden, published, read, renameat2, stagefs, wait_until, write
from test_store_contract import STORED, assert_fails, check_contract, refusal, reply, result

client, s3 = test_store_contract.client, test_store_contract.s3
on_minio = pytest.mark.only("s3")
on_seaweedfs = pytest.mark.only("seaweedfs")
LARGE = bytes(range(256)) * 1200  # too large for a pack


@pytest.mark.only("s3-tls")
def test_contract_over_https(store, client, tmp_path):
    check_contract(store)
    stranger = make_certificates(tmp_path).ca
    for trust in [], [f"ca_file={stranger}"]:
        call = client(store, *trust, options=[f"endpoint={store.endpoint}"])
        assert_fails(call("connect"), "permanent", "ca_file=")


@on_seaweedfs
def test_contract_on_seaweedfs(store):
    check_contract(store)


def folders(store):
    page = store.client.list_objects_v2(Bucket=store.bucket, Delimiter="/")
    return {item["Prefix"] for item in page["CommonPrefixes"]}


@on_seaweedfs
def test_what_seaweedfs_would_get_wrong(mount, store, client):
    write(mount.path, {"a\\b": b"1", "d/inner/file": b"2", "f": b"3", "refilled/old": b"5"})
    mount.sync()
    shutil.rmtree(mount.path / "d")
    for name in "f", "refilled/old":
        (mount.path / name).unlink()
    mount.cold()
    store.put("emptied later/file", b"")
    store.delete("emptied later/file")
    write(mount.path, {"f/now/below": b"4", "refilled/new": b"6", "d": b"now a file"})
    files = read(mount.path)
    mount.sync()
    wait_until(lambda: "emptied later/" not in folders(store))  # the cleaner has been there
    assert read(mount.cold().path) == files
    assert "a/b" not in store.keys() and store.get("d") == b"now a file"
    for marked in "refilled/", ".stagefs/stage/":
        page = store.client.list_objects_v2(Bucket=store.bucket, Prefix=marked)
        assert page["Contents"][0]["Key"] == marked
    assert client(store)("batch d/").kind == "ok" and store.get("d") == b"now a file"
    write(mount.path, {"in parts": LARGE})
    mount.sync()
    os.rename(mount.path / "in parts", mount.path / "copied")
    mount.sync()
    assert store.get("copied") == LARGE


def pose_as_seaweedfs(s3, call):
    s3.script += [reply(404, server="SeaweedFS"), reply(404), STORED]
    assert [call("stat a").kind, call("put a 1").kind] == ["absent", "ok"]
    s3.requests.clear()


def test_a_single_deletion_saves_its_folder_first(s3, client):
    call = client(s3)
    pose_as_seaweedfs(s3, call)
    s3.script += [refusal(503, "SlowDown"), STORED, reply(204), reply(204)]
    kinds = [call(f"remove d/{name}").kind for name in "aab"]
    assert kinds == ["retryable", "ok", "ok"]
    save = ("PUT", "/bucket/.stagefs/emptied")
    deletions = [("DELETE", f"/bucket/d/{name}") for name in "ab"]
    assert [request[:2] for request in s3.requests] == [save, save, *deletions]


def test_a_write_elsewhere_passes_the_saving_of_a_folder(s3, client):
    call = client(s3)
    pose_as_seaweedfs(s3, call)
    s3.script += [test_store_contract.STALL, STORED]
    call.send("&batch d/a")
    assert s3.stalled.wait(30)
    call.send("&remove d/b")
    assert call("put other/file 1").kind == "ok"
    paths = [path for _, path, _ in s3.requests]
    assert paths == ["/bucket/.stagefs/emptied", "/bucket/other/file"]
    call.process.send_signal(signal.SIGUSR1)


def test_a_note_passes_the_saving_of_a_folder(s3, client):
    """The request that saves a folder may renew the lease, and so wait for a note to be written."""
    call = client(s3)
    pose_as_seaweedfs(s3, call)
    s3.script += [test_store_contract.STALL, STORED, refusal(400, "BadDigest"), STORED]
    call.send("&remove d/a")
    assert s3.stalled.wait(30)
    assert call("put .stagefs/log/note 1").kind == "ok"
    paths = [path for _, path, _ in s3.requests]
    assert paths[1] == "/bucket/.stagefs/log/" and paths[-1] == "/bucket/.stagefs/log/note"
    call.process.send_signal(signal.SIGUSR1)


@on_minio
def test_a_marker_beside_a_file_is_deleted_alone(store, client):
    call = client(store)
    assert call("put d/ 0").kind == "ok"
    store.put("d", b"file")
    assert call("batch d/").kind == "ok"
    assert store.get("d") == b"file" and store.get("d/") is None


def make_every_kind_of_object(mount):
    """A put, an upload in parts, a copy of a staged file and of a user's, and one in the attic."""
    for files in {"small": b"old", "staged": LARGE, "before": b"x"}, {"alone": LARGE + b"!"}:
        write(mount.path, files)
        mount.sync()
    write(mount.path, {"small": b"new"})
    os.rename(mount.path / "before", mount.path / "after")
    mount.sync()
    return read(mount.path)


def attribute_by_key(store, name):
    heads = {key: store.client.head_object(Bucket=store.bucket, Key=key) for key in store.keys()}
    return {key: head.get(name) for key, head in heads.items()}


@on_minio
def test_only_users_files_get_the_storage_class(new_mount, store):
    mount = new_mount("storage_class=reduced_redundancy", "keep=1d").start()
    files = make_every_kind_of_object(mount)
    classes = attribute_by_key(store, "StorageClass")
    assert {key for key in classes if classes[key] == "REDUCED_REDUNDANCY"} == set(files)
    assert any(key.startswith(".stagefs/attic/") for key in classes)
    mount.stop()
    assert mount.try_start("storage_class=STANDRAD") and "correct storage_class=" in mount.said()


@on_minio
def test_every_object_is_encrypted(serve, new_mount):
    key = base64.b64encode(os.urandom(32)).decode()
    server = serve(servers.Minio, MINIO_KMS_SECRET_KEY=f"backup:{key}")
    for options, method in (["sse=AES256"], "AES256"), (["sse=kms", "sse_key=backup"], "aws:kms"):
        mount = new_mount(*options, "keep=1d", on=server.fresh()).start()
        files = make_every_kind_of_object(mount)
        assert set(attribute_by_key(server, "ServerSideEncryption").values()) == {method}
        assert read(mount.cold().path) == files == published(server)
        assert mount.status()["notices"] == []
        mount.stop()
    assert mount.try_start("sse_key=other") and "key" in mount.said().splitlines()[-1]

    # Without options, a found object keeps its own through a rename, a swap and the attic.
    own = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "backup"}
    own["StorageClass"] = "REDUCED_REDUNDANCY"
    server.fresh()
    for name in "renamed", "one", "other", "deleted":
        server.client.put_object(Bucket=server.bucket, Key=name, Body=name.encode(), **own)
    mount = new_mount("keep=1d", on=server).start()
    os.rename(mount.path / "renamed", mount.path / "new")
    renameat2(mount.path / "one", mount.path / "other", EXCHANGE)
    (mount.path / "deleted").unlink()
    mount.sync()
    names, attic = {"new", "one", "other"}, set(hidden(server, "attic"))
    for name, wanted in ("SSEKMSKeyId", names | attic), ("StorageClass", names):
        assert {key for key, value in attribute_by_key(server, name).items() if value} >= wanted
    assert attic and server.get("one") == b"other"


@on_minio
@pytest.mark.parametrize("locked", [False, True])
def test_a_bucket_that_keeps_versions(new_mount, store, locked):
    store.bucket += "-kept"
    bucket = {"Bucket": store.bucket}
    store.client.create_bucket(**bucket, ObjectLockEnabledForBucket=locked)
    if locked:
        rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
        lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
        store.client.put_object_lock_configuration(**bucket, ObjectLockConfiguration=lock)
    else:
        store.client.put_bucket_versioning(**bucket, VersioningConfiguration={"Status": "Enabled"})
    mount = new_mount().start()
    write(mount.path, {"gone/inner/file": b"1", "type/file": b"2"})
    make_every_kind_of_object(mount)
    for name in "gone", "type":
        shutil.rmtree(mount.path / name)
    write(mount.path, {"before": b"over a delete marker", "type": b"now a file"})
    files, names = read(mount.path), sorted(os.listdir(mount.path))
    assert read(mount.cold().path) == files == published(store)
    assert sorted(os.listdir(mount.path)) == names and mount.status()["notices"] == []
    assert stagefs("verify", mount.path, "--deep").returncode == 0
    assert new_mount().try_start() == 3  # the fence holds
    versions = store.client.list_object_versions(**bucket, Prefix="small")["Versions"]
    assert len(versions) == 2
    head = store.client.head_object(**bucket, Key="small")
    assert head.get("ObjectLockMode") == ("COMPLIANCE" if locked else None)
    assert not [key for key in store.keys() if key.startswith(".stagefs/stage/")]
    said = stagefs("doctor", store.url, "-o", ",".join(store.options), env=store.env)
    assert said.returncode == 0 and ("NoncurrentVersionExpiration" in said.stdout) == locked


NOTICED = [refusal(400, "XAmzContentSHA256Mismatch")]
IGNORED = [STORED, reply(204)]
LOCK_NEEDS_MD5 = reply(
    400,
    "<Error><Code>InvalidRequest</Code><Message>Content-MD5 OR x-amz-checksum- HTTP header is "
    "required for Put Object requests with Object Lock parameters</Message></Error>",
)
MD5_OF_NOTHING = base64.b64encode(hashlib.md5().digest()).decode()


@pytest.mark.parametrize(
    "trials, md5",
    [
        (NOTICED, None),
        (IGNORED + [refusal(400, "BadDigest")], MD5_OF_NOTHING),
        (NOTICED + [LOCK_NEEDS_MD5], MD5_OF_NOTHING),
        ([LOCK_NEEDS_MD5], MD5_OF_NOTHING),
    ],
    ids=["checks SHA-256", "checks MD5", "lock after the trial", "lock in the trial"],
)
def test_an_md5_is_sent_only_where_it_is_needed(s3, client, trials, md5):
    s3.script += [*trials, STORED, STORED]
    call = client(s3)
    assert [call("put .stagefs/a 0").kind, call("put b 0").kind] == ["ok", "ok"]
    assert [headers["content-md5"] for _, _, headers in s3.requests[-2:]] == [md5, md5]


@pytest.mark.parametrize("target, wanted", [("b", "STANDARD_IA"), (".stagefs/attic/b", "STANDARD")])
def test_a_copy_in_parts_is_placed_like_any_object(s3, client, target, wanted):
    size = (5 << 30) + MIB
    begun = result("InitiateMultipartUploadResult", "<UploadId>id</UploadId>")
    old = {"x_amz_storage_class": "ONEZONE_IA", "x_amz_server_side_encryption": "aws:kms"}
    s3.script.append(reply(etag='"source"', content_length=size, **old))
    s3.script += [begun, reply(204), *NOTICED] if target != "b" else []
    s3.script += [begun, *[result("CopyPartResult")] * 6, s3.script[0]]
    s3.script.append(result("CompleteMultipartUploadResult"))
    call = client(s3, "storage_class=STANDARD_IA", "sse=aes256")
    assert call(f"copy a {target} {size}").kind == "ok"
    headers = s3.requests[-9][2]
    assert headers.get_all("x-amz-storage-class") == [wanted]
    assert headers.get_all("x-amz-server-side-encryption") == ["AES256"]


@pytest.mark.parametrize(
    "option, words",
    [
        ("storage_class=deep-archive", "GLACIER_IR"),
        ("storage_class=a b", "such as STANDARD_IA"),
        ("sse=yes", "aes256 or kms"),
        ("sse_key=id", "needs sse=kms"),
        ("region=eu west", "such as eu-west-1"),
    ],
)
def test_bad_values_are_refused_at_once(s3, client, option, words):
    assert_fails(client(s3, option).opened, "usage", words)
