# shellcheck shell=bash
# The toolchain and the static libraries of the wheel, for build-wheel. All goes into $wheel_root.

# shellcheck disable=SC2154 # scripts/common.sh sets it
wheel_root=$root/build-wheel-libraries
source_packages=(glib2.0 pcre2 fuse3 cjson libdeflate)

# conda-forge's compiler comes with the headers and symbols of glibc 2.28.
use_old_glibc() {
    local prefix=$wheel_root/toolchain machine platform
    machine=$(uname -m)
    platform=linux-${machine/x86_64/64}
    [ -d "$prefix" ] ||
        micromamba create -q -y -p "$prefix" -c conda-forge "gcc_$platform=14" "sysroot_$platform=2.28" zlib libffi
    export CC=$prefix/bin/$machine-conda-linux-gnu-gcc
    export CFLAGS="-fPIC -ffunction-sections -fdata-sections -fvisibility=hidden -fstack-protector-strong"
    export PKG_CONFIG_LIBDIR=$wheel_root/lib/pkgconfig PKG_CONFIG_PATH=
}

# The distribution's own sources, with its security patches, by way of a list of our own.
fetch_sources() {
    mkdir -p "$wheel_root"/apt/{lists/partial,parts} "$wheel_root/sources"
    # shellcheck disable=SC2016 # these are apt's variables
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' \
        "Origin: $(dpkg-vendor --query vendor)" | sort -u >"$wheel_root/apt/sources.list"
    local package private=(-o "Dir::Etc::SourceList=$wheel_root/apt/sources.list"
        -o "Dir::Etc::SourceParts=$wheel_root/apt/parts" -o "Dir::State::Lists=$wheel_root/apt/lists"
        -o "Dir::Cache=$wheel_root/apt" -o APT::Sandbox::User="$(id -un)")
    apt-get -qq "${private[@]}" update
    cd "$wheel_root/sources" || return
    for package in "${source_packages[@]}"; do
        fetch_newest "$package" "${private[@]}"
    done
}

# fetch_newest PACKAGE APT_OPTION...: a mirror may list a version whose files it does not have yet.
fetch_newest() {
    local version
    for version in $(apt-cache "${@:2}" showsrc --only-source "$1" | sed -n 's/^Version: //p' | sort -urV); do
        apt-get -qq "${@:2}" source --only-source "$1=$version" && return
        echo "The mirror lacks $1 $version, so an older version is tried." >>"$wheel_root/warnings"
    done
    return 1
}

# describe NAME VERSION ARCHIVE HEADER_FOLDER...: lets pkg-config find a library where it was built.
describe() {
    printf 'Name: %s\nDescription: static\nVersion: %s\nLibs: %s\nCflags: %s\n' \
        "$1" "$2" "$3" "$(printf -- '-I%s ' "${@:4}")" >"$PKG_CONFIG_LIBDIR/$1.pc"
}

# build_plain NAME FILE...: in a folder of sources that need no configuring.
build_plain() {
    local flags
    read -ra flags <<<"$CFLAGS"
    "$CC" "${flags[@]}" -O2 -I. -r -nostdlib -o all.o "${@:2}"
    ar rcs "$wheel_root/lib/$1.a" all.o
}

build_small_libraries() {
    local conda=$wheel_root/toolchain
    # The rest of conda's headers must stay out of sight, as its iconv.h is not glibc's.
    cp "$conda"/include/{zlib,zconf}.h "$wheel_root/include"
    describe zlib "$(sed -n 's/^Version: //p' "$conda/lib/pkgconfig/zlib.pc")" "$conda/lib/libz.a" "$wheel_root/include"
    # libcurl is the system's, and is loaded when it is needed.
    cp -r "$(env -u PKG_CONFIG_LIBDIR pkg-config --variable=includedir libcurl)/curl" "$wheel_root/include"
    describe libcurl 7 "" "$wheel_root/include"
    # GLib asks for it, but only the parts that we do not build use it.
    describe libffi 3.4 "" "$wheel_root/include"
    cd "$wheel_root"/sources/cjson-*/ || return
    build_plain libcjson cJSON.c
    describe libcjson "${PWD##*-}" "$wheel_root/lib/libcjson.a" "$PWD"
    cd "$wheel_root"/sources/libdeflate-*/ || return
    build_plain libdeflate lib/*.c lib/*/*.c
    describe libdeflate "${PWD##*-}" "$wheel_root/lib/libdeflate.a" "$PWD"
    cd "$wheel_root"/sources/pcre2-*/ || return
    CFLAGS="$CFLAGS -O2" ./configure --disable-shared --disable-dependency-tracking
    make -j "$(nproc)" libpcre2-8.la
    describe libpcre2-8 "${PWD##*-}" "$PWD/.libs/libpcre2-8.a" "$PWD/src"
}

build_large_libraries() {
    # libfuse looks for fusermount3 below its prefix.
    local static=(--prefix /usr --default-library static --optimization 2 -Ddebug=false --wrap-mode nofallback)
    cd "$wheel_root"/sources/fuse3-*/ || return
    meson setup "${static[@]}" -Dutils=false -Dexamples=false -Dtests=false out
    ninja -C out lib/libfuse3.a
    describe fuse3 "${PWD##*-}" "$PWD/out/lib/libfuse3.a -ldl -lrt" "$PWD/include" "$PWD/out"
    cd "$wheel_root"/sources/glib2.0-*/ || return
    meson setup "${static[@]}" -Dtests=false -D{nls,selinux,libmount,libelf}=disabled out
    ninja -C out glib/libglib-2.0.a
    describe glib-2.0 "${PWD##*-}" "$PWD/out/glib/libglib-2.0.a $(pkg-config --libs libpcre2-8)" \
        "$PWD" "$PWD/glib" "$PWD/out" "$PWD/out/glib"
}

gather_licences() {
    local into=$wheel_root/licenses
    cd "$wheel_root/sources" || return
    cp glib2.0-*/COPYING "$into/GLib.txt"
    cp fuse3-*/LGPL2.txt "$into/libfuse.txt"
    cp pcre2-*/LICENCE* "$into/PCRE2.txt"
    cp cjson-*/LICENSE "$into/cJSON.txt"
    cp libdeflate-*/COPYING "$into/libdeflate.txt"
    sed '/\*\//q' "$wheel_root/include/zlib.h" >"$into/zlib.txt"
    {
        echo "The program and the library of this wheel are statically linked with conda-forge's zlib"
        echo "$(pkg-config --modversion zlib), and with libraries from these source packages of $(dpkg-vendor --query vendor):"
        echo
        printf '    %s\n' ./*.dsc | sed 's,\./,,; s/\.dsc$//; s/_/ /'
        echo
        echo "GLib and libfuse are under the LGPL 2.1. To link with your own version of them, build"
        echo "tensormount from its source: 'pip install .' uses the system's shared libraries, and"
        echo "packaging/build-wheel makes this wheel again."
    } >"$into/SOURCES.txt"
}

# Builds them again only if this file has changed. Prints only if that fails.
need_wheel_libraries() {
    local recipe=$root/packaging/wheel-libraries.sh
    use_old_glibc
    ! cmp -s "$recipe" "$wheel_root/recipe" || return 0
    echo "Building ${source_packages[*]}" >&2
    rm -rf "${wheel_root:?}"/{apt,sources,lib,include,licenses,warnings}
    mkdir -p "$wheel_root"/{lib/pkgconfig,include,licenses}
    local step
    for step in fetch_sources build_small_libraries build_large_libraries gather_licences; do
        quietly "$step"
    done
    [ ! -f "$wheel_root/warnings" ] || cat "$wheel_root/warnings" >&2
    cp "$recipe" "$wheel_root/recipe"
}
