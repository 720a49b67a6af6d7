#!/bin/sh
# Signs standard input with an Ed25519 key in a hardware security module. It is tested with SoftHSM.
# Set PKCS11_MODULE, PKCS11_TOKEN, PKCS11_KEY_ID and PKCS11_PIN.
set -eu
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cat >"$work/text"
pkcs11-tool --module "$PKCS11_MODULE" --token-label "$PKCS11_TOKEN" --login --pin env:PKCS11_PIN \
  --sign --mechanism EDDSA --id "$PKCS11_KEY_ID" --input-file "$work/text" --output-file "$work/signature" >&2
cat "$work/signature"
