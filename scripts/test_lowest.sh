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

# This environment borrows the packages of .venv, so that only those that differ are installed, and torch is not.
lowest=$environments/lowest
python -m venv --clear "$lowest"
site_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
python -c "$site_packages" > "$("$lowest/bin/python" -c "$site_packages")/borrowed.pth"
python - > "$lowest/requirements.txt" <<'END'
import re, tomllib
with open("pyproject.toml", "rb") as file:
    for requirement in tomllib.load(file)["project"]["dependencies"]:
        name, version = re.match(r"(.+?)>=([\d.]+)", requirement).groups()
        print(f"{name}=={version}{'' if '.' in version else '.0'}.*")
END
source "$lowest/bin/activate"
python -m pip install --quiet --no-warn-conflicts --constraint constraints.txt --requirement "$lowest/requirements.txt"
python -m pip install --quiet --no-deps --editable .
# A borrowed package may name a pytest plugin that its lower release lacks.
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -p xdist --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
