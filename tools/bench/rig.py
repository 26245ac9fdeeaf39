"""Servers on loopback, and stagefs and its peers mounted on them."""

import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Optional

import relay
import servers
from mounts import STAGEFS, clean_environment, wait_until

DATA_PORTS = 300


class Store:
    """A fresh volume. With a round-trip time, it is reached through the relay."""

    def __init__(self, kind: str, rtt: int, work: Path, exits: contextlib.ExitStack) -> None:
        self.kind, self.work, self.host = kind, work, relay.NEAR if rtt else relay.FAR
        self.relay: Optional[subprocess.Popen[bytes]] = None
        first = random.randrange(20000, 29000)
        data_ports = range(first, first + DATA_PORTS) if kind == "ftp" else range(0)
        if kind == "ftp":
            ports = {"pasv_min_port": first, "pasv_max_port": data_ports[-1]}
            self.server: Any = servers.Vsftpd(work / kind, pasv_promiscuous="YES", **ports)
        else:
            self.server = (servers.Minio if kind == "s3" else servers.Directory)(work / kind)
        exits.callback(self.server.close)
        if rtt:
            words = [relay.__file__, rtt, self.server.port, *data_ports]
            pipe = subprocess.PIPE
            started = subprocess.Popen([sys.executable, *map(str, words)], stdin=pipe, stdout=pipe)
            self.relay = exits.enter_context(started)
            self.requests()

    def requests(self) -> int:
        if not self.relay or not self.relay.stdin or not self.relay.stdout:
            return 0
        os.write(self.relay.stdin.fileno(), b"\n")
        return int(self.relay.stdout.readline())

    def near(self, address: str) -> str:
        return address.replace(relay.FAR, self.host)

    def sizes(self) -> dict[str, int]:
        if self.kind != "s3":
            return {key: (self.server.root / key).stat().st_size for key in self.keys()}
        pages = self.server.client.get_paginator("list_objects_v2")
        items = pages.paginate(Bucket=self.server.bucket).search("Contents")
        keys = set(self.keys())
        return {item["Key"]: item["Size"] for item in items if item and item["Key"] in keys}

    def keys(self) -> list[str]:
        return [key for key in self.server.keys() if not key.startswith(".stagefs/")]


class Mount:
    def __init__(self, store: Store, *options: str) -> None:
        self.store, self.server, self.options = store, store.server, options
        self.path, self.state = store.work / "mount", store.work / "state"
        self.daemon: Optional[subprocess.Popen[bytes]] = None
        self.path.mkdir()

    def command(self) -> list[Any]:
        raise NotImplementedError

    def drain(self) -> None:
        """Returns once the store has everything."""

    def is_mounted(self) -> bool:
        return f" {self.path} " in Path("/proc/self/mounts").read_text()

    def start(self) -> None:
        self.state.mkdir(exist_ok=True)
        env = clean_environment() | self.server.env
        with open(self.store.work / "log", "ab") as log:
            daemon = self.daemon = subprocess.Popen(self.command(), env=env, stdout=log, stderr=log)
        wait_until(lambda: self.is_mounted() or daemon.poll() is not None, 600)
        if not self.is_mounted():
            raise RuntimeError((self.store.work / "log").read_text())

    def close(self) -> None:
        if self.daemon:
            self.daemon.kill()
            self.daemon.wait()
        if self.is_mounted():
            subprocess.run(["fusermount3", "-uz", self.path], check=True)


class Stagefs(Mount):
    def command(self) -> list[Any]:
        options = [f"state={self.state}", *self.server.options, *self.options]
        address = self.store.near(self.server.url)
        return [STAGEFS, "mount", address, self.path, "-fo", self.store.near(",".join(options))]

    def ask(self, verb: str, *words: str) -> bytes:
        return subprocess.check_output([STAGEFS, verb, self.path, *words])

    def drain(self) -> None:
        self.ask("sync")

    def stop(self) -> None:
        self.ask("unmount")
        if self.daemon:
            self.daemon.wait()

    def status(self) -> Any:
        return json.loads(self.ask("status", "--json"))

    def peak_memory(self) -> float:
        """In MiB."""
        lines = Path(f"/proc/{self.daemon and self.daemon.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


class Rclone(Mount):
    """Tuned for the time until the store has everything."""

    def remote(self) -> str:
        if self.store.kind == "s3":
            endpoint = self.store.near(self.server.endpoint)
            settings = f"provider=Minio,env_auth,no_check_bucket,endpoint='{endpoint}'"
            return f":s3,{settings}:{self.server.bucket}"
        obscure = [servers.program("rclone"), "obscure", servers.PASSWORD]
        password = subprocess.check_output(obscure, text=True).strip()
        login = f"host={self.store.host},port={self.server.port},user=anonymous,pass={password}"
        return f":ftp,{login},writing_mdtm,force_list_hidden:{self.server.root.name}"

    def command(self) -> list[Any]:
        flags = ["--config=/dev/null", "--vfs-cache-mode=full", "--vfs-write-back=100ms"]
        flags += ["--transfers=32", "--checkers=32", "--use-server-modtime", "--rc", "--rc-no-auth"]
        flags += [f"--cache-dir={self.state}", f"--rc-addr=unix://{self.state}/control"]
        return [servers.program("rclone"), "mount", self.remote(), self.path, *flags]

    def drain(self) -> None:
        question = ["curl", "-sXPOST", "--unix-socket", f"{self.state}/control"]
        uploads = 1
        while uploads:
            time.sleep(0.025)
            answer = subprocess.check_output([*question, "http://localhost/vfs/stats"])
            cache = json.loads(answer)["diskCache"]
            uploads = cache["uploadsQueued"] + cache["uploadsInProgress"]


class S3fs(Mount):
    def command(self) -> list[Any]:
        options = [f"url={self.store.near(self.server.endpoint)}", f"use_cache={self.state}"]
        options += ["use_path_request_style", "parallel_count=32", "multireq_max=32"]
        return ["s3fs", self.server.bucket, self.path, "-f", "-o", ",".join(options)]


class Bindfs(Mount):
    def command(self) -> list[Any]:
        return ["bindfs", "-f", self.server.root, self.path]


@contextlib.contextmanager
def fresh_store(kind: str, rtt: int = 0) -> Iterator[tuple[Store, contextlib.ExitStack]]:
    with contextlib.ExitStack() as exits:
        work = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="stagefs-bench-")))
        yield Store(kind, rtt, work, exits), exits


@contextlib.contextmanager
def mounted(kind: str, *options: str) -> Iterator[Stagefs]:
    with fresh_store(kind) as (store, exits):
        mount = Stagefs(store, *options)
        exits.callback(mount.close)
        mount.start()
        yield mount


class Watch:
    """Times a `with` block."""

    def __enter__(self) -> "Watch":
        self.began = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.monotonic() - self.began


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [head, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(head), *lines[1:]]) + "\n"
