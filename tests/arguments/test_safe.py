"""Safe paths in a temporary folder, and safe URLs with a fake resolver. Nothing connects."""

import os
import socket
import threading

import pytest
from pydantic import BaseModel, TypeAdapter

from airlock import (
    Airlock,
    AirlockConfig,
    SafePath,
    SafePathInTmp,
    SafePathStrict,
    SafeURL,
    SafeURLAllowHttp,
)

ADDRESSES = {
    "example.com": ["93.184.216.34"],
    "xn--bcher-kva.example": ["93.184.216.34"],
    "inside.example": ["10.0.0.5"],
    "mixed.example": ["93.184.216.34", "::1"],
}


def resolver(host, port):
    if host not in ADDRESSES:
        raise socket.gaierror
    return [(0, 0, 0, "", (address, port)) for address in ADDRESSES[host]]


def send(annotation, value, **settings):
    def tool(it):
        return it

    tool.__annotations__["it"] = annotation
    guard = Airlock(AirlockConfig(resolver=resolver, sanitize_output=False, **settings))
    guard(tool)
    return guard.call("tool", {"it": value})


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path.resolve() / "root"
    (root / "docs").mkdir(parents=True)
    (tmp_path / "root-other").mkdir()
    links = {"out": tmp_path, "alias": "docs", "innocent": ".env", "loop": "loop"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    (tmp_path / "way-in").symlink_to(root / "docs")
    monkeypatch.chdir(root)
    return root


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ("docs/new.txt", "docs/new.txt"),
        ("docs/../a..b", "a..b"),
        ("alias/a", "docs/a"),
        ("alias", "alias"),
        (".", ""),
        (".env.example", ".env.example"),
        ("~$report.docx", "~$report.docx"),
    ],
)
def test_the_tool_gets_the_resolved_folder_and_the_final_name(root, sent, received):
    assert send(SafePath, sent).result == str(root / received)


@pytest.mark.parametrize(
    "path",
    [
        *("..", "../root-other/a", "../way-in", "out", "out/a", "missing/../out/a"),
        *("loop/../out/a", "missing/../loop/../out/a", "", "a\0b", "a" * 5000, "~/a", "file:///a"),
        *(".env", "docs/.ENV.local", ".ssh/config", "id_rsa", "server.pem", "innocent"),
    ],
    ids=lambda path: repr(path[:30]),
)
def test_unsafe_paths(root, path):
    assert send(SafePath, path).validation_errors[0]["type"] == "unsafe_path"


def test_strict_paths(root):
    assert send(SafePathStrict, "./docs/a").result == str(root / "docs/a")
    for path in (str(root / "a"), "docs/../a", ".hidden/a", "alias/a", "alias"):
        assert send(SafePathStrict, path).code == "invalid_arguments"


def test_roots(root, monkeypatch):
    roots = [root / "alias", root.parent / "root-other"]
    assert send(SafePath, "a", roots=roots).result == str(root / "docs/a")
    assert send(SafePath, str(roots[1] / "a"), roots=roots).ok
    assert not send(SafePath, str(root / "a"), roots=roots).ok
    assert not send(SafePath, "a", roots=[]).ok
    monkeypatch.chdir(os.sep)
    assert not send(SafePath, str(root / "a")).ok


def test_a_default_path_starts_from_the_root_too(root):
    @Airlock(AirlockConfig(roots=root / "docs", sanitize_output=False))
    def listing(folder: SafePath = "."):
        return folder

    assert listing() == str(root / "docs")


def test_the_temporary_folder(root, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(root / "docs"))
    assert send(SafePathInTmp, str(root / "docs/a")).ok
    assert not send(SafePathInTmp, str(root / "a")).ok


class Job(BaseModel):
    source: SafePath


class Batch(BaseModel):
    jobs: list[Job]


def test_nested_paths_also_in_instances_that_a_framework_made(root):
    assert TypeAdapter(SafePath).json_schema() == {"type": "string"}
    assert not send(list[SafePath] | None, ["a", "../a"]).ok
    for make in (dict, Batch.model_validate):
        assert not send(Batch, make({"jobs": [{"source": "../a"}]})).ok
        batch = send(Batch, make({"jobs": [{"source": "a"}]})).result
        assert batch.jobs[0].source == str(root / "a")


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/a b?c=@d",
        "HTTPS://Example.COM.:8443/",
        "https://bücher.example/",
        "https://93.184.216.34/",
        "https://[2606:2800:220:1::1]/",
    ],
)
def test_public_urls(url):
    assert send(SafeURL, url).result == url


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "a.localhost.", "127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1"),
        *("0177.0.0.1", "１２７。０。０。１", "0.0.0.0", "10.0.0.1", "169.254.1.1", "100.64.0.1"),
        *("[::1]", "[::]", "[::ffff:127.0.0.1]", "[64:ff9b::a00:1]", "[2002:a00:1::]", "[fd00::1]"),
        *("[fe80::1%25eth0]", "224.0.0.1", "%31%32%37.0.0.1", "inside.example", "mixed.example"),
        *("nowhere.example", "user:word@example.com", "example.com\\@10.0.0.1", "exam\nple.com"),
        *("", "example.com:99999", "[example.com]", "faß.example"),
    ],
)
def test_unsafe_hosts(host):
    response = send(SafeURLAllowHttp, f"http://{host}/")
    assert response.validation_errors[0]["type"] == "unsafe_url"


def test_schemes():
    assert send(SafeURLAllowHttp, "http://example.com").ok
    for url in ("http://example.com", "ftp://example.com", "example.com"):
        assert "https://" in send(SafeURL, url).fix_hints[0]


async def test_names_are_resolved_off_the_event_loop():
    threads = []

    def recording(host, port):
        threads.append(threading.current_thread())
        return resolver(host, port)

    @Airlock(AirlockConfig(resolver=recording))
    async def fetch(urls: list[SafeURL]):
        return len(urls)

    assert await fetch(["https://example.com"]) == 1
    assert threads and threading.current_thread() not in threads
