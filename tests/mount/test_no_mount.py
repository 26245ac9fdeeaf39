"""ls, cat, get, put and refresh, and every command by --store or by a volume's name."""

import json
import os
import random
import shutil
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import acls
from mounts import MIB, STAGEFS, clean_environment, published, read, stagefs, wait_until, write

on_dir = pytest.mark.stores("dir")
NOBODY = 65534


class Unmounted:
    """Runs commands with --store, on the state directory of a mount that need not be started."""

    def __init__(self, mount):
        self.mount, self.url = mount, mount.store.url

    def words(self, command, *more):
        options = [f"state={self.mount.state}", *self.mount.store.options, *self.mount.options]
        return [command, "--store", self.url, "-o", ",".join(options), *more]

    def __call__(self, *words, status=0, **more):
        done = stagefs(*self.words(*words), env=self.mount.store.env, **more)
        assert done.returncode == status, done.stderr
        return done

    def start(self, *words, **more):
        command = [STAGEFS, *map(str, self.words(*words))]
        return subprocess.Popen(command, env=clean_environment() | self.mount.store.env, **more)

    def lines(self, *words):
        return [json.loads(line) for line in self(*words, "--json").stdout.splitlines()]

    def daemons(self):
        found = subprocess.run(["fuser", self.mount.state / "lock"], capture_output=True)
        return [int(pid) for pid in found.stdout.split()]

    def kill(self):
        for pid in self.daemons():
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not self.daemons())


@pytest.fixture
def bare(new_mount):
    commands = Unmounted(new_mount())
    yield commands
    commands.kill()
    commands.mount.check_journal()


def described(root):
    """What a copy must keep."""
    paths = sorted(root.rglob("*"))
    return [
        (
            str(path.relative_to(root)),
            (status := path.lstat()).st_mode,
            status.st_mtime_ns,
            status.st_nlink if path.is_file() else 0,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
            {} if path.is_symlink() else {n: os.getxattr(path, n) for n in os.listxattr(path)},
        )
        for path in paths
    ]


def test_a_tree_goes_in_and_comes_out_with_its_metadata(bare, store, tmp_path):
    odd = os.fsdecode(b"caf\xe9 \x1b[31m")
    files = {"a": b"1", "d/big": random.randbytes(3 * MIB) + bytes(2 * MIB), odd: b""}
    local = tmp_path / "local"
    write(local, files)
    os.link(local / "a", local / "d/twin")
    (local / "link").symlink_to("d/big")
    os.setxattr(local / "a", "user.note", b"\0x")
    os.setxattr(local / "d/big", acls.ACCESS, acls.encode(f"u::6,u:{acls.ANNA}:4,g::0,m::4,o::0"))
    (local / "d").chmod(0o550)
    bare("put", local, "/in/tree")
    assert not bare.daemons(), "the command has waited for its daemon's end"
    assert store.get("in/tree/d/big") == files["d/big"] and read(local)["a"] == b"1"

    bare.mount.forget()  # the claim was given up, so another state directory needs no takeover
    bare("promote", "in/tree", "/tree")
    bare("get", "/tree", tmp_path / "new/copy")
    assert described(tmp_path / "new/copy") == described(local)
    assert (tmp_path / "new/copy/d/big").stat().st_blocks * 512 < 4 * MIB
    listed = {line["path"]: line for line in bare.lines("ls", "/tree")}
    assert listed["/tree/link"]["target"] == "d/big" and listed["/tree/d"]["sha256"] is None
    assert "/tree/d/big" not in listed and "\x1b" not in bare("ls", "/", "-R").stdout


@pytest.mark.only("dir")
def test_readers_take_no_claim_and_see_the_store_as_it_is(mount, new_mount, store, tmp_path):
    reader = Unmounted(new_mount())
    write(mount.path, {"d/f": b"monday"})
    assert stagefs("snapshot", "create", mount.path, "good").returncode == 0
    assert reader("cat", "/d/f").stdout == "monday"
    write(mount.path, {"d/f": b"tuesday", "d/g": b"new"})
    mount.sync()
    store.put("d/theirs", b"3")
    assert reader("cat", "/d/f").stdout == "tuesday"
    assert [line["path"] for line in reader.lines("ls", "d")] == ["/d/f", "/d/g", "/d/theirs"]
    assert reader("cat", "/d/f", "--at", "good").stdout == "monday"
    assert "was not in the volume" in reader("cat", "/d/g", "--at", "good", status=1).stderr
    assert {line["path"] for line in reader.lines("log", "/d/g")} == {"/d/g"}
    assert stagefs("get", mount.path / "d", tmp_path / "then", "--at", "good").returncode == 0
    assert read(tmp_path / "then") == {"f": b"monday"}
    assert not [*(mount.state / "work").iterdir(), *(reader.mount.state / "work").iterdir()]
    assert "takeover" in reader("put", "-", "/x", input="4", status=3).stderr
    assert reader.lines("status", "/")[0]["role"] == "follower"

    mount.stop()
    store.stop()
    assert reader("ls", "/d", status=1).stdout == "", "what it has kept is no answer"


@on_dir
def test_a_reader_that_is_running_is_not_behind(mount, new_mount):
    reader = Unmounted(new_mount("refresh=1h"))
    write(mount.path, {"first": b"1"})
    mount.sync()
    follower = reader.start("log", "/", "--follow", stdout=subprocess.PIPE)
    try:
        assert follower.stdout.readline()
        write(mount.path, {"later": b"2"})
        mount.sync()
        assert "later" in reader("manifest", "/").stdout
        write(mount.path, {"last": b"3"})
        mount.sync()
        while b"/last" not in follower.stdout.readline():
            assert follower.poll() is None
    finally:
        follower.kill()
        follower.wait()


@on_dir
def test_a_reader_outlives_pruning_but_not_a_loss_of_history(mount, new_mount, store):
    reader = Unmounted(new_mount())
    reader("ls", "/")
    for data in b"1", b"2":
        write(mount.path, {"f": data})
        mount.sync()
    assert stagefs("gc", mount.path, "--history", 0).returncode == 0
    mount.stop()
    assert reader("cat", "/f").stdout == "2"
    shutil.rmtree(store.root / ".stagefs")
    assert "is not the volume" in reader("cat", "/f", status=3).stderr


@pytest.mark.parametrize("more", [[], ["--at", "1"]])
def test_a_silent_store_outlasts_no_timeout(tmp_path, more):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"ftp://anonymous@127.0.0.1:{silent.getsockname()[1]}/"
        words = ["ls", "/", "--store", url, "-o", f"state={tmp_path},timeout=1h", *more]
        assert stagefs(*words, "--timeout", "0.1").returncode == 75
    wait_until(lambda: subprocess.run(["fuser", "-s", tmp_path / "reader/lock"]).returncode)


@on_dir
def test_a_mount_waits_for_the_last_command(bare):
    upload = bare.start("put", "-", "/f", stdin=subprocess.PIPE)
    wait_until(bare.daemons)
    bare.mount.log.touch()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(bare.mount.start)
        try:
            wait_until(lambda: starting.done() or "waiting for" in bare.mount.log.read_text())
        finally:
            upload.communicate(b"1", 60)
    assert read(starting.result().path) == {"f": b"1"}
    bare.mount.stop()


@on_dir
def test_put_takes_its_words_as_cp_does(bare, store, tmp_path):
    write(tmp_path, {"file": b"1", "tree/a": b"2"})
    (tmp_path / "link").symlink_to("file")
    bare("put", tmp_path / "tree", "/tree")
    bare("put", tmp_path / "link", "/tree/")
    bare("put", "/dev/stdin", "/piped", input="3")
    assert "directory" in bare("put", tmp_path / "file", "/tree", "--replace", status=3).stderr
    assert "root" in bare("put", tmp_path / "tree", "/", "--replace", status=3).stderr
    bare("put", "-", "/new/", input="4", status=2)
    assert published(store) == {"tree/a": b"2", "tree/link": b"1", "piped": b"3"}


@on_dir
def test_a_running_daemon_gets_the_request(held, store, tmp_path):
    through = Unmounted(held)
    write(held.path, {"unpublished": b"1", "moved": b"2"})
    assert through("cat", "unpublished").stdout == "1"
    through("put", held.path / "moved", "/there", "--move")
    through("put", "-", "/piped", input="3")
    assert read(held.path) == {"unpublished": b"1", "there": b"2", "piped": b"3"}
    assert through.lines("status", "/")[0]["mountpoint"] == str(held.path)
    other = stagefs("ls", "/", "--store", tmp_path / "other", "-o", f"state={held.state}")
    assert other.returncode == 3 and "another store" in other.stderr

    upload = through.start("put", "-", "/torn", stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
    upload.stdin.write(bytes(2 * MIB))
    wait_until(lambda: held.status()["writing"])
    held.stop()
    upload.stdin.close()
    assert upload.wait(60) == 75 and "torn" not in published(store)


@on_dir
def test_commands_share_one_daemon(bare, store):
    slow = bare.start("put", "-", "/slow", stdin=subprocess.PIPE)
    quick = [bare.start("put", "-", f"/{n}", stdin=subprocess.DEVNULL) for n in "abc"]
    assert [each.wait(60) for each in quick] == [0, 0, 0]
    slow.communicate(b"late", 60)
    assert slow.returncode == 0 and not bare.daemons()
    assert published(store) == {"a": b"", "b": b"", "c": b"", "slow": b"late"}


@on_dir
def test_put_and_get_replace_nothing_unasked(mount, store, tmp_path):
    target, local = mount.path / "secret", tmp_path / "local"
    write(mount.path, {"secret": b"old", "d/e/f": b"1"})
    target.chmod(0o600)
    assert stagefs("put", "-", target, input="new").returncode == 3
    assert stagefs("put", "-", target, "--replace", "--sha256", "0" * 64, input="x").returncode == 3
    assert stagefs("put", "-", mount.path / "d", "--replace", input="x").returncode == 3
    assert target.read_bytes() == b"old"
    assert stagefs("put", "-", target, "--replace", input="new").returncode == 0
    assert (store.get("secret"), stat.S_IMODE(target.stat().st_mode)) == (b"new", 0o600)

    write(local, {"secret": b"mine"})
    assert stagefs("get", target, local).returncode == 3
    assert stagefs("get", mount.path / "d", local, "--replace").returncode == 3
    assert stagefs("get", mount.path / "missing", local).returncode == 1
    assert read(local) == {"secret": b"mine"}
    assert stagefs("get", target, local, "--replace").returncode == 0
    (local / "empty").mkdir()
    assert stagefs("get", mount.path / "d", ".", cwd=local / "empty").returncode == 0
    assert stagefs("get", target, f"{local}/made/").returncode == 0
    assert read(local) == {"secret": b"new", "empty/e/f": b"1", "made/secret": b"new"}
    assert stagefs("cat", mount.path / "d").returncode == 1
    assert stagefs("get", mount.path / "d", mount.path / "d/e/copy").returncode == 2
    assert os.listdir(mount.path / "d/e") == ["f"]


@on_dir
def test_damaged_content_gets_no_name(bare, store, tmp_path):
    data = random.randbytes(3 * MIB)
    write(tmp_path, {"tree/a": b"1", "tree/big": data})
    bare("put", tmp_path / "tree", "/tree")
    status = (store.root / "tree/big").stat()
    (store.root / "tree/big").write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    os.utime(store.root / "tree/big", ns=(status.st_atime_ns, status.st_mtime_ns))
    (tmp_path / "out").mkdir()
    assert "big" in bare("get", "/tree", tmp_path / "out", "-o", "outside=refuse", status=3).stderr
    assert not list((tmp_path / "out").iterdir())


@on_dir
def test_transactions_need_no_mount(bare, store, tmp_path):
    write(tmp_path / "out", {"kept": b"1", "edited": b"2", "gone/f": b"3", "closed": b"4"})
    bare("put", tmp_path / "out", "/out", "--move")
    before = published(store)
    script = "cat kept >>edited; rm -r gone; echo >gone; ln kept twin; chmod 600 closed; "
    bare("run", "/out", "--", "sh", "-ec", script + "exit 7", status=7)
    assert published(store) == before and not (tmp_path / "out").exists()
    bare("run", "/out", "--", "sh", "-ec", script)
    after = {"kept": b"1", "twin": b"1", "edited": b"21", "gone": b"\n", "closed": b"4"}
    assert published(store) == {f"out/{name}": data for name, data in after.items()}
    written = [event["path"] for event in bare.lines("log", "/", "--op", "write")]
    assert written.count("/out/closed") == 1, "a change of mode sends no content"

    clone = bare("tx", "begin", "/out").stdout.strip()
    bare("put", "-", f"{clone}/added", input="5")
    bare("apply", clone, input='{"op": "remove", "path": "gone"}')
    assert store.get("out/added") is None
    bare("tx", "commit", clone)
    bare("remove", "/out/twin", "--after", "/out/kept")
    del after["gone"], after["twin"]
    assert read(bare.mount.start().path / "out") == after | {"added": b"5"}
    assert stat.S_IMODE((bare.mount.path / "out/closed").stat().st_mode) == 0o600


@pytest.mark.only("ftp")
def test_an_operation_outlives_its_daemon(bare, store, tmp_path):
    write(tmp_path, {"local": random.randbytes(2 * MIB)})
    data = read(tmp_path)["local"]
    words = ["put", tmp_path / "local", "/a", "--move", "--no-wait", "-o", "bwlimit=100K"]
    number = bare(*words).stdout.strip()
    bare.kill()
    wait_until(lambda: bare.lines("status", "/", number)[0]["outcome"] != "retryable")
    assert published(store) == {"a": data} and not (tmp_path / "local").exists()


@pytest.mark.only("dir")
def test_no_privilege_is_needed(root, store, tmp_path):
    home = store.root.parent / f"home-of-{store.root.name}"
    write(home, {"tree/d/f": b"1"})
    binary = shutil.copy(STAGEFS, home)
    subprocess.run(["chown", "-R", str(NOBODY), home, store.root], check=True)
    script = f"""s="{binary}"; set -- --store "{store.url}"
        $s put tree /t "$@"; $s run /t "$@" -- sh -c 'cat d/f >g'; $s get /t/g . "$@"; cat g"""
    who = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": {"HOME": home}}
    try:
        assert subprocess.check_output(["sh", "-ec", script], cwd=home, **who) == b"1"
    finally:
        shutil.rmtree(home)


@on_dir
def test_refresh_shows_all_that_was_visited(new_mount, store):
    mount, follower = new_mount("refresh=1h").start(), new_mount("refresh=1h", "ro")
    write(mount.path, {"d/e/changed": b"1", "d/gone": b"2"})
    mount.sync()
    assert read(follower.start().path) == read(mount.path)
    assert not (mount.path / "d/new").exists()
    store.put("d/new", b"3")
    store.put("d/e/changed", b"longer")
    store.delete("d/gone")
    for each in mount, follower:
        assert stagefs("refresh", each.path / "d").returncode == 0
        assert read(each.path) == {"d/new": b"3", "d/e/changed": b"longer"}
    store.stop()
    assert stagefs("refresh", mount.path, "--timeout", 0).returncode != 0


@pytest.mark.only("dir")
def test_every_command_takes_a_volumes_name(new_mount, store, tmp_path):
    mount = new_mount()
    settings = f"""[Lake]\nstore = {store.url}\nstate = {mount.state}\nmountpoint = {mount.path}
        [cold]\nstore = {tmp_path}/cold\ncreate"""
    write(tmp_path, {"volumes": settings.encode(), "here/lake": b"local"})

    def run(*words, status=0, cwd=tmp_path / "here", **more):
        done = stagefs(*words, cwd=cwd, env={"STAGEFS_CONFIG": tmp_path / "volumes"}, **more)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    assert "lake is not mounted" in run("sync", "lake", status=1)
    assert "CRITICAL" in run("status", "lake", "--check", status=2)
    mount.start()
    run("promote", "lake", "LAKE:in/a")
    run("apply", "lake", input='{"op": "copy", "path": "in/a", "to": "in/b"}')
    run("run", "lake:in", "--", "touch", "c")
    run("promote", "lake:in/b", "cold:b")
    run("snapshot", "create", "lake", "first")
    run("restore", "lake:in/a", "--at", "first", "--to", "lake:again")
    for words in ["gc"], ["sync"], ["status"], ["refresh"], ["tx", "list"], ["verify"]:
        run(*words, "lake")
    assert published(store) == {"in/a": b"local", "in/c": b"", "again": b"local"}
    assert read(tmp_path / "cold")["b"] == b"local"

    run("promote", "a", "lake", cwd=mount.path / "in")
    assert store.get("in/lake") == b"local", "a path on a mount stays one"
    run("unmount", "lake")
    assert run("cat", "lake:again") == "local" and "/b" in run("ls", "cold")
    assert "lake" in run("ls", "lkae:", status=2)
