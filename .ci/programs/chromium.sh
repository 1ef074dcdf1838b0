#!/usr/bin/env bash
# The console's tests drive a real browser.
set -euo pipefail

if command -v chromium >/dev/null; then
    exit 0
elif [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium
else
    echo "The console's browser tests need chromium on PATH: sudo apt-get install chromium"
fi
