"""The HTML report, as a browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import servers
from mounts import write
from test_history import on_dir, output
from test_posix import shell

# Runs after the page's own script: types into the search box, and reports what is then shown.
PROBE = """<script>
const rows = id => [...document.querySelectorAll(`#${id} tr`)].slice(1)
    .map(row => [...row.cells].map(cell => cell.textContent));
const seen = {verdict: byId("verdict").innerText, bars: document.querySelectorAll("rect").length,
              images: document.images.length, hijacked: "hijacked" in window};
for (const id of ["findings", "bursts", "commands", "users", "problems", "events"])
    seen[id] = rows(id);
byId("search").value = "UNLINK  doc7";
byId("search").dispatchEvent(new Event("input"));
seen.found = rows("events");
add(document.body, "output").textContent = JSON.stringify(seen);
</script></body>"""


def browse(page):
    chromium = shutil.which("chromium") or servers.unavailable("chromium is missing")
    page.write_text(page.read_text().replace("</body>", PROBE))
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update""".split()
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={page}.profile"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [chromium, *flags, page.as_uri()], capture_output=True, text=True, timeout=200, check=True
    )
    return json.loads(html.unescape(re.search("<output>(.*)</output>", done.stdout)[1]))


@on_dir
def test_the_report_shows_an_attack_and_keeps_names_as_text(mount, store, tmp_path):
    trap = "<img src=x onerror=hijacked=1><!--<script>"
    write(mount.path, {f"doc{n}": b"text" for n in range(12)} | {"both": b"1", "lost": b"2"})
    write(mount.path, {f"{trap}</script>\u202e": b""})
    mount.sync()
    shell("rm doc*", mount.path)
    store.put("both", b"theirs")
    store.delete("lost")
    write(mount.path, {"both": b"ours"})
    output("sync", mount.path, status=3)
    output("report", store.url, "--output", tmp_path / "report.html")
    seen = browse(tmp_path / "report.html")
    assert "Failed checks" in seen["verdict"] and ["missing", "lost", ""] in seen["findings"]
    assert [row[2:6] for row in seen["bursts"]] == [["rm", str(os.getuid()), "0", "12"]]
    assert ["rm", "12", "0", "0", "12"] in [row[:5] for row in seen["commands"]]
    assert seen["users"][0][0] == str(os.getuid()) and seen["bars"] >= 3
    assert [row[1:3] for row in seen["problems"]] == [["conflict", "/both"]]
    assert f"/{trap}</script>\\u{{202e}}" in [row[5] for row in seen["events"]]
    assert (seen["images"], seen["hijacked"]) == (0, False)
    assert [row[3:6] for row in seen["found"]] == [["rm", "unlink", "/doc7"]]


@on_dir
def test_the_report_of_an_empty_volume(mount, tmp_path):
    (tmp_path / "report.html").write_text(output("report", mount.path))
    seen = browse(tmp_path / "report.html")
    assert "History and store are whole" in seen["verdict"] and seen["events"] == []
