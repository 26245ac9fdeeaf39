"""SFTP against OpenSSH's sshd, and against a relay that bends the protocol."""

import errno
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import test_store_contract
from mounts import MIB, published, read, stagefs, wait_until, write
from servers import HOST, USER
from servers_cloud import RcloneSftp, Sshd, make_ssh_key
from test_store_contract import assert_fails, check_contract, check_recovery

client = test_store_contract.client
on_sftp = pytest.mark.only("sftp")
RELAY = Path(__file__).with_name("sftp_relay.py")


def through_relay(server, trick):
    words = [sys.executable, "-S", str(RELAY), trick, str(server.work_dir / "requests")]
    return f"ssh_command={shlex.join(words)} {server.ssh}"


def requests(server):
    """Those since the last call of this function."""
    log = server.work_dir / "requests"
    lines = log.read_text(errors="replace").splitlines()
    log.write_text("")
    return lines


def children_of(pid):
    found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True)
    return [int(child) for child in found.stdout.split()]


@pytest.mark.concurrent
def test_contract_on_few_connections(serve):
    server = serve(Sshd)
    check_contract(server)
    assert server.logins() <= 4 + 1  # one check opens a second store


def test_contract_without_extensions(serve):
    server = serve(Sshd)
    check_contract(server, options=[through_relay(server, "plain")])
    assert not any("@" in line for line in requests(server))


def test_contract_on_rclone(serve):
    check_contract(serve(RcloneSftp, cache_time=300))  # later it respells control characters


def test_only_posix_rename_replaces_a_file(serve, client):
    server = serve(Sshd)
    server.put("old", b"old")
    server.put("new", b"new")
    assert client(server, through_relay(server, "plain"))("rename new old").kind == "conflict"
    assert server.get("old") == b"old"
    assert client(server)("rename new old").kind == "ok"
    assert published(server) == {"old": b"new"}


@pytest.mark.parametrize("trick", ["short", "reverse"])
def test_short_reads_and_replies_in_any_order(serve, client, trick):
    server = serve(Sshd)
    text = "".join(f"{number}." for number in range(120000))
    server.put("a/b/file", text.encode())
    call = client(server, through_relay(server, trick))
    assert call("get a/b/file 0 -1").text == text
    assert call("get a/b/file 7 300000").text == text[7:300007]


def test_transfers_do_not_wait_for_each_reply(serve, client):
    """The relay lets no read or write through until six are waiting."""
    server = serve(Sshd)
    size = 6 * 255 * 1024
    server.put("text", b"x" * size)
    call = client(server, through_relay(server, "gather"))
    assert call(f"put file {size}").kind == "ok" and len(server.get("file")) == size
    assert call("get text 0 -1").text == "x" * size


@pytest.mark.parametrize("trick", ["huge", "stranger", "surplus"])
def test_broken_replies_deliver_nothing(serve, client, trick):
    server = serve(Sshd)
    server.put("file", b"content")
    outcome = client(server, through_relay(server, trick))("get file 0 -1")
    assert outcome.errnum == errno.EPROTO, outcome


def test_a_failed_flush_fails_the_upload_for_good(serve, client):
    """After an error that can be retried, the upload would be resumed, and flush without one."""
    server = serve(Sshd)
    call = client(server, through_relay(server, "unflushed"))
    assert [call(line).kind for line in ("put file 99", "append file 99")] == ["permanent"] * 2


@on_sftp
def test_a_rename_that_leaves_both_names_loses_nothing(store, new_mount):
    mount = new_mount(through_relay(store, "halfway")).start()
    write(mount.path, {"half": b"content"})
    stagefs("sync", mount.path)
    mount.sync()
    assert (store.work_dir / "requests.half").exists()
    assert store.get("half") == b"content" and set(published(store).values()) == {b"content"}


def test_calls_recover_from_an_outage(serve, client):
    server = serve(Sshd)
    server.put("file", b"content")
    server.stop()
    call = client(server)
    assert_fails(call("connect"), "retryable", f"port {server.port}: Connection refused")
    check_recovery(server, call)


def test_a_silent_connection_is_given_up_or_cancelled(serve, client):
    server = serve(Sshd)
    call = client(server, through_relay(server, "silent"), "stall_ms=1500")
    assert call("put file 1")[:2] == ("retryable", errno.ETIMEDOUT)
    assert call("stat file").kind == "ok"
    call = client(server, through_relay(server, "silent"))
    requests(server)
    call.send("put other 1")
    wait_until(lambda: "write" in (server.work_dir / "requests").read_text())
    call.process.send_signal(signal.SIGUSR1)
    assert call.outcome()[:2] == ("retryable", errno.EINTR)


def test_host_keys_are_checked(serve, client, tmp_path):
    server = serve(Sshd)
    server.known_hosts.write_text("")
    assert_fails(client(server)("connect"), "permanent", "Host key verification failed")
    assert server.known_hosts.read_text() == ""
    server.known_hosts.write_text(f"server {make_ssh_key(tmp_path / 'other')}")
    assert_fails(client(server)("put file 1"), "permanent", "has changed")
    assert server.logins() == 0


def test_a_refused_login_is_not_repeated_at_once(serve, client):
    server = serve(Sshd)
    (server.work_dir / "authorized_keys").write_text("")
    call, log = client(server), server.work_dir / "server.log"
    for line in "connect", "stat file", "list":
        assert_fails(call(line), "retryable", "Permission denied (publickey)")
    wait_until(lambda: "authenticating user" in log.read_text())
    assert log.read_text().count("authenticating user") == 1


def test_mistakes_are_named(serve, client):
    server = serve(Sshd)
    assert_fails(client(server, url=server.url + "-typo")("connect"), "permanent", "correct the")
    for command, words in [
        ("/no/such/ssh", "run /no/such/ssh: No such file"),
        (f"{server.ssh} -oNonsense=1", "Bad configuration option: nonsense"),
        (f"""sh -c 'echo Welcome; exec "$0" "$@"' {server.ssh}""", "start-up files"),
    ]:
        assert_fails(client(server, f"ssh_command={command}")("connect"), "permanent", words)


def test_a_server_without_sftp(serve, client):
    server = serve(Sshd, Subsystem="other internal-sftp")
    assert_fails(client(server)("connect"), "permanent", "switch SFTP on")


def test_an_alias_and_the_spellings_of_a_path(serve, client):
    server = serve(Sshd)
    server.put("file", b"content")
    (server.home / "link").symlink_to(server.root)
    with open(server.ssh_config, "a") as config:
        config.write(f"Host nas\n HostName {HOST}\n Port {server.port}\n User {USER}\n")
        config.write(" RequestTTY force\n RemoteCommand tmux\n")
    alias = f"ssh_command={server.ssh} -oHostName={HOST}"  # never looked up, whatever goes wrong
    for path in f"~/{server.root.name}", server.root, "link/":
        assert client(server, alias, url=f"sftp://nas/{path}")("get file 0 -1").text == "content"


def test_links_lead_nowhere(serve, client):
    server = serve(Sshd)
    volume = server.root
    server.fresh().put("inner/secret", b"secret")
    outside, server.root = server.root, volume
    server.put("file", b"x")
    (volume / "dir").symlink_to(outside)
    (volume / "link").symlink_to(outside / "inner/secret")
    (volume / "dangling").symlink_to(outside / "new")
    os.mkfifo(volume / "pipe")
    call = client(server)
    for line in [
        *("stat dir/inner/secret", "get dir/inner/secret 0 -1", "get link 0 -1", "get pipe 0 -1"),
        *("list dir", "list dir/inner", "put dir/new 1", "mkdir dir/inner/new"),
        *("remove dir/inner/secret", "rename dir/inner/secret mine", "rename file dir/new"),
    ]:
        assert call(line).kind == "absent", line
    assert {call(f"put {name} 1").kind for name in ("link", "dangling", "pipe")} == {"permanent"}
    assert [call("rename file link").kind, call("remove dir").kind] == ["ok", "ok"]
    assert read(outside) == {"inner/secret": b"secret"} and len(list(outside.rglob("*"))) == 2


def test_a_locked_directory_hides_nothing_as_absent(serve, client):
    server = serve(Sshd)
    server.put("locked/inner/file", b"x")
    (server.root / "locked").chmod(0)
    call = client(server)
    lines = ["stat locked/inner/file", "get locked/inner/file 0 -1", "list locked"]
    outcomes = {call(line)[:2] for line in [*lines, "remove locked/inner/file"]}
    (server.root / "locked").chmod(0o700)
    assert outcomes == {("permanent", errno.EACCES)}


@on_sftp
def test_the_disk_of_the_server(disk, store, new_mount, client):
    disk(store.root, "8M")
    os.chown(store.root, store.uid, store.gid)
    (store.root / "lost+found").rmdir()
    mount = new_mount().start()
    assert os.statvfs(mount.path).f_blocks == os.statvfs(store.root).f_blocks // 4
    mount.stop()
    call = client(store)
    assert call(f"put first {4 * MIB}").kind == "ok"
    assert call(f"put second {6 * MIB}")[:2] == ("permanent", errno.ENOSPC)
    assert call("remove second").kind == "ok"
    with pytest.raises(OSError, match="No space"):
        for number in range(10000):
            (store.root / str(number)).touch()
    assert {call(line)[:2] for line in ("mkdir d", "put f 1")} == {("permanent", errno.ENOSPC)}


@on_sftp
def test_content_and_names_are_flushed_in_order(store, new_mount):
    mount = new_mount(through_relay(store, "none"), "connections=1").start()
    mount.sync()
    requests(store)
    write(mount.path, {"d/file": b"content"})
    mount.sync()
    seen = [line.replace(f"{store.root.name}/", "") for line in requests(store)]
    promotion = next(line for line in seen if line.endswith(" d/file") and "rename" in line)
    commit = [line for line in seen[: seen.index(promotion)] if "rename" in line][-1]
    staged, (scratch, record) = promotion.split()[1], commit.split()[1:]
    assert record.startswith(".stagefs/log/")
    before, between = seen[: seen.index(commit)], seen[seen.index(commit) : seen.index(promotion)]
    for path in staged, ".stagefs/stage", scratch, f"{scratch}/record.jsonl":
        assert f"fsync@openssh.com {path}" in before
    assert "fsync@openssh.com .stagefs/log" in between
    assert "fsync@openssh.com d" in seen[seen.index(promotion) :]


@on_sftp
@pytest.mark.concurrent
def test_a_mount_outlives_its_connections_and_leaves_none(mount, store):
    files = {f"d{n % 5}/{n}": os.urandom(n * 999) for n in range(100)}
    write(mount.path, files)
    for ssh in children_of(mount.daemon.pid):
        os.kill(ssh, signal.SIGKILL)
    mount.sync()
    assert published(store) == files == read(mount.cold().path)
    connections = children_of(mount.daemon.pid)
    mount.stop()
    assert connections and not any(Path(f"/proc/{pid}").exists() for pid in connections)
