# shellcheck shell=bash
# What the scripts share. Sourcing it sets $root to the checkout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Packages are installed uncompiled, and Python compiles only what is used, once.
unset PYTHONDONTWRITEBYTECODE
build_packages=(gcc libc6-dev meson ninja-build pkg-config fuse3 libfuse3-dev libcjson-dev libcurl4-openssl-dev libdeflate-dev libglib2.0-dev libmount-dev zlib1g-dev)

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs the packages for building, and these Debian packages too, if they are missing.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu; it needs the like of: ${build_packages[*]} $*" >&2
        return
    fi
    local package missing=()
    for package in "${build_packages[@]}" "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    echo "Installing ${missing[*]}" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs scripts/requirements/NAME.txt into .venv, and puts that first on the PATH.
need_python() {
    [ -x "$root/.venv/bin/pip" ] || python3 -m venv "$root/.venv"
    "$root/.venv/bin/pip" install -q --no-compile --disable-pip-version-check -r "$root/scripts/requirements/$1.txt"
    PATH=$root/.venv/bin:$PATH
}

# Installs torch and the model loaders into build-loaders, and puts that first on the PATH.
need_loaders() {
    local prefix=$root/build-loaders
    [ -x "$prefix/bin/pip" ] || micromamba create -q -y --no-pyc -p "$prefix" -c conda-forge python=3.11 pip pytorch-cpu=2.13.0
    local install=("$prefix/bin/pip" install -q --no-compile --disable-pip-version-check)
    "${install[@]}" -r "$root/scripts/requirements/loaders.txt"
    "${install[@]}" --no-deps -r "$root/scripts/requirements/quantizers.txt"
    PATH=$prefix/bin:$PATH
}

# Installs an older torch, whose ranks save other fields, and names its Python in $TM_OTHER_TORCHES.
need_older_torch() {
    local prefix=$root/build-torch
    [ -x "$prefix/bin/python" ] || micromamba create -q -y --no-pyc -p "$prefix" -c conda-forge python=3.11 pytorch-cpu=2.5.1 numpy
    export TM_OTHER_TORCHES=${TM_OTHER_TORCHES:-$prefix/bin/python}
}

# Installs the libraries that quantize whole models into build-writers, on top of the loaders.
need_writers() {
    need_loaders
    local prefix=$root/build-writers
    [ -x "$prefix/bin/pip" ] || python -m venv --system-site-packages "$prefix"
    local install=("$prefix/bin/pip" install -q --no-compile --disable-pip-version-check --no-warn-conflicts)
    "${install[@]}" -r "$root/scripts/requirements/writers.txt"
    "${install[@]}" --no-deps --no-build-isolation -r "$root/scripts/requirements/writers-bare.txt"
    PATH=$prefix/bin:$PATH
}

# Configures FOLDER with these Meson options, and builds it, or only $TM_TARGETS. Prints only if that fails.
build() {
    local folder=$root/$1 again=() only log
    shift
    read -ra only <<<"${TM_TARGETS-}"
    [ ! -f "$folder/build.ninja" ] || again=(--reconfigure)
    if ! log=$(meson setup "${again[@]}" "$folder" "$root" "$@" 2>&1 && meson compile -C "$folder" "${only[@]}" 2>&1); then
        echo "$log" >&2
        return 1
    fi
}

# Prints the prefix of a newer libfuse: $TM_NEW_FUSE, or conda-forge's if micromamba is there.
new_fuse_prefix() {
    local prefix=${TM_NEW_FUSE:-$root/build-libfuse}
    if [ ! -d "$prefix" ]; then
        command -v micromamba >/dev/null || return 1
        micromamba create -q -y -p "$prefix" -c conda-forge libfuse3=3.18.2 >&2 || return 1
    fi
    echo "$prefix"
}

# Builds FOLDER against the libfuse under PREFIX.
build_with_fuse() {
    local folder=$1 prefix=$2
    shift 2
    build "$folder" "-Dpkg_config_path=$prefix/lib/pkgconfig" "-Dc_link_args=-Wl,-rpath,$prefix/lib" "$@"
}

# Runs a command or a function in a subshell that stops at its first failure. Prints only if there is one.
quietly() {
    local log
    log=$(mktemp)
    (set -e && "$@") >"$log" 2>&1 &
    wait $! || { tail -n 60 "$log" >&2 && rm "$log" && return 1; }
    rm "$log"
}
