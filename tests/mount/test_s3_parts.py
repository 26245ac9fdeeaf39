"""R2 joins parts only if all but the last have one size, copied ones too."""

import collections
import random
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from http_relay import Relay
from mounts import MIB, write

pytestmark = pytest.mark.only("s3")
DATA = random.Random(5).randbytes(MIB + 1) * 51


@pytest.fixture
def with_parts(stack, new_mount, store):
    """Gives a function that mounts, and how each upload's parts were made, by their numbers."""
    uploads = collections.defaultdict(dict)

    def note(exchange):
        query = parse_qs(urlsplit(exchange.path).query)
        if "partNumber" in query and "probe-" not in exchange.path:
            ends = re.findall(r"\d+", exchange.fields.get("x-amz-copy-source-range", ""))
            size = int(ends[1]) - int(ends[0]) + 1 if ends else len(exchange.body)
            part = "copied" if ends else "sent", size // MIB
            uploads[query["uploadId"][0]][int(query["partNumber"][0])] = part

    relay = stack.enter_context(Relay(store, note))
    return lambda *options: new_mount(*options, on=relay.store).start(), uploads


def test_a_patch_sends_only_its_own_part(with_parts, store):
    start, uploads = with_parts
    store.put("f", DATA)
    mount = start()
    with open(mount.path / "f", "r+b") as file:
        file.seek(21 * MIB)
        file.write(b"new")
    mount.sync()
    assert store.get("f") == DATA[: 21 * MIB] + b"new" + DATA[21 * MIB + 3 :]
    parts = {1: ("copied", 16), 2: ("sent", 16), 3: ("copied", 16), 4: ("copied", 3)}
    assert list(uploads.values()) == [parts]


def test_spilled_pieces_are_joined_in_equal_parts(with_parts, store):
    start, uploads = with_parts
    mount = start("cache_size=40M")
    write(mount.path, {"f": DATA})
    mount.sync()
    assert store.get("f") == DATA
    (parts,) = uploads.values()
    assert [parts[number][1] for number in sorted(parts)] == [16, 16, 16, 3]
    assert parts[1][0] == "copied"
