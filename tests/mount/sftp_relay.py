"""Stands between stagefs and ssh, logs the requests, and plays one trick.

Usage: sftp_relay.py TRICK LOG SSH-COMMAND...

    none      changes nothing
    plain     hides all extensions
    short     cuts data short
    reverse   swaps replies that come close together
    gather    holds reads and writes back until there are six
    silent    drops writes
    huge      announces data that is larger than any packet
    stranger  gives data the id of no request
    surplus   sends more data than was asked for
    unflushed has each fsync fail
    halfway   ends the first plain rename to the name "half" after its link, as a crash would
"""

import os
import select
import struct
import subprocess
import sys
import threading

VERSION, OPEN, READ, WRITE, RENAME, HANDLE, DATA, EXTENDED = 2, 3, 5, 6, 18, 102, 103, 200
FAILURE = 4
trick, log_path, *command = sys.argv[1:]
ssh = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
paths = {}  # by the id of an open request, and then by its handle
doomed = set()  # the ids of requests whose replies the trick waits for


def take(fd, size):
    data = b""
    while len(data) < size:
        data += os.read(fd, size - len(data)) or os._exit(0)
    return data


def receive(fd):
    return take(fd, int.from_bytes(take(fd, 4), "big"))


def counted(data):
    return struct.pack(">I", len(data)) + data


def send(fd, data):
    while data:
        data = data[os.write(fd, data) :]


def strings(data):
    while data:
        end = 4 + int.from_bytes(data[:4], "big")
        yield data[4:end]
        data = data[end:]


def note(packet):
    if packet[0] == OPEN:
        paths[packet[1:5]] = next(strings(packet[5:]))
    words = {WRITE: [b"write"], EXTENDED: strings(packet[5:])}.get(packet[0])
    if packet[0] == RENAME:
        words = [b"rename", *strings(packet[5:])]
    if words:
        with open(log_path, "ab") as log:
            log.write(b" ".join(paths.get(("handle", word), word) for word in words) + b"\n")


def halve(packet):
    if packet[0] != RENAME or not packet.endswith(b"/half") or os.path.exists(log_path + ".half"):
        return packet
    open(log_path + ".half", "x").close()
    doomed.add(packet[1:5])
    return bytes([EXTENDED]) + packet[1:5] + counted(b"hardlink@openssh.com") + packet[5:]


def pass_requests():
    held = []
    while True:
        held.append(receive(0))
        note(held[-1])
        if trick == "halfway":
            held[-1] = halve(held[-1])
        if trick == "unflushed" and held[-1][5:].startswith(counted(b"fsync@openssh.com")):
            doomed.add(held[-1][1:5])
        if trick == "silent" and held[-1][0] == WRITE:
            held.pop()
        elif trick != "gather" or held[-1][0] not in (READ, WRITE) or len(held) == 6:
            send(ssh.stdin.fileno(), b"".join(map(counted, held)))
            held.clear()


def bend(packet):
    head, body = packet[:5], packet[9:]
    if packet[0] == HANDLE and head[1:] in paths:
        paths["handle", body] = paths.pop(head[1:])
    if head[1:] in doomed and trick == "halfway":
        os._exit(0)
    if head[1:] in doomed:
        return counted(head + struct.pack(">I", FAILURE) + counted(b"Failure") + counted(b""))
    if packet[0] == VERSION and trick == "plain":
        return counted(head)
    if packet[0] != DATA:
        return counted(packet)
    return {
        "short": counted(head + counted(body[:100000])),
        "huge": b"\xff\xff\xff\xff" + packet,
        "stranger": counted(head[:1] + b"\x7f\0\0\0" + counted(body)),
        "surplus": counted(head + counted(body + b"!")),
    }.get(trick, counted(packet))


open(log_path, "ab").close()
threading.Thread(target=pass_requests, daemon=True).start()
while True:
    replies = [receive(ssh.stdout.fileno())]
    while trick == "reverse" and select.select([ssh.stdout], [], [], 0.01)[0]:
        replies.insert(0, receive(ssh.stdout.fileno()))
    send(1, b"".join(map(bend, replies)))
