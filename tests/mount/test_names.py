"""Commands act on the very name that they are given, whatever other names its file has."""

import contextlib
import os

import pytest

from mounts import STAGEFS, published, read, stagefs, write
from test_transactions import expect, lines, on_dir
from views import BIND, view


def link_pair(mount):
    write(mount.path, {"a/f": b"1", "b/other": b"2"})
    os.link(mount.path / "a/f", mount.path / "b/f")
    mount.sync()
    return {"a/f": b"1", "b/f": b"1", "b/other": b"2"}


@contextlib.contextmanager
def reached(way, mount, folder, place):
    """A path to the file f in a folder of the mount."""
    if way == "bound file":
        with view(BIND, mount.path / folder / "f", place):
            yield place
    elif way == "bound parent":
        with view(BIND, mount.path / folder, place):
            yield place / "f"
    else:
        place.symlink_to(mount.path / folder)
        yield place / "f"


@on_dir
@pytest.mark.parametrize("way", ["linked parent", "bound parent", "bound file"])
@pytest.mark.parametrize("folder", "ab")
def test_each_command_takes_the_given_link(root, mount, store, tmp_path, way, folder):
    files, name = link_pair(mount), f"{folder}/f"
    rest = {key: data for key, data in files.items() if key != name}
    write(tmp_path, {"new": b"3"})
    assert stagefs("snapshot", "create", mount.path, "s").returncode == 0
    for number, (command, after) in enumerate(
        [
            (lambda f: ["promote", f, mount.path / "moved"], rest | {"moved": b"1"}),
            (lambda f: ["promote", tmp_path / "new", f, "--replace"], rest | {name: b"3"}),
            (lambda f: ["remove", f, "--after", mount.path / min(rest)], rest),
        ]
    ):
        with reached(way, mount, folder, tmp_path / f"way{number}") as path:
            listed = stagefs("manifest", path).stdout.split()
            assert listed[1:] == ["f"] and stagefs("diff", path, "s", "now").stdout == ""
            assert stagefs("log", path).stdout == stagefs("log", mount.path, "--path", name).stdout
            expect(0, "done", *command(path))
        assert read(mount.path) == published(store) == after
        expect(0, "done", "restore", mount.path, "--at", "s")
    (mount.path / "a/f").write_bytes(b"4")
    with reached(way, mount, folder, tmp_path / "way") as path:
        expect(0, "done", "restore", path, "--at", "s")
    assert published(store) == files | {"a/f": b"4", "b/f": b"4", name: b"1"}


@on_dir
def test_a_bound_file_whose_name_is_gone_is_not_taken_for_its_link(root, mount, tmp_path):
    link_pair(mount)
    with view(BIND, mount.path / "a/f", tmp_path / "bound") as bound:
        os.unlink(mount.path / "a/f")
        expect(1, "failed", "promote", bound, mount.path / "moved", cause="no name")
    assert read(mount.path) == {"b/f": b"1", "b/other": b"2"}


@on_dir
def test_a_bound_file_is_not_taken_for_what_has_its_old_name(root, mount, tmp_path):
    link_pair(mount)
    with view(BIND, mount.path / "a/f", tmp_path / "bound") as bound:
        expect(0, "done", "apply", mount.path, input=lines(dict(op="rename", path="a", to="c")))
        write(mount.path, {"a/f": b"1"})
        expect(1, "failed", "promote", bound, mount.path / "moved", cause="no name")


@on_dir
def test_a_batch_does_not_call_absent_what_lies_behind_a_symbolic_link(mount):
    link_pair(mount)
    (mount.path / "c").symlink_to("a")
    batch = lines(dict(op="absent", path="c/f"))
    expect(3, "conflict", "apply", mount.path, input=batch, cause="symbolic link")


@on_dir
def test_commands_work_through_a_bound_subdirectory(root, mount, store, tmp_path):
    write(mount.path, {"x/y/in": b"1", "in": b"outside"})
    write(tmp_path, {"local": b"2"})
    with view(BIND, mount.path / "x/y", tmp_path / "part") as part:
        expect(0, "done", "promote", part / "in", part / "out/a")
        expect(0, "done", "promote", tmp_path / "local", part / "out/b")
        expect(0, "done", "run", part / "out", "--", "cp", "a", "c")
        expect(0, "done", "tx", "commit", stagefs("tx", "begin", part).stdout.strip())
        expect(0, "done", "apply", part, input=lines(dict(op="rename", path="out/c", to="in")))
        expect(0, "done", "restore", mount.path / "in", "--at", "now", "--to", part / "back")
    below = {"out/a": b"1", "out/b": b"2", "in": b"1", "back": b"outside"}
    assert published(store) == {"in": b"outside"} | {f"x/y/{k}": v for k, v in below.items()}


@on_dir
def test_commands_inside_run_mean_the_clone(mount, store):
    files = link_pair(mount)
    write(mount.path, {"a/g": b"3"})
    script = f"""{STAGEFS} promote g h || test $? = 2
        {STAGEFS} remove f --after {mount.path}/b/f
        {STAGEFS} promote g {mount.path}/out; test ! -e f -a ! -e g"""
    words = ["run", mount.path / "a", "--", "sh", "-ec"]
    assert stagefs(*words, script + "; exit 9").returncode == 9
    assert read(mount.path) == files | {"a/g": b"3", "out": b"3"}
    expect(0, "done", *words, script)
    assert published(store) == {"b/f": b"1", "b/other": b"2", "out": b"3"}


@on_dir
def test_a_dry_run_names_the_link_in_its_directory(mount):
    link_pair(mount)
    for folder in "ab":
        said = stagefs("run", "--dry-run", mount.path / folder, "--", "chmod", "600", "f").stdout
        assert said.split() == ["changed", f"/{folder}/f"]


@pytest.mark.parametrize("how", ["apply", "promote"])
def test_a_copied_tree_keeps_its_own_links_only(mount, how):
    link_pair(mount)
    os.link(mount.path / "a/f", mount.path / "a/g")
    if how == "apply":
        expect(0, "done", "apply", mount.path, input=lines(dict(op="copy", path="a", to="c")))
    else:
        expect(0, "done", "promote", mount.path / "a", mount.path / "c", "--keep-source")
    (mount.cold().path / "c/f").write_bytes(b"new")
    assert read(mount.path / "c") == {"f": b"new", "g": b"new"}
    assert read(mount.path / "a") == {"f": b"1", "g": b"1"}
    assert [(mount.path / name).stat().st_nlink for name in ("a/f", "c/f")] == [3, 2]


@pytest.mark.parametrize("links", ["copy", "record"])
def test_one_link_onto_another(new_mount, store, links):
    mount = new_mount(f"links={links}").start()
    link_pair(mount)
    a, b = mount.path / "a/f", mount.path / "b/f"
    for move in (
        lambda: expect(0, "done", "promote", a, b),
        lambda: expect(0, "done", "apply", a.parents[1], input=lines(onto("rename"))),
    ):
        move()
        assert read(mount.path) == published(store) == {"b/f": b"1", "b/other": b"2"}
        os.link(b, a)
    expect(0, "done", "apply", mount.path, input=lines(onto("copy")))
    assert not a.samefile(b) and store.get("a/f") == store.get("b/f") == b"1"


def onto(op):
    return dict(op=op, path="a/f", to="b/f")


@on_dir
def test_a_link_that_the_store_refused_is_no_proof(faulty, tmp_path):
    write(faulty.path, {"f": b"1"})
    write(tmp_path, {"input": b"1"})
    faulty.sync()
    faulty.inject("refuse", "rename", "forbidden")
    os.link(faulty.path / "f", faulty.path / "forbidden")
    expect(1, "failed", "remove", tmp_path / "input", "--after", faulty.path / "forbidden")
    assert (tmp_path / "input").exists()


@on_dir
def test_an_id_is_known_through_a_symbolic_link_to_the_mount(mount, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(mount.path)
    number = expect(0, "done", "apply", link, input=lines({"op": "mkdir", "path": "d"}))["id"]
    expect(0, "done", "wait", link, number)
    expect(0, "done", "status", link, number)
    assert stagefs("gc", link).returncode == 0
