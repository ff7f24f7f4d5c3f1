# Sourced by the other scripts: makes .venv if need be, installs the project into it with the extras in $1, and enters it.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
source .venv/bin/activate
stamp=".venv/installed${1:+-$1}"
if ! cat pyproject.toml constraints.txt | cmp -s - "$stamp"; then
    python -m pip install --quiet --constraint constraints.txt --editable ".${1:+[$1]}"
    cat pyproject.toml constraints.txt > "$stamp"
fi

# Enters the environment in $1, which borrows the packages of .venv, so that only those that differ are installed.
borrowing_environment() {
    local site_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
    [ -x "$1/bin/python" ] || python -m venv "$1"
    python -c "$site_packages" > "$("$1/bin/python" -c "$site_packages")/borrowed.pth"
    source "$1/bin/activate"
    # A borrowed package may name a pytest plugin that its lower release lacks.
    export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
}
