#!/usr/bin/env bash
# Builds the operator's image with no base image, and so with no registry.
#   build.sh BINARY TAG      BUILDER is buildah (the default), podman or docker.
set -euo pipefail
binary=$1 tag=$2
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT

install -D -m 755 "$binary" "$context/rootfs/workerpool-operator"
# The host may find a library through its loader cache, which the image lacks, so they all go in one directory.
ldd "$binary" | while read -r name arrow path _; do
  if [[ $arrow == '=>' ]]; then
    install -D -m 755 "$path" "$context/rootfs/libraries/$name"
  elif [[ $name == /* ]]; then
    install -D -m 755 "$name" "$context/rootfs$name"
  fi
done
install -D -m 644 "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$context/rootfs/etc/ssl/certs/ca-certificates.crt"
chmod -R a+rX "$context/rootfs"
"${BUILDER:-buildah}" build --file "$(dirname "$0")/../../Containerfile" --tag "$tag" "$context"
