"""Where S3 keys come from, and how they are renewed. Roles are served by a mock."""

import contextlib
import email.utils
import errno
import json
import time

import pytest

import servers
import test_store_contract
from mounts import published, wait_until, write
from test_store_contract import STORED, Mock, S3Script, assert_fails, refusal, reply

client, s3 = test_store_contract.client, test_store_contract.s3
on_minio = pytest.mark.only("s3")


@pytest.fixture
def roles(stack):
    mock = stack.enter_context(contextlib.closing(Mock(S3Script)))
    mock.script = []
    return mock


@pytest.fixture
def aws(tmp_path, roles):
    """Variables for a home without keys, in which both kinds of role lead to the mock."""
    (tmp_path / ".aws").mkdir()
    return {
        "HOME": str(tmp_path),
        "AWS_ACCESS_KEY_ID": "",
        "AWS_SECRET_ACCESS_KEY": "",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{servers.HOST}:{roles.port}/keys",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{servers.HOST}:{roles.port}/",
    }


def profile(title, key_id, more=""):
    return f"[{title}]\naws_access_key_id = {key_id}\naws_secret_access_key = hush\n{more}\n"


def keys(key_id, seconds=3600, token="SessionToken"):
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))
    fields = {"AccessKeyId": key_id, "SecretAccessKey": "hush", "Expiration": expiry}
    return json.dumps({**fields, token: f"token-of-{key_id}"})


def signer(s3, call):
    """The key that signs the next request."""
    s3.script.append(STORED)
    outcome = call("put a 1")
    assert outcome.kind == "ok", outcome
    return s3.requests[-1][2]["authorization"].split("Credential=")[1].split("/")[0]


def move_clock(s3, seconds):
    later = email.utils.formatdate(time.time() + seconds, usegmt=True)
    s3.script.append(refusal(403, "RequestTimeTooSkewed", date=later))


def use_process(tmp_path, command):
    (tmp_path / ".aws/config").write_text(f"[default]\ncredential_process = {command}\n")


def test_the_order_of_sources(s3, client, aws, tmp_path, roles):
    assert_fails(client(s3, **aws).opened, "usage", "no keys for S3")
    (tmp_path / ".aws/credentials").write_text(profile("default", "usual") + profile("b", "b"))
    (tmp_path / ".aws/config").write_text(profile("profile b", "x") + profile("profile c", "c"))
    (tmp_path / "other").write_text(profile("default", "moved") + profile("profile d", "d"))
    variables = {"AWS_ACCESS_KEY_ID": "variable", "AWS_SECRET_ACCESS_KEY": "hush"}
    for options, env, expected in [
        ([], {}, "usual"),
        ([], {"AWS_PROFILE": "b"}, "b"),
        (["profile=c"], {"AWS_PROFILE": "b"}, "c"),
        ([], {"AWS_PROFILE": "b", **variables}, "variable"),
        (["profile=b"], variables, "b"),
        ([], {"AWS_SHARED_CREDENTIALS_FILE": "~/other"}, "moved"),
        (["profile=d"], {"AWS_CONFIG_FILE": str(tmp_path / "other")}, "d"),
    ]:
        assert signer(s3, client(s3, *options, **aws | env)) == expected
    assert_fails(client(s3, "profile=e", **aws).opened, "usage", 'no profile "e"')
    assert roles.requests == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_with_a_long_token(s3, client, aws, tmp_path, encoding):
    text = "\n" + profile("Default", "id", f"\nAWS_SESSION_TOKEN={'t' * 5000}==\nregion=eu-west-3")
    (tmp_path / ".aws/credentials").write_text(text, encoding, newline="\r\n")
    assert signer(s3, client(s3, **aws)) == "id"
    headers = s3.requests[-1][2]
    assert headers["x-amz-security-token"] == "t" * 5000 + "=="
    assert "/eu-west-3/" in headers["authorization"]


def test_a_role_arn_is_not_passed_over(s3, client, aws, tmp_path):
    (tmp_path / ".aws/config").write_text(profile("default", "id", "role_arn = arn:aws:iam::1:r"))
    assert_fails(client(s3, **aws).opened, "usage", "aws configure export-credentials")


def test_refused_keys_are_read_again(s3, client, aws, tmp_path):
    (tmp_path / ".aws/credentials").write_text(profile("default", "old"))
    call = client(s3, **aws)
    assert signer(s3, call) == "old"
    (tmp_path / ".aws/credentials").write_text(profile("default", "new"))
    s3.script.append(refusal(400, "ExpiredToken"))
    assert signer(s3, call) == "new"
    s3.script.append(refusal(400, "ExpiredToken"))
    assert_fails(call("put a 1"), "retryable", "with the keys from profile default: ExpiredToken")


def test_keys_are_renewed_before_they_expire(s3, client, aws, tmp_path):
    """The first keys are good for ten more minutes, and then the server's clock moves on by six."""
    use_process(tmp_path, "sh -c 'echo >>~/runs ; cat ~/keys'")
    (tmp_path / "keys").write_text(keys("first", 600))
    call = client(s3, **aws)
    assert signer(s3, call) == "first"
    (tmp_path / "keys").write_text(keys("second"))
    assert signer(s3, call) == "first"
    move_clock(s3, 360)
    assert [signer(s3, call), signer(s3, call)] == ["second", "second"]
    assert s3.requests[-1][2]["x-amz-security-token"] == "token-of-second"
    assert (tmp_path / "runs").read_text() == "\n\n"


def test_a_failed_renewal_costs_nothing_until_the_keys_expire(s3, client, aws, tmp_path):
    use_process(tmp_path, f"cat {tmp_path}/keys")
    (tmp_path / "keys").write_text(keys("first", 600))
    call = client(s3, **aws)
    assert signer(s3, call) == "first"
    (tmp_path / "keys").unlink()
    move_clock(s3, 360)
    assert signer(s3, call) == "first"
    move_clock(s3, 900)
    assert_fails(call("put a 1"), "retryable", "No such file")
    (tmp_path / "keys").write_text(keys("second"))
    s3.script.append(STORED)
    wait_until(lambda: call("put a 1").kind == "ok")


@pytest.mark.parametrize(
    "command, words",
    [
        ("/no/such/program", "No such file"),
        ("sh -c 'echo hush; echo log in first >&2; exit 1'", "sh failed: log in first"),
        ("echo hush", "not a JSON object"),
        ("""echo '{"SecretAccessKey": "hush"}'""", "AccessKeyId"),
        ("""echo '{"Version": 2, "SecretAccessKey": "hush"}'""", "Version"),
        ("yes hush", "64 KiB"),
        ("echo 'hush", "open quote"),
    ],
)
def test_a_process_that_fails(s3, client, aws, tmp_path, command, words):
    use_process(tmp_path, command)
    outcome = client(s3, **aws)("connect")
    assert_fails(outcome, "permanent", words)
    assert "hush" not in outcome.text and not s3.requests


def test_a_process_that_hangs(s3, client, aws, tmp_path):
    use_process(tmp_path, "sleep 600")
    assert client(s3, "stall_ms=200", **aws)("connect")[:2] == ("retryable", errno.ETIMEDOUT)


def test_the_role_of_a_container(s3, client, aws, roles, tmp_path):
    (tmp_path / "token").write_text("first\n")
    env = aws | {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(tmp_path / "token")}
    call = client(s3, "role=container", **env)
    roles.script += [reply(body=keys(name, token="Token")) for name in ("one", "two")]
    assert signer(s3, call) == "one"
    (tmp_path / "token").write_text("second")
    s3.script.append(refusal(400, "ExpiredToken"))
    assert signer(s3, call) == "two"
    assert s3.requests[-1][2]["x-amz-security-token"] == "token-of-two"
    asked = [(path, headers["authorization"]) for _, path, headers in roles.requests]
    assert asked == [("/keys", "first"), ("/keys", "second")]


def test_a_role_is_asked_while_the_lease_is_due(s3, client, aws, roles):
    call = client(s3, "role=container", **aws)
    assert call("lease").kind == "ok"
    roles.script.append(reply(body=keys("one", token="Token")))
    s3.script.append(reply(404))
    assert signer(s3, call) == "one"
    assert [verb for verb, _, _ in s3.requests] == ["HEAD", "PUT"]


def test_the_role_of_an_instance_bypasses_a_proxy(s3, client, aws, roles):
    roles.script += [reply(body=text) for text in ("pass", "backup\n", keys("id", token="Token"))]
    proxy = f"http://{servers.HOST}:{s3.port}"
    assert signer(s3, client(s3, "role=Instance", http_proxy=proxy, **aws)) == "id"
    folder = "/latest/meta-data/iam/security-credentials/"
    assert [(verb, path, h["x-aws-ec2-metadata-token"]) for verb, path, h in roles.requests] == [
        ("PUT", "/latest/api/token", None),
        ("GET", folder, "pass"),
        ("GET", folder + "backup", "pass"),
    ]
    assert roles.requests[0][2]["x-aws-ec2-metadata-token-ttl-seconds"]


@pytest.mark.parametrize(
    "answer, kind",
    [(reply(404), "permanent"), (reply(503), "retryable"), (reply(body="x" * 70000), "permanent")],
    ids=["no role", "busy", "endless"],
)
def test_a_role_that_fails(s3, client, aws, roles, answer, kind):
    roles.script.append(answer)
    assert_fails(client(s3, "role=container", **aws)("connect"), kind, "role=container")


@on_minio
@pytest.mark.concurrent
def test_a_mount_with_a_real_session_token(store, new_mount, aws, tmp_path, monkeypatch):
    import boto3

    sts = boto3.client(
        "sts",
        endpoint_url=store.endpoint,
        aws_access_key_id=store.key_id,
        aws_secret_access_key=store.secret,
        config=store.client.meta.config,
    )
    session = sts.assume_role(RoleArn="arn:xxx:xxx:xxx:xxxx", RoleSessionName="test")["Credentials"]
    text = json.dumps({"Version": 1, **session}, default=lambda moment: moment.isoformat())
    (tmp_path / "keys").write_text(text)
    use_process(tmp_path, f"cat {tmp_path}/keys")
    monkeypatch.setattr(store, "env", aws)
    mount, files = new_mount("log_level=debug").start(), {str(n): b"x" * n for n in range(50)}
    write(mount.path, files)
    mount.stop()
    assert published(store) == files
    kept = mount.said().encode() + (mount.state / "journal.db").read_bytes()
    assert not any(session[name].encode() in kept for name in ("SecretAccessKey", "SessionToken"))
