from pathlib import Path

import pytest

from airlock import Airlock, AirlockConfig, AirlockContext


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path.resolve() / "files"
    for folder in ("shared/locked", "shared2", "home/ada", "home/bob"):
        (root / folder).mkdir(parents=True)
    (root / "home/bob/diary").write_text("private")
    (root / "shared/link").symlink_to(root / "home/bob/diary")
    (root / "home/eve").symlink_to(root / "home/bob")
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def guard(load, root):
    guard = Airlock(
        policy=load(f"""
        default: allow
        roles: {{viewer: {{}}, editor: {{inherits: viewer}}}}
        directories:
          - {{path: '{root}/shared/', read: viewer, write: editor, list: '*'}}
          - {{path: shared/locked, read: editor}}
          - {{path: shared/caf\u00e9}}
          - {{path: home/notices, read: '*'}}
          - {{path: '{root}/home/{{user_id}}', read: '*', write: '*'}}
        """)
    )
    for access in ("read", "write", "list"):
        guard.tool(name=access, paths={"path": access})(lambda path: path)
    return guard


@pytest.mark.parametrize(
    ("user", "role", "access", "path", "allowed"),
    [
        ("ada", "viewer", "read", "shared/a", True),
        ("ada", "editor", "read", "shared/a", True),
        ("ada", "viewer", "write", "shared/a", False),
        ("ada", "nobody", "list", "shared", True),
        ("ada", "editor", "read", "shared2/a", False),
        ("ada", "viewer", "read", "shared/locked/a", False),
        ("ada", "viewer", "read", "shared/LOCKED/a", False),
        ("ada", "viewer", "read", "shared/cafe\u0301/a", False),
        ("ada", "editor", "read", "shared/locked/a", True),
        ("ada", "editor", "write", "shared/locked/a", False),
        ("ada", "editor", "write", "shared", False),
        ("ada", "editor", "read", "shared/../home/bob/diary", False),
        ("ada", "editor", "read", "shared/link", False),
        ("bob", "editor", "read", "shared/link", True),
        ("ada", "editor", "read", "shared/.env", False),
        ("ada", "viewer", "write", "home/ada/a", True),
        ("ada", "viewer", "read", ["home/ada/a", "home/bob/diary"], False),
        ("ada", "viewer", "read", {"path": "home/ada/a"}, False),
        ("notices", "viewer", "read", "home/notices/a", True),
        ("notices", "viewer", "write", "home/notices/a", False),
        ("Notices", "viewer", "write", "home/Notices/a", False),
        ("eve", "viewer", "read", "home/eve/diary", False),
        *[
            (user, "viewer", "read", "home/bob/diary", False)
            for user in (None, ".", "..", "ada/../bob", "bob/", "../home", "/", "*", "{user_id}")
        ],
    ],
)
def test_directories(guard, user, role, access, path, allowed):
    with AirlockContext(user_id=user, roles=role):
        reply = guard.call(access, {"path": path})
    assert (reply.ok, reply.rule) == ((True, None) if allowed else (False, "directories"))


def test_a_refusal_says_nothing_of_what_exists(guard, root):
    (root / "home/bob/loop").symlink_to("loop")
    paths = ("home/bob/diary", "home/bob/none", "home/bob/loop", "home/bob/.env", "home/none/x")
    assert len({str(guard.call("read", {"path": path})) for path in paths}) == 1


def test_the_tool_gets_the_path_that_was_judged(guard, root):
    @guard.tool(paths={"path": "list"})
    def listing(path: Path):
        return path

    assert listing(Path("home/../shared")) == root / "shared"


def test_with_no_directories_the_roots_hold(root):
    read = Airlock(AirlockConfig(roots=root / "shared")).tool(paths={"path": "read"})
    read = read(lambda path=None: path)
    assert (read(), read("a")) == (None, str(root / "shared/a"))
    assert read("../home/bob/diary").code == read("link").code == "denied"


def test_a_relative_directory_does_not_open_the_whole_disk(load, root, monkeypatch):
    monkeypatch.chdir("/")
    guard = Airlock(policy=load("default: allow\ndirectories: [{path: ., read: '*'}]"))
    assert guard.tool(paths={"path": "read"})(lambda path: path)(str(root)).code == "denied"


@pytest.mark.parametrize(
    ("url", "allowed", "resolved"),
    [
        ("https://api.example.com/a", True, True),
        ("https://A.b.Example.COM.:8443", True, True),
        ("https://xn--bcher-kva.example", True, True),
        ("http://plain.example", True, True),
        ("https://inner.example.com", False, True),
        ("http://api.example.com", False, False),
        ("https://example.com", False, False),
        ("https://evilexample.com", False, False),
        ("https://api.example.com.evil.example", False, False),
        ("https://api.example.com@evil.example", False, False),
        ("https://evil.example/?api.example.com", False, False),
    ],
)
def test_hosts(load, url, allowed, resolved):
    asked = []

    def resolver(host, port):
        asked.append(host)
        return [(0, 0, 0, "", ("10.0.0.1" if "inner" in host else "93.184.216.34", port))]

    policy = load("default: allow\nhosts: ['*.Example.com', bücher.example, http://plain.example]")
    fetch = Airlock(AirlockConfig(resolver=resolver), policy).tool(urls="url")(lambda url: "page")
    reply = fetch(url)
    assert reply == "page" if allowed else reply.rule == "hosts"
    assert bool(asked) == resolved
