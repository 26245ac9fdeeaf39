"""stagefs as part of a system: mount(8), fstab, systemd, the system log, manual and completions."""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import servers
from machine import UID, Machine
from mounts import BUILD, ROOT, STAGEFS, clean_environment, published, stagefs, wait_until, write

on_dir = pytest.mark.stores("dir")
# At this rate the file below is still on its way when the next command starts.
SLOW, FILL, CONTENT = "bwlimit=200K", "head -c 100K /dev/zero >", bytes(100 << 10)


@pytest.fixture
def machine(root, tmp_path):
    with contextlib.closing(Machine(tmp_path)) as made:
        made.file("/mnt/nas").mkdir()
        yield made


def define(machine, store, *lines):
    text = "\n".join(["[nas]", f"store = {store.url}", *store.options, *lines])
    machine.file("/etc/stagefs.conf").write_text(text)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.mark.only("ftp")
@pytest.mark.parametrize(
    "mounting",
    [
        "mount -a; mount -a",
        "mount -t stagefs {url} /mnt/nas -o {options}",
        "mount -t fuse.stagefs nas /mnt/nas",
        "mount -t fuse stagefs#nas /mnt/nas",
        "cd /mnt; mount -t stagefs nas nas; cd /",
        "stagefs mount nas /mnt/nas",
    ],
)
def test_umount_returns_when_the_store_has_everything(machine, store, mounting):
    define(machine, store, SLOW)
    line = "nas /mnt/nas stagefs defaults,_netdev,nofail,x-systemd.automount,comment=x 0 0\n"
    machine.file("/etc/fstab").write_text(line)
    mounting = mounting.format(url=store.url, options=",".join([SLOW, *store.options]))
    machine.run(f"{mounting}; findmnt -m -O _netdev /mnt/nas")
    machine.run(f"{FILL}/mnt/nas/f; umount /mnt/nas; ! findmnt /mnt/nas")
    assert machine.file("/run/mount/utab").read_text() == ""
    assert published(store) == {"f": CONTENT}
    machine.run("stagefs doctor nas | grep 'last written'")


@pytest.mark.only("dir")
def test_an_ordinary_user_mounts_from_fstab(machine, store):
    os.chown(store.root, UID, UID)
    os.chown(machine.file("/mnt/nas"), UID, UID)
    write(machine.home, {".config/stagefs/a.conf": f"[nas]\nstore={store.url}\n{SLOW}".encode()})
    machine.file("/etc/stagefs.conf").write_text("[nas]\nstore = /not/this/one\n")
    machine.file("/etc/fstab").write_text("nas: /mnt/nas stagefs user,noauto,_netdev 0 0\n")
    machine.run(f"mount /mnt/nas; {FILL}/mnt/nas/f; umount /mnt/nas; ! findmnt /mnt/nas", user=True)
    assert published(store) == {"f": CONTENT}
    assert list((machine.home / ".local/state/stagefs").iterdir())

    # At shutdown root unmounts it, although FUSE keeps root out.
    machine.run(f"mount /mnt/nas; {FILL}/mnt/nas/g", user=True)
    machine.run("umount -c /mnt/nas; ! findmnt /mnt/nas")
    assert store.get("g") == CONTENT


@on_dir
def test_umount_in_every_state(machine, store):
    define(machine, store, "mountpoint = /mnt/nas", SLOW)
    machine.run("mount -t stagefs nas /mnt/nas; mkdir /mnt/again; mount -B /mnt/nas /mnt/again")
    machine.run(f"{FILL}/mnt/again/f; umount -c /mnt/again; stagefs status /mnt/nas")
    assert published(store) == {"f": CONTENT}
    assert "in use" in machine.run("cd /mnt/nas; umount -c /mnt/nas", 1).stderr
    assert "stagefs set" in machine.run("mount -t stagefs -o remount nas /mnt/nas", 2).stderr
    machine.run("cd /mnt/nas; umount -l /mnt/nas; echo late >g; ! findmnt /mnt/nas")
    wait_until(lambda: "last written" in machine.run("stagefs doctor nas").stdout)
    assert store.get("g") == b"late\n"

    options = f"bwlimit=1K,drain=0.1,state={machine.work}/second"
    script = f"mount -t stagefs nas /mnt/nas -o {options}; {FILL}/mnt/nas/h; umount -c /mnt/nas"
    assert "stay in the journal" in machine.run(script, 75).stderr
    with subprocess.Popen(**machine.command(f"exec stagefs mount nas -f -o {options}")) as daemon:
        wait_until(machine.file("/mnt/nas/h").exists)
        daemon.kill()
    assert "had died" in machine.run("umount -c /mnt/nas; ! findmnt /mnt/nas").stderr


@on_dir
def test_mount_does_not_guess_between_a_name_and_a_directory(machine, store):
    define(machine, store)
    done = machine.run("mkdir /run/nas; cd /run; mount -t stagefs nas /mnt/nas", 2)
    assert 'write "nas:"' in done.stderr
    machine.run("cd /run; mount -t stagefs nas: /mnt/nas; echo >/mnt/nas/f; umount -c /mnt/nas")
    assert published(store) == {"f": b"\n"} and not list(machine.file("/run/nas").iterdir())


@on_dir
def test_the_process_group_stays_until_it_is_mounted(new_mount):
    """autofs holds up every other group at the mountpoint, which would hang an automount."""
    mount = new_mount(faulty=True)
    mount.inject("stall", "put")
    env = clean_environment() | {"STAGEFS_FAULTS": str(mount.faults)}
    with subprocess.Popen([mount.program, *mount.arguments()], env=env) as parent:
        try:
            wait_until(mount.calls)
            daemon = int(subprocess.check_output(["pgrep", "-P", str(parent.pid)]))
            before = os.getpgid(daemon)
        finally:
            mount.heal()
    assert (before, os.getsid(daemon)) == (os.getpgid(0), daemon)
    assert stagefs("unmount", mount.path).returncode == 0


def listener(path):
    listening = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    listening.bind(str(path))
    listening.settimeout(60)
    return listening


@pytest.mark.only("dir")
@pytest.mark.parametrize("user", [False, True])
def test_the_unit_signals_readiness_and_drains(machine, store, user):
    """The test stands in for systemd: it runs the unit's command, listens, and sends SIGTERM."""
    define(machine, store, "mountpoint = /mnt/nas", "drain = 10m", "log_level = info", SLOW)
    for path in (store.root, machine.file("/mnt/nas")):
        os.chown(path, UID, UID)
    place = "share/systemd/user" if user else "lib/systemd/system"
    unit = machine.file(f"/usr/local/{place}/stagefs@.service").read_text()
    verify = f"systemd-analyze verify {'--user' if user else ''} stagefs@nas.service"
    checked = machine.run(verify, user=user, env={"XDG_RUNTIME_DIR": str(machine.home)})
    assert "stagefs" not in checked.stdout + checked.stderr
    start = re.search("^ExecStart=(.*)", unit, re.M)[1].replace("%i", "nas")

    name = f"stagefs-test-{os.getpid()}"
    address = f"\0{name}" if user else machine.file("/run/notify")
    with listener(address) as systemd, open(machine.work / "journal", "w+") as journal:
        stream = os.fstat(journal.fileno())
        env = {"NOTIFY_SOCKET": f"@{name}" if user else "/run/notify"}
        env["JOURNAL_STREAM"] = f"{stream.st_dev}:{stream.st_ino}"
        command = machine.command(f"exec {start}", user, env)
        with subprocess.Popen(**command, stderr=journal) as daemon:
            try:
                assert b"READY=1" in systemd.recv(999).split()
                machine.run(f"findmnt /mnt/nas; {FILL}/mnt/nas/f", user=user)
            finally:
                daemon.terminate()
            stopping = systemd.recv(999).decode()
    assert daemon.returncode == 0 and published(store) == {"f": CONTENT}
    assert "STOPPING=1" in stopping and int(stopping.split("EXTEND_TIMEOUT_USEC=")[1]) > 600e6
    assert f"<6>{store.url} is mounted on /mnt/nas" in (machine.work / "journal").read_text()


@on_dir
def test_the_inbox_unit_runs_the_manuals_line(machine, store):
    """The test stands in for systemd, which splits the variable into words as a shell does."""
    define(machine, store)
    store.put("in/a", b"1")
    unit = machine.file("/usr/local/lib/systemd/system/stagefs-inbox@.service").read_text()
    checked = machine.run("systemd-analyze verify stagefs-inbox@orders.service")
    assert "stagefs" not in checked.stdout + checked.stderr
    line = blocks("pipelines.md", "ini")[0].strip().replace("partner:", "nas:")
    arguments = line.removeprefix("ARGUMENTS=").replace(" -- ", " --stable 0 -- ")
    write(machine.file("/usr/local/bin"), {"convert-orders": b'#!/bin/sh\ncp "$1" .'})
    machine.file("/usr/local/bin/convert-orders").chmod(0o755)
    start = re.search("^ExecStart=(.*)", unit, re.M)[1]
    command = machine.command(f"exec {start}", False, {"ARGUMENTS": arguments})
    with subprocess.Popen(**command) as job:
        try:
            wait_until(lambda: published(store) == {"archive/a": b"1", "out/a": b"1"})
        finally:
            job.terminate()
    machine.run("stagefs sync nas")  # which waits for the daemon's end
    assert job.returncode == -signal.SIGTERM


def test_systemd_orders_the_fstab_line_after_the_network(machine):
    machine.file("/etc/fstab").write_text(blocks("server.md", "fstab")[0])
    generator = "/lib/systemd/system-generators/systemd-fstab-generator"
    machine.run(f"mkdir /run/units; {generator} /run/units /run/units /run/units")
    assert machine.file("/run/units/remote-fs.target.wants/mnt-nas.mount").is_symlink()
    dump = machine.run("SYSTEMD_LOG_LEVEL=debug systemd-analyze verify /run/units/mnt-nas.mount")
    assert "After: network-online.target" in dump.stdout


@on_dir
def test_a_daemon_logs_to_the_system_log(machine, store):
    define(machine, store, "mountpoint = /mnt/nas", "drain = 0")
    with listener(machine.file("/dev/log")) as syslog:
        machine.run("stagefs mount nas")
        store.stop()
        machine.run("echo >/mnt/nas/f")
        assert re.match(r"<28>.* stagefs\[\d+\]: ", syslog.recv(999).decode())  # daemon.warning
        store.start()
        machine.run("stagefs set /mnt/nas log_level=info; stagefs unmount /mnt/nas --timeout 200")
        while not (line := syslog.recv(999)).startswith(b"<30>") or b"unmounted" not in line:
            pass


@pytest.mark.only("ftp")
def test_the_steps_to_a_monitored_volume(machine, store):
    """The page's own text, with the test's server for the NAS and the daemon for systemctl."""
    _, secret, doctor, _, _, check = blocks("server.md", "sh")
    settings = re.sub("(?m)^store = .*", f"store = {store.url}", blocks("server.md", "ini")[0])
    machine.file("/etc/stagefs.conf").write_text(settings.replace("/var/lib/", "/run/"))
    machine.run("rmdir /mnt/nas; mkdir -p /run/prometheus/node-exporter")
    machine.run(secret.replace("PASSWORD", servers.PASSWORD) + doctor + "stagefs mount nas")
    assert machine.run(check, user=True).stdout.startswith("STAGEFS OK")
    metrics = machine.file("/run/prometheus/node-exporter/stagefs-nas.prom").read_text()
    assert 'stagefs_up{mountpoint="/mnt/nas"} 1' in metrics
    machine.run("stagefs unmount /mnt/nas")


def commands():
    return re.findall(r"^  ([a-z]+)", stagefs("--help").stdout, re.M)


def flags(command):
    return re.findall(r"^  (?:-., )?(--[\w-]+)", stagefs(command, "--help").stdout, re.M)


def settings():
    listed = stagefs("mount", "--help").stdout.split("Options after -o")[1]
    return re.findall(r"^  (\w+)(?:=|  )", listed, re.M)


def rendered(page):
    env = os.environ | {"MANWIDTH": "200", "LC_ALL": "C"}
    done = subprocess.run(["man", "--warnings", "-l", BUILD / page], env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode()


def test_the_manual_has_every_command_and_option():
    program, files = rendered("stagefs.1"), rendered("stagefs.conf.5")
    sections = dict(re.findall(r"^   stagefs (\w+)(.*?)(?=^ {0,3}\S)", program, re.M | re.S))
    assert list(sections) == commands()
    for command, text in sections.items():
        assert [flag for flag in flags(command) if flag not in text] == ["--help"]
    assert {"state", "ro", "bwlimit", "log_level"} <= set(settings())
    docs = (ROOT / "docs/commands.md").read_text()
    for name in settings():
        assert all(re.search(rf"^ +{name}\b", page, re.M) for page in (program, files)), name
        assert re.search(f"`{name}[`=]", docs), name
    assert re.fullmatch(r"stagefs \d+\.\d+\.\d+\n", stagefs("--version").stdout)
    assert stagefs("--version").stdout.strip() in program


def complete_in_bash(line, env):
    script = f""". {ROOT}/src/service/completion.bash
        COMP_LINE=$0 COMP_POINT=${{#0}}
        _stagefs {STAGEFS} "${{0##*[ =:]}}"
        printf '%s\\n' "${{COMPREPLY[@]}}" """
    return subprocess.check_output(["bash", "-c", script, line], env=env, text=True).split()


def complete_in_zsh(line, env):
    """Types into a real shell, and notes the words that its completion system is offered."""
    found = Path(env["HOME"], "found")
    found.write_text("")
    set_up = f"""fpath=($HOME $fpath); autoload -U compinit; compinit -u -D
        compadd() {{
            local -a kept
            [[ ${{@[1,(i)(-|--)]}} == *-[OAD]\\ * ]] || builtin compadd -O kept "$@"
            print -rl -- $kept >>{found}
            builtin compadd "$@"
        }}
        PS1='ready>'; bindkey -e"""
    Path(env["HOME"], ".zshrc").write_text(set_up)
    Path(env["HOME"], "_stagefs").write_text((ROOT / "src/service/completion.zsh").read_text())
    script = f"""zmodload zsh/zpty; zpty shell zsh -d -i; zpty -r shell _line '*ready>*'
        zpty -w -n shell {shlex.quote(line)}$'\\t'; zpty -w shell $'\\x15'exit
        while zpty -r shell _line; do :; done"""
    subprocess.run(["zsh", "-fc", script], env=env, cwd=env["HOME"], check=True, timeout=120)
    return found.read_text().split()


@pytest.mark.parametrize("complete", [complete_in_bash, complete_in_zsh])
def test_completions_know_the_program(tmp_path, complete):
    write(tmp_path, {"volumes": b"[nas]\nstore = /a\n[disk]\nstore = /b\n"})
    env = {"HOME": str(tmp_path), "STAGEFS_CONFIG": str(tmp_path / "volumes"), "TERM": "dumb"}
    env["PATH"] = f"{BUILD}:{os.environ['PATH']}"
    assert set(complete("stagefs ", env)) >= set(commands())
    assert set(complete("stagefs status /x --", env)) == set(flags("status"))
    assert set(complete("stagefs mount n", env)) == {"nas"}
    assert set(complete("stagefs tx ", env)) == {"begin", "commit", "abort", "list"}
    offered = complete("stagefs mount nas -o ro,", env)
    assert {word.split(",")[-1].split("=")[0] for word in offered} == set(settings())
