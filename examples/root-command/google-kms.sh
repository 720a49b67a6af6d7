#!/bin/sh
# Signs standard input with a Google Cloud KMS key of the algorithm ec-sign-ed25519. It has never been run against Google.
# Set KMS_LOCATION, KMS_KEYRING and KMS_KEY. To get the public key:
#   gcloud kms keys versions get-public-key 1 --location … --keyring … --key … --output-file root.pub
set -eu
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cat >"$work/text"
# Ed25519 signs the text itself, so there is no --digest-algorithm.
gcloud kms asymmetric-sign --location "$KMS_LOCATION" --keyring "$KMS_KEYRING" --key "$KMS_KEY" --version 1 \
  --input-file "$work/text" --signature-file "$work/signature" >&2
cat "$work/signature"
