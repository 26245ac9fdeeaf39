"""Other users than root, their rights, and requests in their names."""

import contextlib
import fcntl
import json
import os
import struct

from acls import ANNA, BEN, GUESTS, STAFF, encode

# Each is a user, a group and supplementary groups.
ROOT, AS_ANNA, AS_BEN = (0, 0, []), (ANNA, ANNA, [GUESTS, STAFF]), (BEN, GUESTS, [])
AS_COLLEAGUE, AS_OWNING_GROUP = (4003, STAFF, []), (4003, 0, [])

# The numbers of src/model/command.h.
CHUNK = 16000
CONNECT, SEND, RECEIVE = 0x8018F551, 0x7E84F552, 0xBE80F553


@contextlib.contextmanager
def acting(who, top, umask=0o022):
    """Works in `top`, since the directories above it are closed to other users."""
    before = os.getcwd(), os.umask(umask), os.getgroups()
    os.chdir(top)
    os.setgroups(who[2])
    os.setegid(who[1])
    os.seteuid(who[0])
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.chdir(before[0])
        os.umask(before[1])
        os.setgroups(before[2])


def permissions(path):
    info, names = path.lstat(), os.listxattr(path, follow_symlinks=False)
    return oct(info.st_mode), info.st_uid, info.st_gid, {n: os.getxattr(path, n) for n in names}


def random_acl(dice):
    def named(tag, candidates):
        return [f"{tag}:{who}" for who in candidates if dice.random() < 0.4]

    users, groups = named("u", [ANNA, BEN]), named("g", [STAFF, GUESTS])
    mask = ["m:"] if users or groups or dice.random() < 0.3 else []
    rules = ["u:", *users, "g:", *groups, *mask, "o:"]
    return encode(",".join(f"{rule}:{dice.choice([7, 7, dice.randrange(8)])}" for rule in rules))


def _patiently(directory, number, buffer):
    while True:
        with contextlib.suppress(BlockingIOError):
            return fcntl.ioctl(directory, number, buffer)


def _send(directory, message):
    data = json.dumps(message).encode() + b"\n"
    while data:
        chunk = bytearray(struct.pack(f"I{CHUNK}s", min(len(data), CHUNK), data))
        data = data[_patiently(directory, SEND, chunk) :]


def _answer(directory):
    text, chunk = b"", bytearray(CHUNK)
    while size := _patiently(directory, RECEIVE, chunk):
        *lines, text = (text + chunk[:size]).split(b"\n")
        for message in map(json.loads, lines):
            if "exit" in message:
                return message
            if "announced" in message:
                _send(directory, {})


@contextlib.contextmanager
def asking(who, view, op, **request):
    """Sends a request as it stands, for a user who has reached the directory `view`."""
    with contextlib.ExitStack() as exits:
        with acting(who, view):
            directory, token = os.open(".", os.O_RDONLY), bytearray(24)
            exits.callback(os.close, directory)
            fcntl.ioctl(directory, CONNECT, token)
            name = b"system.stagefs.view." + bytes(token).rstrip(b"\0")
            os.getxattr(".", name)
            os.setxattr(".", name, b"")
            _send(directory, {"op": op, "umask": 0o022, **request})
            answer = _answer(directory)
        yield answer


def ask(*arguments, **request):
    with asking(*arguments, **request) as answer:
        return answer
