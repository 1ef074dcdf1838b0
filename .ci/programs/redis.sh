#!/usr/bin/env bash
# The store tests start a real redis-server on loopback.
set -euo pipefail

if command -v redis-server >/dev/null || [ -x .programs/bin/redis-server ]; then
    exit 0
elif [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends redis-server
elif command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$PWD/.programs/redis" -c conda-forge redis-server
    mkdir -p .programs/bin
    ln -sf ../redis/bin/redis-server .programs/bin/redis-server
else
    echo "The Redis tests need redis-server: sudo apt-get install redis-server (or brew install redis)"
fi
