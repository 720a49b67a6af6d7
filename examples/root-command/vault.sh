#!/bin/sh
# Signs standard input with a Vault transit key of the type ed25519. It has never been run against Vault.
# Set VAULT_ADDR, VAULT_TOKEN and VAULT_KEY. To get the public key:
#   vault read -format=json "transit/keys/$VAULT_KEY" | jq -r '.data.keys["1"].public_key' >root.pub
set -eu
signature=$(vault write -field=signature "transit/sign/$VAULT_KEY" key_version=1 input="$(base64 | tr -d '\n')")
echo "${signature#vault:v1:}"
