"""Named volumes, and the doctor."""

import json

import pytest

import servers
from http_relay import Relay
from mounts import hidden, published, stagefs, write
from servers_dav import Nginx
from test_commands import on_dir, one_line


def using(tmp_path, text):
    (tmp_path / "volumes.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
    return {"STAGEFS_CONFIG": str(tmp_path / "volumes.conf"), "HOME": str(tmp_path)}


def test_a_name_is_enough_to_mount(store, tmp_path):
    lines = ["[other]", "wrong = 1", "[nas]", f"store = {store.url}", *store.options]
    lines += ["mountpoint = ~/mount", "state = ~/state", "bwlimit = 5M", "connections = 3"]
    env = using(tmp_path, "\n".join(lines)) | store.env
    (tmp_path / "mount").mkdir()
    assert stagefs("mount", "nas", "-o", "bwlimit=7M", env=env).returncode == 0
    try:
        write(tmp_path / "mount", {"f": b"1"})
        status = json.loads(stagefs("status", tmp_path / "mount", "--json").stdout)
    finally:
        assert stagefs("unmount", tmp_path / "mount").returncode == 0
    assert published(store) == {"f": b"1"}
    assert status["settings"] == {"bwlimit": 7 << 20, "connections": 3, "drain": 30}
    assert status["state"] == str(tmp_path / "state")


PLAIN = "[nas]\nstore = /srv/a\nmountpoint = /mnt/a#1 b\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n\r\n"),
        PLAIN.encode("utf-16"),
        '# mine\n [ NAS ] ; the attic\n\tStore: /srv/a # here\n    MountPoint="/mnt/a#1 b"',
        PLAIN + "allow-other # too\nCreate = YES\nallow_other = no\nbwlimit = 1.5 MiB/s\n",
        PLAIN + f"ssh_command = ssh {'-v ' * 1000}\n",
    ],
    ids=["plain", "windows", "utf-16", "loose", "flags", "long"],
)
def test_a_file_is_read_as_it_was_meant(tmp_path, text):
    done = stagefs("volumes", env=using(tmp_path, text))
    assert done.stdout.split() == ["nas", "/mnt/a#1", "b", f"{tmp_path}/volumes.conf"], done.stderr


@pytest.mark.parametrize(
    "text,hints",
    [
        (PLAIN + "\n# c\ncachesize = 1G", [":6:", 'key "cachesize"', '"cache_size"']),
        (PLAIN + "mount_point = /b", [":4:", '"mountpoint"']),
        (PLAIN + "allow_others", [":4:", '"allow_other"']),
        (PLAIN + "password = hunter2", [":4:", '"password_file"']),
        (PLAIN + "bwlimit = 10 Mbit", [":4:", "bytes a second"]),
        (PLAIN + "allow_other = maybe", [":4:", "yes or no"]),
        (PLAIN + "state = here", [":4:", "start with /"]),
        (PLAIN + "store = /srv/b", [":4:", "[NAME] missing"]),
        (PLAIN + "[other\nro", [":4:", "expected [NAME]"]),
        (PLAIN + "[Nas]\nro", [":5:", "twice"]),
        (PLAIN + "[a/b]\nro", [":5:", "[a/b]"]),
        (PLAIN + "sse_key = " + "hunter2" * 999, [":4:", "longer than 4096"]),
        ("ro\n" + PLAIN, [":1:", "must come first"]),
        ("[nas]\nro", ["needs a line store"]),
        ("[nsa]\nstore = /a\n[disk]\nstore = /b", ['no volume "nas"', '"nsa"']),
        ("".join(f"[v{i}]\nro\n" for i in range(1001)), ["more than 1000"]),
        ("#" * (1 << 20) + "\n", ["limit of 1 MiB"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, hints):
    done = stagefs("mount", "nas", env=using(tmp_path, text), cwd=tmp_path)
    one_line(done, 2, *hints)
    assert "hunter2" not in done.stderr


def test_volumes_reports_each_wrong_one(tmp_path):
    done = stagefs("volumes", env=using(tmp_path, f"[a]\nx = 1\n{PLAIN}[b]\nkeep = long\n"))
    assert done.returncode == 2 and done.stdout.startswith("nas ")
    assert [line.split(":")[2] for line in done.stderr.splitlines()] == ["2", "7"]


def doctor(store, *options, status=0):
    everything = ",".join([*store.options, *options])
    done = stagefs("doctor", store.url, "--json", "-o", everything, env=store.env)
    assert done.returncode == status, done.stdout + done.stderr
    return {item["topic"]: item for item in map(json.loads, done.stdout.splitlines())}


@pytest.mark.everywhere
def test_the_doctor_leaves_no_trace(store, kind):
    store.put("f", b"1")
    found = doctor(store)
    topics = "login rights transfer clock listing ranges spelling size".split()
    topics += ["copy", "parts"] if store.has_objects else ["move"]
    assert {found[topic]["grade"] for topic in topics} == {"ok"}
    assert found["dots"]["grade"] == ("note" if kind == "nginx" else "ok")
    quirks = {"ftp": "no MLSD", "nginx": "missing parents", "gcs": "Google", "azure": "Azurite"}
    assert kind not in quirks or quirks[kind] in found["server"]["text"]
    assert float(found["latency"]["text"].split()[0]) >= 0
    assert [topic for topic in found if topic[0] == "G"] == [f"G{n}" for n in range(1, 10)]
    assert store.keys() == ["f"]
    if hasattr(store, "root"):
        assert [path.name for path in store.root.rglob("*")] == ["f"]
    limited = {"dir": "G6", "ftp": "G3 G6", "s3": "G6", "garage": "G6 G9"}
    limited |= {"rclone-s3": "G3 G4 G6 G9", "gcs": "G6", "azure": "G6", "nginx": "G3 G5 G6"}
    limited |= {"sftp": "G6", "rclone-sftp": "G3 G5 G6 G9"}
    if kind in limited:
        weak = [topic for topic, item in found.items() if topic[0] == "G" and item["grade"] != "ok"]
        assert weak == limited[kind].split()
    if kind == "ftp":
        assert doctor(store, "verify=size")["G4"]["grade"] == "warning"


@on_dir
def test_the_doctor_leaves_a_writer_alone(mount, store):
    mount.sync()
    before = hidden(store, "log")
    assert "being written by" in doctor(store)["volume"]["text"]
    assert hidden(store, "log") == before
    write(mount.path, {"f": b"1"})
    mount.stop()
    assert published(store) == {"f": b"1"}
    assert "read back" in doctor(store, "verify=readback")["G4"]["text"]


@pytest.mark.only("ftp")
def test_the_doctor_names_a_wrong_login(store, tmp_path):
    write(tmp_path, {"wrong": b"not-the-word"})
    login = doctor(store, f"password_file={tmp_path}/wrong", status=1)["login"]
    assert login["grade"] == "failed" and "password" in login["text"]
    assert "not-the-word" not in login["text"]


@on_dir
def test_the_doctor_names_what_a_server_lacks(store, tmp_path):
    servers_made = [servers.Vsftpd(tmp_path / "a", cmds_denied="STOR")]
    try:
        servers_made.append(servers.Proftpd(tmp_path / "b", AllowOverwrite="off"))
        assert "this user write" in doctor(servers_made[0], status=1)["rights"]["text"]
        assert "latency" in doctor(servers_made[0], "ro")
        assert "missing for a moment" in doctor(servers_made[1])["G5"]["text"]
    finally:
        for server in servers_made:
            server.close()


def test_the_doctor_warns_of_a_limit_on_uploads(serve):
    size = doctor(serve(Nginx, limit="1m"))["size"]
    assert size["grade"] == "warning" and "client_max_body_size" in size["text"]


@pytest.mark.only("s3")
@pytest.mark.parametrize("topic,word", [("parts", "uploadId"), ("copy", "delete")])
def test_the_doctor_fails_a_server_that_only_pretends(store, topic, word):
    result = {"uploadId": "CompleteMultipartUploadResult", "delete": "DeleteResult"}[word]

    def pretend(exchange):
        if exchange.command == "POST" and word in exchange.query:
            return 200, {}, f"<{result}><ETag>1</ETag></{result}>".encode()

    with Relay(store, pretend) as relay:
        assert doctor(relay.store, status=1)[topic]["grade"] == "failed"


@on_dir
def test_the_doctor_sees_a_wrong_clock(store, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "EAST-3")
    server = servers.Vsftpd(tmp_path / "server", use_localtime="YES")
    try:
        clock = doctor(server)["clock"]
    finally:
        server.close()
    assert clock["grade"] == "warning"
    assert clock["text"].startswith(("3 h 0 min ahead", "2 h 59 min ahead"))
