# Sourced by the other scripts: makes .venv if need be, installs the project into it with the extras in $1, and enters it.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
source .venv/bin/activate
stamp=".venv/installed${1:+-$1}"
if ! cat pyproject.toml constraints.txt | cmp -s - "$stamp"; then
    python -m pip install --quiet --constraint constraints.txt --editable ".${1:+[$1]}"
    cat pyproject.toml constraints.txt > "$stamp"
fi
