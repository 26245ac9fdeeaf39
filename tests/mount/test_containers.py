"""Commands where only a part of a mount is in sight, in namespaces of their own."""

import json
import os
import shutil
import signal
import subprocess

import pytest

import servers
from killed import kill_writer
from mounts import STAGEFS, clean_environment, published, stagefs, wait_until, write

pytestmark = [pytest.mark.stores("dir"), pytest.mark.usefixtures("root")]
FILES = {"etl/new": b"1", "etl/old/a": b"2", "other/secret": b"3"}
AS_GUEST = ["setpriv", f"--reuid={servers.NOBODY}", f"--regid={servers.NOBODY}", "--clear-groups"]


class Container:
    """Sees the binds under `home`, and neither the mount nor its state directory."""

    def __init__(self, mount, home, **binds):
        self.home, self.data = home, home / "data"
        self.enter = []
        for name, (inside, *options) in (binds or {"data": ["etl"]}).items():
            (home / name).mkdir(parents=True, exist_ok=True)
            words = [*options, f"{mount.path}/{inside}", f"{home}/{name}"]
            self.enter += [f"mount -n --bind {' '.join(words)}"]
        self.enter += [f"umount -nil {mount.path}", f"mount -nt tmpfs none {mount.state}"]
        self.enter += [f"cd {self.data}", f"PATH={STAGEFS.parent}:$PATH"]

    def command(self, script):
        return ["unshare", "-mnpf", "--mount-proc", "sh", "-ec", "\n".join([*self.enter, script])]

    def run(self, script, status=0, **more):
        env = clean_environment()
        done = subprocess.run(self.command(script), capture_output=True, text=True, env=env, **more)
        assert done.returncode == status, f"{script}: {done.stderr}"
        assert "secret" not in (done.stdout + done.stderr) or "secret" in script
        return done


@pytest.fixture
def filled(faulty):
    write(faulty.path, FILES)
    faulty.sync()
    return faulty


@pytest.fixture
def container(filled, tmp_path):
    return Container(filled, tmp_path / "home")


def test_changes(container, store):
    write(container.home, {"local/f": b"4", "twin": b"4"})
    container.run("""stagefs promote new done/a
        stagefs promote ../local done/tree
        stagefs remove ../twin --after done/tree/f
        echo '{"op": "copy", "path": "done/a", "to": "c"}' | stagefs apply .
        stagefs run . -- sh -c "printf 5 >$PWD/b"
        stagefs run old --relative -- rm a
        stagefs wait . "$(stagefs promote c d --no-wait)" """)
    inside = {"done/a": b"1", "done/tree/f": b"4", "b": b"5", "d": b"1"}
    assert published(store) == {"other/secret": b"3"} | {f"etl/{k}": v for k, v in inside.items()}
    assert sorted(os.listdir(container.home)) == ["data"]


def test_a_transaction_has_a_path_in_sight(container, filled, store):
    outside = stagefs("tx", "begin", filled.path / "other").stdout.strip()
    number = outside.rpartition("-")[2]
    clone = container.run("stagefs tx begin old").stdout.strip()
    assert clone.startswith(f"{container.data}/.stagefs-tx-")
    (listed,) = map(json.loads, container.run("stagefs tx list . --json").stdout.splitlines())
    assert (listed["path"], listed["clone"]) == (f"{container.data}/old", clone)
    assert container.run("ls -A").stdout.split() == ["new", "old"]
    container.run(f"printf 6 >{clone}/b; test ! -e old/b; stagefs tx commit {clone}")
    assert published(store)["etl/old/b"] == b"6"

    container.run(f"test ! -e .stagefs-tx-{number}")
    for verb in ("commit", "abort"):
        assert "no transaction" in container.run(f"stagefs tx {verb} . {number}", 1).stderr
    assert os.listdir(outside) == ["secret"]


def test_history_is_that_of_what_is_in_sight(container, filled):
    container.run("stagefs snapshot create . before")
    os.rename(filled.path / "other/secret", filled.path / "etl/came")
    write(filled.path, {"other/secret2": b"8", "etl/new": b"7"})
    filled.sync()
    lines = container.run("stagefs log . --json").stdout.splitlines()
    assert any(json.loads(line).get("to") == "/etl/came" for line in lines)
    assert container.run("stagefs diff . before now").stdout.split() == [
        *("added", "/etl/came", "changed", "/etl/new")
    ]
    assert "/etl/came" in container.run("stagefs changes . --after 0").stdout
    container.run("stagefs manifest . | sha256sum -c")
    assert "came" not in container.run("stagefs manifest . --at before").stdout
    assert "/etl/new" in container.run("stagefs show . now").stdout
    assert "/etl/new" in container.run("stagefs report .").stdout
    assert "before" in container.run("stagefs snapshot list .").stdout
    container.run("stagefs verify . --deep; stagefs gc .")
    for words in ("log . --path /other", "snapshot delete . before", "gc . --history 1s"):
        container.run(f"stagefs {words}", 1)


def test_a_restore_keeps_the_bound_directory(container, filled, store):
    script = "stagefs snapshot create . s; rm -r old; : >x; stagefs restore . --at s; cat old/a; ls"
    assert container.run(script).stdout.split() == ["2new", "old"]
    assert published(store) == FILES


def test_status_names_only_what_is_in_sight(container, filled, store):
    kill_writer(filled.path / "etl/new")
    kill_writer(filled.path / "other/secret")
    filled.sync()
    status = json.loads(container.run("stagefs status . --json").stdout)
    assert "state" not in status and "mountpoint" not in status
    (notice,) = status["notices"]
    assert notice["restore"].startswith(f"stagefs restore {container.data}/new --event")
    container.run(notice["restore"])
    assert published(store)["etl/new"] == b"1"

    filled.inject("refuse", "rename", "secret")
    write(filled.path, {"other/secret2": b"9"})
    container.run("stagefs sync .", 1)
    assert json.loads(container.run("stagefs status . --json").stdout)["parked"] == []


def test_salvage_copies_what_is_in_sight(container, filled):
    filled.inject("fail")
    write(filled.path, {"etl/late": b"1", "other/secret2": b"2"})
    container.run("stagefs salvage . ../saved")
    assert os.listdir(container.home / "saved") == ["late"]


def test_two_binds_and_a_read_only_one(filled, store, tmp_path):
    binds = {"data": ["etl"], "reference": ["other", "-o", "ro"]}
    container = Container(filled, tmp_path / "home", **binds)
    container.run("stagefs promote ../reference/secret copy --keep-source")
    for script in (
        "stagefs promote ../reference/secret moved",
        """echo '{"op": "remove", "path": "secret"}' | stagefs apply ../reference""",
        """echo '{"op": "remove", "path": ".", "recursive": true}' | stagefs apply .""",
        "stagefs tx begin ../reference",
    ):
        container.run(script, 1)
    assert published(store) == FILES | {"etl/copy": b"3"}


def test_a_sync_hides_no_conflict_from_a_container_that_sees_more(filled, store, tmp_path):
    for name in ("etl/new", "other/doc"):
        with open(filled.path / name, "wb") as file:
            file.write(b"ours")
            store.put(name, b"theirs, and longer")
    Container(filled, tmp_path / "one").run("stagefs sync .", 3)
    both = Container(filled, tmp_path / "two", data=["etl"], more=["other"])
    assert "doc.conflict-" in both.run("stagefs sync .", 3).stderr
    both.run("stagefs sync .; stagefs sync ../more")


def test_the_whole_mount_bound_read_only(filled, store, tmp_path):
    container = Container(filled, tmp_path / "home", data=["", "-o", "ro"])
    container.run("stagefs sync .; stagefs log . | grep -q secret")
    for words in ("promote etl/new etl/b", "snapshot create . s", "set . bwlimit=1M"):
        assert "read-only" in container.run(f"stagefs {words}", 1).stderr
    assert published(store) == FILES


def test_a_writable_directory_in_a_read_only_mount(filled, store, tmp_path):
    binds = {"data": ["", "-o", "ro"], "data/etl": ["etl"]}
    container = Container(filled, tmp_path / "home", **binds)
    write(container.home, {"f": b"4"})
    container.run("stagefs promote ../f etl/f; stagefs run etl -- rm new")
    container.run("stagefs promote etl/f other/f", 1)
    assert published(store) == {"etl/f": b"4", "etl/old/a": b"2", "other/secret": b"3"}


def test_a_host_does_not_act_on_the_paths_of_a_container(container, filled):
    write(container.home, {"f": b"1"})
    done = container.run("stagefs promote ../f f --after never --timeout 0.1 --json", 75)
    waited = stagefs("wait", filled.path, json.loads(done.stdout)["id"])
    assert waited.returncode == 75 and "run stagefs wait there" in waited.stderr


def test_a_guest_who_cannot_read_the_directory(new_mount, tmp_path):
    mount = new_mount("allow_other").start()
    write(mount.path, {"a": b"1"})
    mount.path.chmod(0o700)
    tmp_path.chmod(0o711)
    program = shutil.copy(STAGEFS, tmp_path)

    def as_guest(*words):
        command = ["unshare", "-n", *AS_GUEST, program, *words]
        return subprocess.run(command, capture_output=True, text=True)

    assert as_guest("sync", mount.path).returncode == 0
    status = json.loads(as_guest("status", mount.path, "--json").stdout)
    assert status["published"] and "notices" not in status
    assert as_guest("unmount", mount.path).returncode == 1 and mount.is_mounted()


def test_an_owner_who_cannot_read_the_highest_directory(container, filled, store):
    (filled.path / "etl").chmod(0o311)
    modes_count = "setpriv --bounding-set=-dac_override,-dac_read_search"
    container.run(f"{modes_count} ls", 2)
    container.run(f"{modes_count} stagefs promote new old/b")
    assert published(store)["etl/old/b"] == b"1"


def waiting_sync(mount):
    mount.inject("fail")
    write(mount.path, {"late": b"1"})
    process = subprocess.Popen([STAGEFS, "sync", mount.path], stderr=subprocess.PIPE, text=True)
    assert "waiting for the store" in process.stderr.readline()
    return process


def test_a_waiting_command_ends_by_a_signal_an_unmount_or_the_daemons_death(faulty):
    with waiting_sync(faulty) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    with waiting_sync(faulty) as process:
        assert stagefs("unmount", faulty.path, "--timeout", 0.1).returncode == 75
        assert (process.wait(60), faulty.daemon.wait(60)) == (75, 75)
    assert not list(faulty.state.glob("control*"))
    faulty.heal()
    with waiting_sync(faulty.start()) as process:
        faulty.kill()
        assert process.wait(60) == 75 and "without an answer" in process.stderr.read()


def test_waiting_commands_do_not_keep_fusermount_from_unmounting(faulty):
    words = [STAGEFS, "log", "--follow", faulty.path]
    with waiting_sync(faulty) as process, subprocess.Popen(words, stdout=subprocess.PIPE) as log:
        try:
            assert log.stdout.readline()
            wait_until(lambda: not list(faulty.state.glob("control*")))
            subprocess.run(["fusermount3", "-u", faulty.path], check=True)
        finally:
            faulty.heal()
            log.kill()
        assert (process.wait(60), faulty.daemon.wait(60)) == (0, 0)


def test_a_paused_reader_of_a_past_tree_does_not_keep_the_daemon(mount):
    write(mount.path, {f"{'d' * 200}/{'f' * 200}{i}": b"" for i in range(600)})
    mount.sync()
    words = [STAGEFS, "manifest", "--at", "now", mount.path]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline()
        mount.stop()
        reader.stdout.read()
        assert reader.wait(60) == 75


def test_waiting_guests_do_not_keep_the_owner_from_unmounting(new_mount, tmp_path):
    mount = new_mount("allow_other", faulty=True).start()
    mount.inject("fail")
    write(mount.path, {"late": b"1"})
    tmp_path.chmod(0o711)
    command = [*AS_GUEST, shutil.copy(STAGEFS, tmp_path), "sync", mount.path]
    guests = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(65)]
    assert sum("too many requests" in guest.stderr.readline() for guest in guests) == 1
    stagefs("unmount", mount.path, "--timeout", 0.1)
    assert not mount.is_mounted()
    for guest in guests:
        guest.communicate(timeout=60)
        assert guest.returncode == 75


def test_an_unmount_ends_a_promotion_that_waits_for_a_copy(mount):
    write(mount.path, {"a": b"1"})
    words = ["promote", mount.path / "a", mount.path / "b", "--after", mount.path / "never"]
    with subprocess.Popen([STAGEFS, *words], stderr=subprocess.PIPE, text=True) as process:
        assert "waiting for" in process.stderr.readline()
        mount.stop()
        assert process.wait(60) == 75


@pytest.mark.parametrize("words", ["promote a b", "run d -- touch new"])
def test_an_unmount_ends_a_command_that_holds_the_mount_and_waits_for_the_store(faulty, words):
    write(faulty.path, {"a": b"1", "d/old": b"2"})
    faulty.sync()
    faulty.inject("fail", "put")
    command = [STAGEFS, *(faulty.path / word if len(word) == 1 else word for word in words.split())]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "waiting for the store" in process.stderr.readline()
            done = stagefs("unmount", faulty.path, "--timeout", 0.1)
            assert done.returncode == 75, done.stderr
        finally:
            faulty.heal()
        assert process.wait(60) == 75


def test_a_waiting_command_does_not_ask_the_next_mount_at_its_path(mount, tmp_path):
    key = subprocess.check_output(["openssl", "genpkey", "-algorithm", "ed25519"])
    os.mkfifo(tmp_path / "key")
    words = [STAGEFS, "verify", mount.path, "--key", tmp_path / "key"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        with open(tmp_path / "key", "wb") as pipe:  # by now it has found the mount
            mount.stop()
            mount.start()
            pipe.write(key)
        assert process.wait(60) == 75 and "without an answer" in process.stderr.read()


def test_unmount_from_another_network_namespace(mount, store):
    write(mount.path, {"a": b"1"})
    subprocess.run(["unshare", "-npf", STAGEFS, "unmount", mount.path], check=True)
    assert published(store) == {"a": b"1"} and mount.daemon.wait(60) == 0


def test_the_clone_of_a_killed_run_goes(container, filled):
    container.run("stagefs run . -- sh -c 'kill -9 $PPID'; :", 137)
    wait_until(lambda: stagefs("tx", "list", filled.path).stdout == "")


def test_a_status_lists_nothing(new_mount):
    mount = new_mount("refresh=0.01").start()
    mount.sync()
    first = mount.status()["requests"]
    assert [mount.status()["requests"] for _ in range(5)] == [first] * 5
