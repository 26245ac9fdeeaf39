"""POSIX ACLs as the bytes of their extended attributes."""

import struct

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
ANNA, BEN, STAFF, GUESTS = 4001, 4002, 4100, 4101
_TAGS = {"u": 1, "g": 4, "m": 16, "o": 32}
_HEADER, _RULE = struct.pack("<I", 2), struct.Struct("<HHI")

# Each leaves the owner all rights, so that tests which use them need not run as root.
SAMPLES = [
    "u::7,g::5,o::0",
    "u::7,g::7,m::4,o::5",
    f"u::7,u:{ANNA}:6,g::0,m::6,o::0",
    f"u::7,u:{BEN}:0,g::5,m::5,o::5",
    f"u::7,u:{ANNA}:7,u:{BEN}:1,g::4,g:{STAFF}:7,g:{GUESTS}:0,m::7,o::1",
]


def encode(text):
    """Takes rules such as u:4001:6 in the kernel's order, with the rights as a digit."""
    rules = (rule.split(":") for rule in text.split(","))
    return _HEADER + b"".join(
        _RULE.pack(_TAGS[tag] * (2 if who else 1), int(rights), int(who or 2**32 - 1))
        for tag, who, rights in rules
    )


def _rules(acl):
    return [list(rule) for rule in _RULE.iter_unpack(acl[len(_HEADER) :])]


def is_extended(acl):
    return len(_rules(acl)) > 3


def mode_of(acl):
    rules = _rules(acl)
    return rules[0][1] << 6 | rules[-2][1] << 3 | rules[-1][1]


def with_mode(acl, mode):
    rules = _rules(acl)
    rules[0][1], rules[-2][1], rules[-1][1] = mode >> 6 & 7, mode >> 3 & 7, mode & 7
    return _HEADER + b"".join(_RULE.pack(*rule) for rule in rules)
