from click.testing import CliRunner

from airlock.cli import main
from tests.masking.samples import shape

TEXT = b"\xef\xbb\xbfada@example.com \xff\r\nPASSWORD=hunter2 10.0.0.1 EMP-1"


def run(*arguments, given=TEXT):
    done = CliRunner().invoke(main, ["mask", *map(str, arguments)], input=given)
    return done.exit_code, shape(done.stdout_bytes.decode("latin-1")), done.stderr


def test_every_other_byte_is_kept(tmp_path):
    (tmp_path / "log").write_bytes((TEXT + b"\n") * 3000)
    expected = "\xef\xbb\xbf<EMAIL> \xff\r\nPASSWORD=<SECRET> 10.0.0.1 EMP-1"
    assert run() == (0, expected, "")
    assert run(tmp_path / "log") == (0, f"{expected}\n" * 3000, "")


def test_kinds_and_policy(tmp_path):
    assert run("--kind", "ip_address")[1].endswith("hunter2 <IP_ADDRESS> EMP-1")
    (tmp_path / "policy.yaml").write_text("version: 1\nmasking: {patterns: {badge: 'EMP-\\d'}}\n")
    assert run("--policy", tmp_path / "policy.yaml")[1].endswith("<SECRET> 10.0.0.1 <BADGE>")


def test_wrong_usage(tmp_path):
    assert run(tmp_path / "missing")[0] == run("--kind", "emial")[0] == 2
    status, output, message = run(given="ada@example.com".encode("utf-16"))
    assert (status, output) == (2, "") and "UTF-16" in message
