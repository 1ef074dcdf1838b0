import json
import os
import subprocess
import sys

import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from airlock import SetupError
from airlock.sandbox import confine_command
from tests.sandbox.support import eventually, marked, new_mark
from tests.support import program

pytestmark = pytest.mark.usefixtures("local")

SERVER = """
import os, socket
from mcp.server.mcpserver import MCPServer

server = MCPServer("files")

@server.tool()
def look(paths: list[str], port: int) -> str:
    online = socket.socket().connect_ex(("127.0.0.1", port)) == 0
    return f"{[os.path.exists(p) for p in paths]} {online} {os.environ['TOKEN']}"

server.run()
"""


def run(command, env=None, **opened):
    env = env or {}
    argv = confine_command(command, env=env, **opened)
    env = env | {"PATH": os.environ["PATH"]}
    return subprocess.run(argv, env=env, input="ping\n", capture_output=True, text=True)


async def test_an_mcp_server_sees_only_what_is_listed(tmp_path, monkeypatch, port):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.py").write_text(SERVER)
    (tmp_path / ".env").touch()
    (tmp_path / "data").mkdir()
    env = {"TOKEN": "not-for-ps"}
    argv = confine_command([sys.executable, "server.py"], env=env, read=["data"])
    assert "not-for-ps" not in " ".join(argv)
    parameters = StdioServerParameters(command=argv[0], args=argv[1:], env=env)
    async with stdio_client(parameters) as streams, ClientSession(*streams) as session:
        await session.initialize()
        paths = [str(tmp_path / "data"), str(tmp_path / ".env")]
        result = await session.call_tool("look", {"paths": paths, "port": port})
    assert result.content[0].text == "[True, False] False not-for-ps"


def test_a_node_program_finds_its_packages_and_an_open_network(tmp_path, port):
    node = program("node", "apt-get install nodejs")
    modules = tmp_path / "node_modules"
    (modules / "greet").mkdir(parents=True)
    (modules / "greet" / "index.js").write_text("module.exports = 'hello'")
    (modules / "server.js").write_text(f"""#!{node}
        require("net").connect({port}, "127.0.0.1", () => {{
            const line = require("fs").readFileSync(0, "utf8");
            console.log(JSON.stringify([require("greet"), line, process.env.MODE]));
            process.exit(3);
        }})""")
    (modules / "server.js").chmod(0o755)
    (tmp_path / "server").symlink_to("node_modules/server.js")
    done = run([str(tmp_path / "server")], {"MODE": "a"}, network=True)
    assert (done.returncode, done.stderr) == (3, "")
    assert json.loads(done.stdout) == ["hello", "ping\n", "a"]


def test_a_listed_folder_can_be_written(tmp_path):
    (tmp_path / "copy.py").write_text("open('line', 'w').write(open(0).read())")
    done = run([sys.executable, "copy.py"], write=[str(tmp_path)], cwd=str(tmp_path))
    assert done.returncode == 0
    assert (tmp_path / "line").read_text() == "ping\n"


def test_the_server_ends_with_its_children():
    name, mark = new_mark()
    code = mark + "import os, time\nos.fork() or os.setsid()\ntime.sleep(60)"
    with subprocess.Popen(confine_command([sys.executable, "-c", code], env={})) as server:
        eventually(lambda: len(marked(name)) == 2)
        server.terminate()
    eventually(lambda: not marked(name))


def test_a_server_cannot_have_too_many_processes():
    code = "import os, time\nfor _ in range(300): os.fork() or os._exit(time.sleep(60))"
    code += "\ntime.sleep(60)"
    done = run([sys.executable, "-S", "-c", code])
    assert done.returncode and ("too many" in done.stderr or "BlockingIOError" in done.stderr)


def test_a_missing_program_is_named():
    with pytest.raises(SetupError, match="no-such-program"):
        confine_command(["no-such-program"], env={})
