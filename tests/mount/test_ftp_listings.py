"""Listings and replies to MLST as other servers write them."""

import re

import pytest

import test_ftp_servers
from servers import Vsftpd
from servers_ftp import Pyftpdlib, RcloneFtp

client, relay_to = test_ftp_servers.client, test_ftp_servers.relay_to
NAMES = [" lead", ".dot", "a -> b", "file", "sub"]


def fill(server):
    for name in NAMES[:-1]:
        server.put(f"d/{name}", b"content")
    (server.root / "d/sub").mkdir()


def names(call, key):
    outcome = call(f"list {key}")
    assert outcome.kind == "ok", outcome
    return re.findall(r"([^=]+)=\S* ", outcome.text)


def check_names(call):
    assert names(call, "d") == NAMES and names(call, "d/sub") == []
    assert call("stat d/sub")[::2] == ("ok", "")
    assert re.fullmatch(r"\d{14}", call("stat d/file").text)
    assert call("get d/file 2 -1").text == "ntent"
    assert call("stat d/missing").kind == call("list d/missing").kind == "absent"


def without(fact):
    return rb"(?<![a-z])%s=[^;]*;" % fact, b""


def unchanged(session, text):
    return text


def changing(pattern, replacement, verbs=None):
    return lambda session, text: (
        re.sub(pattern, replacement, text) if not verbs or session.verb in verbs else text
    )


def each(variants, relay, client):
    """Gives a new client for each variant. They share the server, which takes a while to start."""
    for name, hooks in variants.items():
        print(name)
        for hook in "command", "reply", "listing":
            setattr(relay, hook, hooks.get(hook, unchanged))
        yield client(relay.store)


def in_both(pattern, replacement):
    return dict.fromkeys(["reply", "listing"], changing(pattern, replacement, [b"MLST", b"MLSD"]))


def in_list(pattern, replacement):
    return {"listing": changing(pattern, replacement, [b"LIST"])}


def refusing(start, reply):
    return {"command": lambda session, line: reply if line.startswith(start) else line}


def with_itself(session, text):
    return b"type=dir; %s\r\n" % session.lines[-1].removeprefix(b"MLSD ") + text


FACTS = {
    "no space": {"reply": changing(rb"^ (?=modify)", b"")},
    "behind the code": {"reply": changing(rb"^ (?=modify)", b"250-")},
    "none announced": {"reply": changing(rb" MLST .*;", b" MLST")},
    "upper case": in_both(rb"[a-z]+=[a-z]*", lambda match: match[0].upper()),
    "no size": in_both(*without(b"size")),
    "no time": in_both(*without(b"modify")),
    "no type": in_both(*without(b"type")),
    "no facts": in_both(rb"modify=\S*", b""),
    "whole paths": {"listing": changing(rb"; ", b"; /volume-1/d/")},
    "paths outside the chroot": {"listing": changing(rb"; ", b"; /srv/volume-1/d/")},
    "itself and its parent": {"listing": changing(rb"\A", b"type=cdir; /d\ntype=pdir; up\n")},
    "itself by its path": {"listing": with_itself},
    "a garbled line": {"listing": changing(rb".*; file", b"???")},
    "MLST is unknown": refusing(b"MLST", b"500 Not understood"),
    "MLSD is unknown": refusing(b"MLSD", b"502 Not implemented"),
    "empty is refused": refusing(b"MLSD /volume-1/d/sub", b"550 No files found"),
}


def test_facts(relay_to, client):
    relay = relay_to(Pyftpdlib)
    fill(relay.real)
    for call in each(FACTS, relay, client):
        check_names(call)


def refusing_empty(reply):
    def command(session, line):
        is_empty = [each for each in session.lines if each.startswith(b"CWD")][-1:] == [INSIDE]
        return reply if session.verb == b"LIST" and is_empty else line

    return {"command": command}


def for_option(output):
    return {"listing": lambda session, text: output if session.lines[-1] == b"LIST -a" else text}


INSIDE = b"CWD /volume-1/d/sub"
DATE = rb"[A-Z][a-z][a-z] [ \d]\d \d\d:\d\d"
LISTS = {
    "another language": in_list(DATE, "3 février 12:00".encode()),
    "padded names": in_list(DATE + rb"(?= [fs])", b"Mar  3 2019 "),
    "line feeds and a total": in_list(rb"\A|\r", lambda at: b"" if at[0] else b"insgesamt 8\n"),
    "a garbled line": in_list(rb".* file", b"-????????? ? ? ? ? file"),
    "a garbled dot file": in_list(rb".* \.dot", b"???"),
    "a banner": in_list(rb"\A(?=.)", b"Welcome to the archive\r\n"),
    "an unknown style": in_list(rb"(?m)^.*?:\d\d ", b"+i8388621.48594,m825718503,\t"),
    "-a is refused": refusing(b"LIST -a", b"550 Failed"),
    "-a is refused for now": refusing(b"LIST -a", b"450 -a: No such file or directory"),
    "-a lists nothing": for_option(b""),
    "-a lists a complaint": for_option(b"ls: -a: No such file or directory\r\n"),
    "450 for empty": refusing_empty(b"450 No files found"),
    "550 for empty": refusing_empty(b"550 The system cannot find the file specified."),
}


@pytest.fixture
def lists(relay_to):
    """A server that is known for nothing, and has only LIST."""
    relay = relay_to(Pyftpdlib)
    fill(relay.real)
    return relay


def without_mlst(hooks):
    return hooks | {"reply": changing(rb" MLST .*;", b" NONE")}


def test_lists(lists, client):
    for call in each({name: without_mlst(hooks) for name, hooks in LISTS.items()}, lists, client):
        check_names(call)


NOT_EMPTY = {
    "only junk": {"listing": lambda session, text: b"junk\r\n"},
    "no names either": in_list(rb".* file", b"???") | refusing(b"NLST", b"502 Not implemented"),
    "a bare refusal": refusing(b"LIST", b"550 Failed"),
    "forbidden": refusing(b"LIST", b"550 No files found: permission denied"),
}


def test_what_cannot_be_read_is_not_empty(lists, client):
    variants = {name: without_mlst(hooks) for name, hooks in NOT_EMPTY.items()}
    for call in each(variants, lists, client):
        assert call("list d").kind in ("permanent", "retryable")


def test_a_garbled_line_of_vsftpd(relay_to, client):
    relay = relay_to(Vsftpd)
    fill(relay.real)
    relay.listing = changing(rb".* (\.dot|sub)", b"???", [b"LIST"])
    check_names(client(relay.store))


def test_a_name_without_a_size_is_not_absent(relay_to, client):
    relay = relay_to(Pyftpdlib)
    fill(relay.real)
    hooks = in_both(*without(b"size")) | refusing(b"SIZE", b"550 No such file or directory")
    for call in each({"no size at all": hooks}, relay, client):
        assert call("stat d/file").kind == call("list d").kind == "retryable"


def test_a_name_without_a_time_is_not_absent(relay_to, client):
    relay = relay_to(Vsftpd)
    fill(relay.real)
    for call in each({"no time": refusing(b"MDTM", b"550 Not available")}, relay, client):
        assert call("stat d/file").kind == "retryable"
        assert call("stat d/missing").kind == "absent"


def test_times_of_mlsd_must_agree_with_mdtm(relay_to, client):
    relay = relay_to(RcloneFtp)
    relay.real.put("file", b"1")
    call = client(relay.store)
    relay.listing = changing(rb"Modify=\d{4}", b"Modify=2001")
    assert call("list").text == "file=* "
    relay.listing = unchanged
    assert call("list").text == f"file={call('stat file').text} "
