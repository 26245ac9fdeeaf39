"""Real servers keep what an interrupted upload has sent, and it goes on from there."""

import contextlib
import random

import pytest

from mounts import MIB, hidden, published, wait_until, write

DATA = random.Random(7).randbytes(MIB + 1) * 17


def staged_bytes(store):
    with contextlib.suppress(FileNotFoundError):
        return sum((store.root / key).stat().st_size for key in hidden(store, "stage"))
    return 0


@pytest.mark.stores("dir", "ftp", "sftp", "webdav")
def test_a_file_is_appended_to_after_a_kill(new_mount, store):
    mount = new_mount(faulty=True).start("bwlimit=4M")
    mount.sync()
    write(mount.path, {"large": DATA})
    wait_until(lambda: staged_bytes(store) > 5 * MIB)
    mount.kill()
    mount.inject("none", "put", "/stage/")
    mount.start().sync()
    assert published(store) == {"large": DATA} and hidden(store, "stage") == []
    assert all("record" in call or "probe" in call for call in mount.calls())


@pytest.mark.only("s3")
@pytest.mark.parametrize("aborted", [False, True])
def test_only_the_missing_part_is_sent_after_a_kill(new_mount, store, aborted):
    def uploads():
        reply = store.client.list_multipart_uploads(Bucket=store.bucket, Prefix="large")
        return [upload["UploadId"] for upload in reply.get("Uploads", [])]

    mount = new_mount("connections=1", faulty=True).start()
    mount.inject("stall", "upload_part", "large", 2)
    write(mount.path, {"large": DATA})
    wait_until(lambda: len(mount.calls()) == 2)
    mount.kill()
    if aborted:
        store.client.abort_multipart_upload(Bucket=store.bucket, Key="large", UploadId=uploads()[0])
    mount.inject("none", "upload_part", "large")
    mount.start().sync()
    assert published(store) == {"large": DATA} and uploads() == []
    assert len(mount.calls()) == 1 + 2 * aborted
