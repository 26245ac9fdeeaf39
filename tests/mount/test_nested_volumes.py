"""A volume that lies inside another volume's directory."""

import errno
import os
import shutil
import subprocess

import pytest

from mounts import EXCHANGE, errno_of, published, read, renameat2, stagefs, wait_until, write


def inner_volume(new_mount, store):
    store.put("top/inner/kept", b"monday")
    inner = new_mount()
    inner.url = f"{store.url}/top/inner"
    write(inner.start().path, {"changed": b"monday"})
    assert stagefs("snapshot", "create", inner.path, "monday").returncode == 0
    write(inner.path, {"changed": b"tuesday"})
    inner.stop()
    return inner


def everything_below(store, prefix):
    return {key: store.get(key) for key in store.keys() if key.startswith(prefix)}


def test_a_volume_inside_another_is_read_only_there(new_mount, store):
    inner = inner_volume(new_mount, store)
    before, outer = everything_below(store, "top/inner/"), new_mount().start()
    write(outer.path, {"top/beside": b"1", "file": b"2"})
    scripts = [
        "rm -rf top/inner",
        "mv top/inner moved",
        "mv top moved",
        "mv top/inner/.stagefs top/history",
        "mv top/inner/kept taken",
        "mv file top/inner/kept",
        "ln top/inner/kept link",
        "echo 1 >top/inner/kept",
        "echo 1 >top/inner/.stagefs/log/new",
    ]
    for script in scripts:
        assert subprocess.run(script, shell=True, cwd=outer.path).returncode, script
        assert stagefs("run", outer.path, "--", "sh", "-c", script).returncode, script
    batch = '{"op": "remove", "path": "top", "recursive": true}'
    done = stagefs("apply", outer.path, input=batch)
    assert done.returncode == 1 and "/top/inner is another stagefs volume" in done.stderr
    os.unlink(outer.path / "top/beside")
    assert errno_of(os.unlink, outer.cold().path / "top/inner/kept") == errno.EROFS
    assert everything_below(store, "top/") == before
    monday = read(inner.start().path / ".stagefs/snapshots/monday")
    assert monday == {"kept": b"monday", "changed": b"monday"}


@pytest.mark.stores("dir")
def test_a_store_that_was_copied_in_is_plain_data_until_it_is_written(new_mount, store, tmp_path):
    inner = inner_volume(new_mount, store)
    shutil.move(store.root / "top/inner", tmp_path / "elsewhere")
    outer = new_mount("refresh=0").start()
    shutil.copytree(tmp_path / "elsewhere", outer.path / "top/backup")
    shutil.rmtree(outer.path / "top/backup")
    shutil.copytree(tmp_path / "elsewhere", outer.path / "top/inner")
    outer.sync()
    write(inner.start().path, {"later": b"1"})
    inner.stop()
    os.listdir(outer.path / "top/inner/.stagefs/log")
    assert errno_of(shutil.rmtree, outer.path / "top/inner") == errno.EROFS


@pytest.mark.parametrize("flags", [0, EXCHANGE])
def test_a_volume_that_nobody_has_looked_into_stays_in_its_place(new_mount, store, flags):
    inner_volume(new_mount, store)
    outer = new_mount().start()
    os.mkdir(outer.path / "other")
    names = [outer.path / "top/inner", outer.path / "other"]
    assert errno_of(renameat2, *(reversed(names) if flags else names), flags) == errno.EROFS


@pytest.mark.parametrize("link", ["top", "top/inner", "top/inner/kept", "top/inner/changed"])
def test_a_symbolic_link_moves_nothing_of_another_volume(new_mount, store, link):
    outer = new_mount("refresh=0").start()
    (outer.path / link).parent.mkdir(parents=True, exist_ok=True)
    os.symlink("elsewhere", outer.path / link)
    outer.stop()
    inner_volume(new_mount, store)
    before = everything_below(store, "top/")
    parent = (outer.start().path / link).parent
    store.put(f"{link}-beside", b"1")
    wait_until(lambda: any(name.endswith("-beside") for name in os.listdir(parent)))
    store.delete(f"{link}-beside")
    outer.sync()
    assert everything_below(store, "top/") == before


@pytest.mark.stores("dir")
@pytest.mark.parametrize("name", ["top", "top/inner"])
def test_a_file_waits_where_another_volume_has_its_name(new_mount, store, name):
    outer = new_mount("refresh=3600", faulty=True).start()
    (outer.path / name).parent.mkdir(exist_ok=True)
    outer.sync()
    outer.inject("stall", "put", ".stagefs/stage/")
    write(outer.path, {name: b"ours"})
    inner_volume(new_mount, store)
    before = everything_below(store, "top/")
    outer.heal()
    done = stagefs("sync", outer.path)
    assert everything_below(store, "top/") == before
    assert done.returncode == 1 and "another stagefs volume" in done.stderr
    os.rename(outer.path / name, outer.path / "moved")
    outer.sync()
    assert published(store) == {**before, "moved": b"ours"}
