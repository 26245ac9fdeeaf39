"""The commands of other users go as far as their system calls would, and no further."""

import errno
import hashlib
import json
import os
import random
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

import servers
from acls import ACCESS, ANNA, BEN, DEFAULT, GUESTS, STAFF
from mounts import EXCHANGE, STAGEFS, clean_environment, errno_of, published, renameat2
from mounts import stagefs, walk, write
from users import AS_ANNA, AS_BEN, AS_COLLEAGUE, ROOT
from users import acting, ask, asking, permissions, random_acl

pytestmark = [pytest.mark.stores("dir"), pytest.mark.usefixtures("root")]
FIRST_SEED = int(os.environ.get("STAGEFS_USERS_SEED") or 0)
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("STAGEFS_USERS_SEEDS") or 5))
SECRET = hashlib.sha256(b"3").hexdigest()


@pytest.fixture
def shared(new_mount, tmp_path):
    tmp_path.chmod(0o755)
    shutil.copy(STAGEFS, tmp_path)  # the build may lie where other users cannot go
    mount = new_mount("allow_other", faulty=True).start()
    mount.path.chmod(0o755)
    return mount


def shell(who, mount, script, status=0, before=""):
    """`before` runs as root, in the same private mount namespace."""
    groups = f"--groups={','.join(map(str, who[2]))}" if who[2] else "--clear-groups"
    become = f'{before}\nexec setpriv --reuid={who[0]} --regid={who[1]} {groups} sh -ec "$0"'
    env = clean_environment() | {"PATH": f"{mount.path.parents[1]}:{os.environ['PATH']}"}
    command = [*(["unshare", "-m"] if before else []), "sh", "-ec", become, script]
    done = subprocess.run(command, cwd=mount.path, env=env, capture_output=True, text=True)
    assert done.returncode == status, f"{script}: {done.stderr}"
    assert "hidden" in script or "hidden" not in done.stdout + done.stderr
    return done


@pytest.fixture
def office(shared):
    files = {"anna/new": b"1", "anna/old/a": b"2", "anna/closed/hidden": b"3", "anna/secret": b"3"}
    write(shared.path, files | {"team/doc": b"4", "vault/open/f": b"5", "root/f": b"6"})
    script = f"""chmod -R u=rwX,go=rX .; chown -R {ANNA}:{ANNA} anna vault/open
        chown -R 0:0 anna/closed anna/secret; chmod go= anna/closed anna/secret vault
        chgrp -R {STAFF} team; chmod 2775 team; chmod 664 team/doc"""
    shell(ROOT, shared, script)
    return shared


def describe(top):
    return {
        str(path.relative_to(top)): (permissions(path), path.is_file() and path.read_bytes())
        for path in [top, *walk(top)]
    }


def give_random_rights(dice, path):
    os.chown(path, dice.choice([0, ANNA, ANNA, BEN]), dice.choice([0, ANNA, STAFF, GUESTS]))
    if dice.random() < 0.3:
        os.setxattr(path, ACCESS, random_acl(dice))
    if path.is_dir() and dice.random() < 0.15:
        os.setxattr(path, DEFAULT, random_acl(dice))
    digits = [dice.choice([7, 7, 7, 7, 7, 7, 5, dice.randrange(8)]) for _ in range(3)]
    special = dice.choice([0, 0, stat.S_ISVTX, stat.S_ISGID]) if path.is_dir() else 0
    path.chmod(special | digits[0] << 6 | digits[1] << 3 | digits[2])


def grow(dice, top, depth=2):
    top.mkdir()
    for name in dice.sample("abc", dice.choice([0, 2, 3] if depth < 2 else [3])):
        if depth and dice.random() < 0.7:
            grow(dice, top / name, depth - 1)
        else:
            (top / name).write_bytes(dice.randbytes(4))
            give_random_rights(dice, top / name)
    give_random_rights(dice, top)


def make_twin(mount, tree):
    items = [{"op": "remove", "path": "twin", "recursive": True}] * (mount.path / "twin").exists()
    items += [{"op": "copy", "path": tree, "to": "twin", "exact": True}]
    assert ask(ROOT, mount.path, "batch", items=items)["exit"] == 0


def random_paths(dice, top):
    names = [str(path.relative_to(top)) for path in walk(top)] or ["a"]
    fresh = str(Path(dice.choice([".", *names])).parent / dice.choice("de"))
    return dice.choice(names), dice.choice([fresh, fresh, dice.choice(names)])


def tool(*words):
    """A program gets the effective ids as its real ones, or it would test rights with root's."""
    ids = dict(user=os.geteuid(), group=os.getegid())
    if subprocess.run(words, capture_output=True, **ids).returncode:
        raise OSError(1, words[0])


def copy_by_hand(old, new):
    """A batch replaces a file by a new one, and merges no directories."""
    if os.path.lexists(new) and (os.path.isdir(new) or os.path.isdir(old)) or old == new:
        raise OSError(1, "it is in the way")
    if os.path.lexists(new):
        os.unlink(new)
    tool("cp", "-RT", "--preserve=mode", old, new)


def random_item(dice, top):
    """An item of a batch, and the same as system calls."""
    old, new = random_paths(dice, top)
    whole = top / old
    content = hashlib.sha256(whole.read_bytes() if whole.is_file() else b"").hexdigest()
    return dice.choice(
        [
            *[({"op": "rename", "path": old, "to": new}, lambda: os.rename(old, new))] * 3,
            *[({"op": "copy", "path": old, "to": new}, lambda: copy_by_hand(old, new))] * 2,
            ({"op": "exchange", "path": old, "to": new}, lambda: renameat2(old, new, EXCHANGE)),
            ({"op": "mkdir", "path": f"{new}/a"}, lambda: os.makedirs(f"{new}/a", exist_ok=True)),
            ({"op": "remove", "path": old}, lambda: (os.unlink, os.rmdir)[os.path.isdir(old)](old)),
            ({"op": "remove", "path": old, "recursive": True}, lambda: tool("rm", "-r", old)),
            ({"op": "present", "path": old}, lambda: os.lstat(old)),
            ({"op": "present", "path": old, "sha256": content}, lambda: Path(old).read_bytes()),
        ]
    )


def without_setgid(description):
    """cp clears the bit that a new directory has inherited, and a batch leaves it."""
    return {
        name: (int(rights[0], 8) & ~stat.S_ISGID, *rights[1:], content)
        for name, (rights, content) in description.items()
    }


def test_a_batch_does_what_the_system_calls_do(shared):
    twin, outcomes = shared.hold().path / "twin", []
    for seed in SEEDS:
        dice, tree = random.Random(seed), shared.path / str(seed)
        grow(dice, tree)
        make_twin(shared, tree.name)
        for step in range(25):
            who = dice.choice([AS_ANNA, AS_ANNA, AS_BEN, AS_COLLEAGUE])
            item, calls = random_item(dice, tree)
            with acting(who, twin):
                allowed = not errno_of(calls)
            answer = ask(who, shared.path, "batch", path=tree.name, items=[item])
            assert (answer["exit"] == 0) == allowed, (seed, step, who, item, answer)
            outcomes.append(allowed)
            view = without_setgid if item["op"] == "copy" else dict
            if allowed and item["op"] != "present":
                assert view(describe(tree)) == view(describe(twin)), (seed, step, who, item)
            if item["op"] == "copy" or not allowed and item["op"] in ("mkdir", "remove"):
                make_twin(shared, tree.name)
    assert len(outcomes) / 10 < sum(outcomes) < len(outcomes) * 9 / 10


def random_call(dice, top):
    old, new = random_paths(dice, top)
    mode, acl = dice.choice([0o755, 0o700, 0o555, 0o2770]), random_acl(dice)
    return dice.choice(
        [
            *[lambda: os.rename(old, new), lambda: Path(new).write_text("written")] * 2,
            lambda: os.rmdir(old) if os.path.isdir(old) else os.unlink(old),
            lambda: os.mkdir(new),
            lambda: os.chmod(old, mode),
            lambda: os.chown(old, -1, STAFF),
            lambda: os.setxattr(old, ACCESS, acl),
            lambda: os.setxattr(old, "user.note", b"1"),
        ]
    )


def begin(who, mount, path):
    number = ask(who, mount.path, "tx-begin", path=path)["id"]
    return number, mount.path / f".stagefs-tx-{number}"


def outcome(who, top, call):
    with acting(who, top):
        return errno_of(call)


def test_a_commit_takes_all_that_the_kernel_has_allowed(shared):
    twin = shared.hold().path / "twin"
    for seed in SEEDS:
        dice, tree = random.Random(seed), shared.path / str(seed)
        grow(dice, tree)
        os.chown(tree, ANNA, -1)
        tree.chmod(tree.stat().st_mode | 0o700)
        make_twin(shared, tree.name)
        number, clone = begin(AS_ANNA, shared, tree.name)
        for _ in range(30):
            call = random_call(dice, twin)
            assert outcome(AS_ANNA, clone, call) == outcome(AS_ANNA, twin, call), seed
        answer = ask(AS_ANNA, shared.path, "tx-commit", id=number)
        assert answer["exit"] == 0 and describe(tree) == describe(twin), (seed, answer)


# What a user does in a clone, and what root then does in the original.
TIGHTENINGS = [
    (": >b", "chmod 555 ."),
    ("rm d/mine", "chown 0 d"),
    ("rm d/theirs", "chown 0 d; chmod 1777 d"),
    ("mv d e/d", "chown 0 d"),
    ("mv d/mine e", f"setfacl -m u:{ANNA}:rx e"),
    ("echo >d/mine", "chmod 0 d"),
    ("echo >d/theirs", "chmod 644 d/theirs"),
    ("chmod 777 d", "chown 0 d"),
    ("touch d/mine", "chmod 0 d"),
    ("touch d/mine", "mv d ../../vault/hidden"),
    ("ln d/mine e/link", "chmod 0 d"),
    (": >b", "chmod 700 .."),
]


def test_a_commit_is_no_way_around_rights_that_were_taken_since(office):
    for index, (change, tightening) in enumerate(TIGHTENINGS):
        top = office.path / f"{index}/tree"
        write(top, {"d/mine": b"1", "d/theirs": b"2", "e/f": b"3"})
        (top / "e").chmod(0o777)
        (top / "d/theirs").chmod(0o666)
        for path in (top, top / "d", top / "d/mine"):
            os.chown(path, ANNA, ANNA)
        number, clone = begin(AS_ANNA, office, f"{index}/tree")
        shell(AS_ANNA, office, f"cd {clone}; {change}")
        assert ask(AS_ANNA, office.path, "tx-commit", id=number, dry_run=True)["exit"] == 0
        subprocess.run(["sh", "-ec", tightening], cwd=top, check=True)
        before = describe(top)
        answer = ask(AS_ANNA, office.path, "tx-commit", id=number)
        assert answer["exit"] and "hidden" not in str(answer), (change, tightening, answer)
        assert describe(top) == before


def test_a_commit_needs_the_groups_of_now(office):
    without_staff = (ANNA, ANNA, [])
    for change in ("echo >team/doc", f": >anna/p; chgrp {STAFF} anna/p; chmod g+xs anna/p"):
        number, clone = begin(AS_ANNA, office, "")
        shell(AS_ANNA, office, f"cd {clone}; {change}")
        assert "denied" in ask(without_staff, office.path, "tx-commit", id=number)["message"]
        assert ask(AS_ANNA, office.path, "tx-commit", id=number)["exit"] == 0


def test_the_commands(office, new_mount, store, tmp_path):
    other = new_mount("allow_other", on=servers.Directory(tmp_path / "second")).start()
    other.path.chmod(0o777)
    (tmp_path / "local").mkdir()
    os.chown(tmp_path / "local", ANNA, ANNA)
    script = f"""L={tmp_path}/local; mkdir $L/t; printf 7 >$L/t/f; printf 7 >$L/twin
        stagefs promote anna/new team/done/a
        stagefs promote $L/t anna/t
        stagefs remove $L/twin --after anna/t/f
        stagefs promote anna/old {other.path}/old
        stagefs promote root/f team/f --keep-source
        stagefs run team -- sh -c "printf 8 >$PWD/team/doc"
        clone=$(stagefs tx begin anna); printf 9 >$clone/b; stagefs tx commit $clone
        id=$(stagefs promote anna/b anna/c --no-wait); stagefs wait . $id; stagefs status . $id"""
    assert shell(AS_ANNA, office, script).stdout == "done\n"
    results = {"team/done/a": b"1", "anna/t/f": b"7", "team/f": b"6", "team/doc": b"8"}
    assert published(store).items() > (results | {"anna/c": b"9"}).items()
    assert published(other.store) == {"old/a": b"2"} and not (office.path / "anna/old").exists()
    assert not os.listdir(tmp_path / "local")
    owners = [permissions(office.path / name)[1:3] for name in results]
    assert owners == [(ANNA, ANNA), (ANNA, ANNA), (ANNA, STAFF), (0, STAFF)]


def test_a_view_may_begin_below_a_closed_directory(office, store, tmp_path):
    (tmp_path / "data").mkdir()
    bind = f"mount -n --bind vault/open {tmp_path}/data"
    script = f"cd {tmp_path}/data; stagefs promote f d/f; stagefs run d -- mv f g; mv d/g f"
    for before in (bind, f"{bind}; cd /; umount -nil {office.path}"):
        shell(AS_ANNA, office, script, before=before)
    for op in ("tx-begin", "footprint"):
        assert ask(AS_ANNA, office.path, op, path="vault/open")["code"] == "denied"
    items = [{"op": "rename", "path": "vault/open/f", "to": "anna/f"}]
    assert ask(AS_ANNA, office.path, "batch", items=items)["code"] == "denied"


def test_a_copy_gains_no_privileges(office):
    program, device = office.path / "root/f", office.path / "root/null"
    program.chmod(0o6775)
    os.mknod(device, stat.S_IFCHR | 0o666, os.makedev(1, 3))
    for name in ("user.note", "trusted.note", "security.note"):
        os.setxattr(program, name, b"1")
    for exact, mode in ((False, "0o100775"), (True, "0o100755")):
        item = {"op": "copy", "path": "root/f", "to": "anna/f", "exact": exact}
        assert ask(AS_ANNA, office.path, "batch", items=[item])["exit"] == 0
        assert permissions(office.path / "anna/f") == (mode, ANNA, ANNA, {"user.note": b"1"})
        assert ask(AS_ANNA, office.path, "batch", items=[item | {"path": "root/null"}])["exit"] == 1


def test_no_answer_tells_what_they_cannot_read(office):
    os.link(office.path / "anna/new", office.path / "anna/closed/hidden-link")
    office.sync()

    def batch(**item):
        return "batch", {"items": [{"op": "present", **item}]}

    def proof(op, path, **file):
        return op, {"path": "anna", "files": [{"path": path, **file}]}

    for name in ("closed/hidden", "closed/missing", "closed/missing/too"):
        for op, request in (
            batch(path=f"anna/{name}"),
            batch(path=f"anna/{name}", op="absent"),
            batch(path="anna/secret", sha256=SECRET),
            batch(path="anna/secret", sha256="0" * 64),
            batch(path="anna/closed", count=len(name) % 3),
            proof("prove-stored", "secret", hash=f"sha256:{SECRET}"),
            proof("prove-present", "secret", hash="sha256:" + "0" * 64),
            ("footprint", {"path": "anna"}),
            ("tx-begin", {"path": f"anna/{name}"}),
        ):
            answer = ask(AS_ANNA, office.path, op, **request)
            assert answer.get("code") == "denied" and SECRET not in str(answer), (request, answer)
    assert "hidden" not in str(ask(AS_ANNA, office.path, "footprint", path="anna/new"))
    changes = shell(AS_ANNA, office, "stagefs run anna --dry-run -- sh -c 'echo >new'").stdout
    assert sorted(changes.split()) == ["/anna/closed", "/anna/new", "changed", "changed"]

    office.inject("refuse", "rename", "hidden")
    write(office.path, {"anna/closed/hidden2": b"1"})
    move = json.dumps({"op": "rename", "path": "closed", "to": "moved"})
    refused = shell(AS_ANNA, office, f"echo '{move}' | stagefs apply anna", 75)
    assert "ask the mount's owner" in refused.stderr
    refused = shell(AS_ANNA, office, "stagefs promote root/f team/hidden3 --keep-source", 75)
    assert "/team/hidden3" in refused.stderr and "hidden2" not in refused.stderr


def test_a_clone_is_its_users_alone(office):
    number, clone = begin(AS_ANNA, office, "team")
    roots = begin(ROOT, office, "team")[1]
    shell(AS_ANNA, office, f"printf 7 >{clone}/doc; test ! -e {roots}")
    for path in (clone, f".stagefs/tx-{number}"):
        shell(AS_COLLEAGUE, office, f"cat {path}/doc", 1)
    item = {"op": "copy", "path": f".stagefs/tx-{number}/doc", "to": "team/taken"}
    assert ask(AS_COLLEAGUE, office.path, "batch", items=[item])["code"] == "denied"
    for op in ("tx-commit", "tx-abort"):
        assert ask(AS_COLLEAGUE, office.path, op, id=number)["code"] == "not found"
    lists = [ask(who, office.path, "tx-list") for who in (AS_COLLEAGUE, AS_ANNA, ROOT)]
    assert [[tx["uid"] for tx in each["transactions"]] for each in lists] == [[], [ANNA], [ANNA, 0]]
    assert stagefs("tx", "abort", office.path, number).returncode == 0


def test_nobody_takes_the_name_of_a_clone_to_come(office):
    office.path.chmod(0o1777)
    shell(AS_BEN, office, "ln -s root bait")
    for take in (os.path.lexists, lambda name: os.link("bait", name, follow_symlinks=False)):
        latest = begin(AS_ANNA, office, "team")[0]
        with acting(AS_BEN, office.path):
            for number in range(latest + 1, latest + 100):
                errno_of(take, f".stagefs-tx-{number}")
        number, clone = begin(AS_ANNA, office, "team")
        assert number < latest + 100 and shell(AS_ANNA, office, f"ls {clone}/").stdout == "doc\n"


def test_operations_and_keys_are_their_users_own(office):
    def apply(who, name):
        item = {"op": "mkdir", "path": f"team/{name}"}
        return ask(who, office.path, "batch", items=[item], key="daily")["id"]

    numbers = [apply(AS_ANNA, "a"), apply(AS_COLLEAGUE, "b"), apply(ROOT, "c")]
    assert len(set(numbers)) == 3 and apply(AS_ANNA, "a") == numbers[0]
    plan = {"target_inside": "team/x"}
    number = ask(AS_ANNA, office.path, "operation-new", plan=plan, key="move")["id"]
    for op in ("operation-get", "operation-await", "operation-end", "batch"):
        for each in (number, numbers[2]):
            answer = ask(AS_COLLEAGUE, office.path, op, id=each, outcome="failed")
            assert answer["code"] == "not found" and "plan" not in answer
    assert ask(ROOT, office.path, "operation-get", key="move")["code"] == "not found"
    assert ask(ROOT, office.path, "operation-get", id=number)["foreign"]
    assert "foreign" not in ask(AS_ANNA, office.path, "operation-get", key="move")
    assert ask(ROOT, office.path, "batch", id=number)["code"] == "not permitted"
    lock = {"name": f"promotion {number}", "timeout": 0}
    with asking(AS_ANNA, office.path, "lock", **lock):
        exits = [ask(who, office.path, "lock", **lock)["exit"] for who in (ROOT, AS_COLLEAGUE)]
    assert exits == [75, 0]
    office.inject("fail")
    placing = {"id": number, "items": [{"op": "mkdir", "path": "team/x"}]}
    assert [ask(AS_ANNA, office.path, "batch", **placing)["exit"] for _ in range(2)] == [0, 2]
    assert ask(AS_ANNA, office.path, "operation-end", id=number, outcome="done")["exit"] == 75
    office.heal()
    (office.path / "team/a").rmdir()
    office.cold()
    assert ask(AS_ANNA, office.path, "operation-await", id=apply(AS_ANNA, "a"))["exit"] == 0
    assert not (office.path / "team/a").exists()


def test_root_does_not_go_on_with_their_promotion(office):
    script = "stagefs promote anna/new anna/b --after team/later --timeout 0.1 --json"
    number = json.loads(shell(AS_ANNA, office, script, 75).stdout)["id"]
    write(office.path, {"team/later": b"1"})
    waited = stagefs("wait", office.path, number)
    assert waited.returncode == 75 and "as that user" in waited.stderr
    assert not (office.path / "anna/b").exists()
    shell(AS_ANNA, office, f"stagefs wait . {number}; test -e anna/b")


def test_what_is_closed_and_what_is_limited(office):
    for op in "set snapshot restore gc audit repair state history follow unpublished".split():
        assert ask(AS_ANNA, office.path, op, path="anna")["code"] == "not permitted"
    scratch = {"path": "root/f", "name": ".stagefs-scratch-1", "spots": [{"directory": "root"}]}
    for op, request in (
        ("scratch-make", scratch),
        ("tx-begin", {"path": "", "empty": True, "for": "root/f"}),
        ("operation-new", {"plan": {"target_inside": "root/f"}}),
        ("batch", {"kind": "remove", "about": "root/f"}),
    ):
        assert ask(AS_ANNA, office.path, op, **request)["code"] == "denied", op
    assert ask(AS_ANNA, office.path, "batch", key="k" * 20000)["exit"] == 2
    large = [{"op": "absent", "path": "x" * 250}] * 1500
    assert ask(AS_ANNA, office.path, "batch", items=large)["exit"] == 0
    endless = [{"op": "present", "path": "root", "count": 2_000_000}]
    assert "split it" in ask(AS_ANNA, office.path, "batch", items=endless)["message"]
    exits = [ask(AS_BEN, office.path, "tx-begin", path="root")["exit"] for _ in range(65)]
    assert exits == [0] * 64 + [75] and begin(AS_ANNA, office, "root")


def test_a_run_keeps_in_place_only_what_its_user_may_change(office):
    for directory, failure in (("root", 0), ("anna", errno.EBUSY)):
        command = [office.path.parents[1] / "stagefs", "run", directory, "--relative", "--", "cat"]
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        with subprocess.Popen(command, cwd=office.path, user=ANNA, group=ANNA, **pipes) as run:
            run.stdin.write(b"\n")
            assert run.stdout.readline()
            assert errno_of(os.rename, office.path / directory, office.path / "moved") == failure


def test_reading_commands_show_what_the_kernel_would(office):
    os.setxattr(office.path / "anna/secret", "user.note", b"hidden")
    listed = shell(AS_ANNA, office, "stagefs refresh anna; stagefs ls anna --json").stdout
    assert "/anna/closed" in listed and SECRET not in listed
    for refused in "cat anna/secret", "ls anna -R", "get anna/closed anna/x", "ls . --at now":
        said = shell(AS_ANNA, office, f"stagefs {refused}", status=1).stderr
        assert "Permission denied" in said or "only root" in said
    for op, path in ("export", "vault/open/f"), ("export", "vault/none"), ("refresh", "vault/none"):
        assert "Permission denied" in ask(AS_ANNA, office.path, op, path=path)["message"]
    shell(AS_ANNA, office, "stagefs get team/doc anna/copy; echo 5 | stagefs put - anna/piped")
    for name, data in ("copy", b"4"), ("piped", b"5\n"):
        assert (office.path / "anna" / name).read_bytes() == data


def test_an_inbox(office):
    places = "anna/old --output anna/out --archive anna/done --stable 0 --once"
    shell(AS_ANNA, office, f"stagefs inbox {places} -- cp -t .")
    for name in "anna/out/a", "anna/done/a":
        assert office.store.get(name) == b"2" and (office.path / name).stat().st_uid == ANNA
    places = places.replace("anna/old", "root")
    shell(AS_ANNA, office, f"stagefs inbox {places} -- cp -t .", status=1)
    assert office.store.get("root/f") == b"6" and not (office.path / "anna/out/f").exists()
