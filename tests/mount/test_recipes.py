"""Runs docs/recipes.md, and then reads the store without stagefs wherever that is promised."""

import json
import os
import re
import shutil
import subprocess

import pytest

import acls
from mounts import BUILD, ROOT, clean_environment, published, read, stagefs, write

FILES = {"letters/a.txt": b"Dear diary\n" * 99, "photo.raw": bytes(range(256)) * 2000}
ACL = acls.encode(f"u::6,u:{acls.ANNA}:6,g::0,m::6,o::0")
PAGE = (ROOT / "docs/recipes.md").read_text()


class Kitchen:
    """A home with $DATA, and with the store as a named volume."""

    def __init__(self, store, home):
        self.home, self.data = home, home / "data"
        write(self.data, FILES)
        (self.data / "link").symlink_to("photo.raw")
        (self.data / "photo.raw").chmod(0o600)
        os.setxattr(self.data / "letters/a.txt", acls.ACCESS, ACL)
        settings = "\n".join(["[nas]", f"store = {store.url}", *store.options])
        write(home, {"key": b"open sesame\n", "volumes": settings.encode()})
        (home / "plain").mkdir()
        outside = {k: v for k, v in clean_environment().items() if not k.startswith("XDG_")}
        self.env = outside | store.env | {"PATH": f"{BUILD}:{os.environ['PATH']}", "STORE": "nas"}
        self.env |= {"HOME": home, "STAGEFS_CONFIG": home / "volumes", "DATA": self.data}
        self.env |= {"KEY": home / "key", "PLAIN": home / "plain", "COPY": home / "copy"}
        self.env |= {"RESTIC_PASSWORD_FILE": home / "key", "BORG_PASSCOMMAND": f"cat {home}/key"}

    def run(self, script, **env):
        command = ["sh", "-ec", script]
        done = subprocess.run(command, env=self.env | env, cwd=self.home, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def cook(self, title, mount, only=slice(None), **env):
        section = PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]
        for recipe in re.findall(r"```sh\n(.*?)```", section, re.S)[only]:
            self.run(recipe, MNT=mount.path, **env)

    def download(self, store):
        write(self.home / "copy", {key: store.get(key) for key in store.keys()})


@pytest.fixture
def kitchen(store, tmp_path):
    made = Kitchen(store, tmp_path / "home")
    yield made
    if os.path.ismount(made.home / "plain"):
        made.run('fusermount3 -uz "$PLAIN"')


@pytest.mark.only("ftp")
def test_rsync_and_recovery(new_mount, store, kitchen):
    mount = new_mount("links=record").start()
    kitchen.cook("rsync", mount)
    write(kitchen.data, {"new": b"1"})
    write(kitchen.home, {"bin/date": b"#!/bin/sh\necho tomorrow"})
    (kitchen.home / "bin/date").chmod(0o755)
    kitchen.cook("rsync", mount, PATH=f"{kitchen.home}/bin:{kitchen.env['PATH']}")
    assert read(mount.path / "days/latest") == FILES | {"new": b"1"}
    assert (mount.path / "days/tomorrow/photo.raw").stat().st_nlink == 2
    assert list(published(store).values()).count(FILES["photo.raw"]) == 2

    mount.kill()
    mount.forget()
    shutil.rmtree(kitchen.data)
    try:
        kitchen.cook("After losing the machine", mount)
    finally:
        stagefs("unmount", mount.path)
    assert read(kitchen.data) == FILES | {"new": b"1"}
    assert os.readlink(kitchen.data / "link") == "photo.raw"
    assert (kitchen.data / "photo.raw").stat().st_mode & 0o777 == 0o600
    assert os.getxattr(kitchen.data / "letters/a.txt", acls.ACCESS) == ACL


@pytest.mark.stores("s3")
def test_leaving(mount, store, kitchen):
    write(mount.path, FILES)
    kitchen.cook("Leaving stagefs", mount, slice(1))
    kitchen.download(store)
    kitchen.cook("Leaving stagefs", mount, slice(1, 2))
    assert read(kitchen.home / "copy") == FILES


@pytest.mark.only("ftp")
def test_restic(mount, store, kitchen):
    kitchen.cook("restic", mount)
    kitchen.download(store)
    assert kitchen.run('restic -r copy/restic dump latest "$DATA/photo.raw"') == FILES["photo.raw"]


@pytest.mark.stores("s3")
def test_borg(mount, store, kitchen):
    kitchen.cook("borg", mount)
    kitchen.download(store)
    script = """export BORG_REPO=copy/borg BORG_RELOCATED_REPO_ACCESS_IS_OK=yes
        borg extract --stdout "::$(borg list --short)" "${DATA#/}/photo.raw" """
    assert kitchen.run(script) == FILES["photo.raw"]


@pytest.mark.only("ftp")
def test_an_ftp_inbox(new_mount, store, kitchen):
    orders = {"in/monday.csv": b"order,count\n7,2\n", "in/letter.csv": b"Dear all\n"}
    for name, data in orders.items():
        store.put(name, data)
    kitchen.cook("An FTP inbox", new_mount(), QUIET="0")
    result = b"order\tcount\n7\t2\n"
    assert published(store) == {
        "archive/monday.csv": orders["in/monday.csv"],
        "rejected/letter.csv": orders["in/letter.csv"],
        "out/monday.tsv": result,
    }
    assert read(kitchen.home / "results") == {"monday.tsv": result}
    assert json.loads((kitchen.home / "news").read_text())["path"] == "/out/monday.tsv"


@pytest.mark.stores("s3")
def test_a_release_without_a_mount(store, kitchen):
    write(kitchen.home / "build/site", FILES)
    kitchen.run(re.search(r"```sh\n(.*?)```", (ROOT / "docs/pipelines.md").read_text(), re.S)[1])
    assert read(kitchen.home / "copy") == FILES and store.get("releases/latest") == b"7\n"


@pytest.mark.only("ftp")
def test_gocryptfs(mount, store, kitchen):
    kitchen.cook("Encryption with gocryptfs", mount)
    assert stagefs("verify", mount.path).returncode == 0
    assert b"user:%d:rw-" % acls.ANNA in kitchen.run(f"getfacl -Rn {mount.path}/vault")
    seen = repr({key: store.get(key) for key in store.keys()}) + repr(read(mount.state))
    assert "Dear diary" not in seen and "photo.raw" not in seen
    kitchen.download(store)
    kitchen.run('gocryptfs -ro -passfile "$KEY" copy/vault "$PLAIN"')
    assert read(kitchen.home / "plain") == FILES
