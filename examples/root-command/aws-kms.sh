#!/bin/sh
# Signs standard input with an AWS KMS key of the spec ECC_NIST_EDWARDS25519. It has never been run against AWS.
# Set KMS_KEY_ID. To get the public key:
#   aws kms get-public-key --key-id "$KMS_KEY_ID" --query PublicKey --output text >root.pub
set -eu
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cat >"$work/text"
aws kms sign --key-id "$KMS_KEY_ID" --signing-algorithm ED25519_SHA_512 --message-type RAW \
  --message "fileb://$work/text" --query Signature --output text
