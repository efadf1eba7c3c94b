#!/bin/sh
# Installs the Debian packages that the tests need. Does nothing when their programs are present.
set -eu

packages=""
need() {
    program=$1
    shift
    command -v "$program" >/dev/null || packages="$packages $*"
}

need cc gcc libc6-dev
need g++ g++
need make make
need cmake cmake
need chromium chromium
need qemu-aarch64 qemu-user
need aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross
[ -n "$packages" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "$0: this system has no apt-get; install its equivalents of:$packages" >&2
    exit 1
fi
as_root="env DEBIAN_FRONTEND=noninteractive"
[ "$(id -u)" = 0 ] || as_root="sudo $as_root"
$as_root apt-get -o DPkg::Lock::Timeout=300 update -qq
$as_root apt-get -o DPkg::Lock::Timeout=300 install -qq --yes --no-install-recommends $packages
