#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest.
# Those on public corpora run if the corpora are in $HF_NER_CORPORA, in the checkout or beside it.
set -euo pipefail
source "$(dirname "$0")/setup.sh" dev
for corpora in "${HF_NER_CORPORA:-}" corpora ../shared/corpora; do
    [ -d "$corpora" ] && export HF_NER_CORPORA=$(cd "$corpora" && pwd) && break
done
python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
