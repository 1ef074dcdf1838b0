#!/usr/bin/env bash
# spaCy's small English model, for the tests of masking names and places.
set -euo pipefail

prefix="$PWD/.programs/spacy-model"
[ -d "$prefix/conda-meta" ] && exit 0
.venv/bin/python -c 'import en_core_web_sm' 2>/dev/null && exit 0

if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --no-deps --prefix "$prefix" --channel conda-forge \
        spacy-model-en_core_web_sm=3.8
else
    echo "For the tests of names and places: .venv/bin/python -m spacy download en_core_web_sm"
fi
