"""A system with stagefs installed: a mount namespace with its own /etc, /usr, /dev and /run."""

import subprocess
from pathlib import Path

from mounts import BUILD

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
USER, UID = "stagefs-tester", 54321

# A copy of another test's mount would keep that one's daemon from ending.
UNMOUNT_ALL = "findmnt -rn -t fuse.stagefs,fuse.gocryptfs -o TARGET | xargs -rn 1 umount -icl || :"
SET_UP = f"""{UNMOUNT_ALL}
    mkdir layers
    mount -t tmpfs -o mode=755 none layers
    for folder in /etc /usr /sbin; do
        [ ! -L $folder ] || continue
        mkdir layers$folder layers$folder.work
        mount -t overlay none $folder \\
            -o lowerdir=$folder,upperdir=$PWD/layers$folder,workdir=$PWD/layers$folder.work
    done
    mkdir layers/dev
    for device in null:1:3 zero:1:5 random:1:8 urandom:1:9 fuse:10:229; do
        (IFS=:; set -- $device; mknod -m 666 layers/dev/$1 c $2 $3)
    done
    mount --bind layers/dev /dev
    mount -t tmpfs -o mode=755 none /run
    mount -t tmpfs -o mode=755 none /mnt
    make -s -C "$0" install prefix=/usr/local >/dev/null
    : >/etc/fstab
    : >/etc/stagefs.conf
    echo {USER}:x:{UID}:{UID}::$PWD/home:/bin/sh >>/etc/passwd
    install -d -o {UID} -g {UID} home
    echo ready
    read -r _ || {UNMOUNT_ALL}"""


class Machine:
    def __init__(self, work):
        self.work, self.home = work, work / "home"
        for folder in (work, *work.parents):
            if not folder.stat().st_mode & 0o1:
                folder.chmod(folder.stat().st_mode | 0o11)
        command = ["unshare", "--mount", "sh", "-ec", SET_UP, BUILD.resolve()]
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.holder = subprocess.Popen(command, cwd=work, umask=0o022, **pipes)
        assert self.holder.stdout.readline() == b"ready\n"

    def file(self, path):
        """How the test reaches a path of this machine."""
        return Path(f"/proc/{self.holder.pid}/root{path}")

    def command(self, script, user=False, env=None):
        """The arguments for subprocess."""
        become = ["-S", str(UID), "-G", str(UID)] if user else []
        enter = ["nsenter", "-t", str(self.holder.pid), "-m", *become]
        home = self.home if user else self.work / "root"
        env = {"PATH": PATH, "HOME": str(home), "G_SLICE": "always-malloc", **(env or {})}
        if not user:  # mount(8) passes no HOME to its helper
            env |= {"XDG_STATE_HOME": f"{home}/state", "XDG_CONFIG_HOME": f"{home}/config"}
        return dict(args=[*enter, "sh", "-ec", script], env=env, text=True)

    def run(self, script, status=0, **settings):
        done = subprocess.run(**self.command(script, **settings), capture_output=True, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def close(self):
        self.holder.communicate(timeout=60)
