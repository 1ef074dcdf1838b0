#!/usr/bin/env bash
# Airlock does not use bubblewrap. The sandbox's benchmark compares with it, and its tests, when run
# as root, use it to give an ordinary user the way to this Python.
set -euo pipefail

if command -v bwrap >/dev/null || [ "$(uname)" != Linux ]; then
    exit 0
elif [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends bubblewrap
else
    echo "The sandbox's benchmark needs bubblewrap: sudo apt-get install bubblewrap"
fi
