#!/usr/bin/env bash
# Tags with saved models on older releases of transformers, without hf-ner. Then runs the tests with each dependency at
# the lowest minor release that pyproject.toml allows. Arguments go to that second run of pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh" dev
environments=$PWD/build/versions

older=()
for version in 4.57 5.0 5.11 5.16; do
    older+=("$environments/$version")
    [ -d "${older[-1]}" ] || python -m pip install --quiet --no-warn-conflicts --target "${older[-1]}" \
        "transformers==$version.*" "$(python -m pip freeze | grep '^numpy==')"
done
HF_NER_OLDER_TRANSFORMERS="$(IFS=:; echo "${older[*]}")" python -m pytest tests/shipping/test_without_hf_ner.py

lowest=$environments/lowest
rm -rf "$lowest"
borrowing_environment "$lowest"
python - > "$lowest/requirements.txt" <<'END'
import re, tomllib
with open("pyproject.toml", "rb") as file:
    for requirement in tomllib.load(file)["project"]["dependencies"]:
        name, version = re.match(r"(.+?)>=([\d.]+)", requirement).groups()
        print(f"{name}=={version}{'' if '.' in version else '.0'}.*")
END
python -m pip install --quiet --no-warn-conflicts --constraint constraints.txt --requirement "$lowest/requirements.txt"
python -m pip install --quiet --no-deps --editable .
python -m pytest -p xdist --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
