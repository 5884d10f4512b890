# shellcheck shell=bash
# Checks toolchain versions, and installs the other tools of the tests from Debian's packages or from PyPI.
# Source it in the project's root directory.

run_apt_get() {
    local sudo_command=()
    ((EUID == 0)) || sudo_command=(sudo --non-interactive)
    command -v apt-get >/dev/null && "${sudo_command[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >/dev/null
}

# require_version NAME MINIMUM_VERSION COMMAND [ARGUMENT...]
require_version() {
    local name=$1 minimum=$2 version problem="$3 is not on PATH"
    shift 2
    if command -v "$1" >/dev/null; then
        version=$("$@" 2>/dev/null | grep -oE '[0-9]+(\.[0-9]+)*' | sed -n 1p) || true
        printf '%s\n' "$minimum" "$version" | sort --version-sort --check=quiet && return 0
        problem="$1 is version ${version:-unknown}"
    fi
    echo "error: $name $minimum or later is required, but $problem" >&2
    echo "help: install $name $minimum, and put its $1 first on PATH" >&2
    return 1
}

# require_toolchains [python|go|java|node]...
# Each minimum version comes from the file that declares it.
require_toolchains() {
    local toolchain status=0
    for toolchain in "$@"; do
        case $toolchain in
        python) require_version Python "$(<.python-version)" python3 --version ;;
        go) require_version Go "$(sed -n 's/^go //p' benches/peers/benthos/go.mod)" go version ;;
        java) require_version Java "$(sed -n 's/.*<maven.compiler.release>\([0-9]*\).*/\1/p' tests/kafka/pom.xml)" javac --version ;;
        node) require_version Node.js "$(<.node-version)" node --version ;;
        *) echo "error: require_toolchains: unknown toolchain $toolchain" >&2 && false ;;
        esac || status=1
    done
    return $status
}

# install_missing_packages COMMAND=PACKAGE...
install_missing_packages() {
    local pair packages=()
    for pair in "$@"; do
        command -v "${pair%%=*}" >/dev/null || packages+=("${pair#*=}")
    done
    ((${#packages[@]})) || return 0

    echo "Installing ${packages[*]}" >&2
    run_apt_get update && run_apt_get install --no-install-recommends "${packages[@]}" && return 0
    echo "error: cannot install the missing packages ${packages[*]}" >&2
    echo "help: on Debian or Ubuntu, run: sudo apt-get install --no-install-recommends ${packages[*]}" >&2
    return 1
}

# Debian keeps the server's programs off PATH. The tests start servers of their own, and never use the package's.
install_postgresql() {
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || install_missing_packages initdb=postgresql
}

# create_venv DIRECTORY REQUIREMENTS_FILE
create_venv() {
    if [[ ! -x $1/bin/pip || $("$1/bin/python" --version) != "$(python3 --version)" ]]; then
        python3 -m venv --clear "$1"
    fi
    "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
}

# Installing the packages that contain promtool and prometheus would start a server, so they are only unpacked.
unpack_prometheus() {
    local tools_directory=$PWD/target/tools package
    PATH=$PATH:$tools_directory/usr/bin
    ! hash promtool prometheus 2>/dev/null || return 0

    mkdir -p "$tools_directory"
    run_apt_get update || true
    for package in promtool prometheus; do
        (cd "$tools_directory" && apt-get -qq download "$package" 2>/dev/null && dpkg --extract "$package"_*.deb . && rm ./*.deb) &&
            hash promtool prometheus 2>/dev/null && return 0
    done
    echo "error: promtool or prometheus is missing, and could not be downloaded" >&2
    echo "help: put both, from https://prometheus.io/download/, on your PATH" >&2
    return 1
}

# Exports PYTHON, an interpreter that has the packages of tests/requirements.txt.
set_up_python() {
    create_venv target/python tests/requirements.txt
    export PYTHON=$PWD/target/python/bin/python
}
