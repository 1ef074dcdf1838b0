#!/usr/bin/env bash
# The proxy's tests drive real MCP servers and the official conformance suite, which needs Node 22.
set -euo pipefail

pins=.ci/programs/mcp
home=$PWD/.programs/mcp
wanted=$(cat "$pins"/* | cksum)
[ "$(cat "$home/installed" 2>/dev/null)" = "$wanted" ] && exit 0
mkdir -p "$home" .programs/bin
export PATH=$PWD/.programs/bin:$PATH

if ! node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)' 2>/dev/null; then
    create=(micromamba create -q -y -p "$home/node" -c conda-forge nodejs=22)
    if [ ! -x "$home/node/bin/node" ]; then
        if ! command -v micromamba >/dev/null; then
            echo "The MCP tests need Node 22 or later. Run this script again after: ${create[*]}"
            exit 0
        fi
        "${create[@]}"
    fi
    ln -sf ../mcp/node/bin/node ../mcp/node/bin/npm .programs/bin/
    hash -r
fi

cp "$pins"/package*.json "$home"
npm ci --silent --no-audit --no-fund --ignore-scripts --prefix "$home"
.venv/bin/python -m uv --quiet venv --clear --python .venv/bin/python "$home/python"
.venv/bin/python -m uv --quiet pip install --compile-bytecode --python "$home/python/bin/python" \
    --requirement "$pins/requirements.txt"
ln -sf ../mcp/node_modules/.bin/{conformance,mcp-server-everything,mcp-server-filesystem} \
    ../mcp/python/bin/mcp-server-{git,time} .programs/bin/
echo "$wanted" >"$home/installed"
