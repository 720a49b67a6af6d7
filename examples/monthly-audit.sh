#!/bin/sh
# Audits one period unattended. It exits with 0 only if every export was fetched and all three answers are yes.
#
#   monthly-audit.sh FOLDER [PERIOD]
#
# FOLDER holds cards/, with each party's card, and sources/, with one script for each party. A script gets the flags of
# `stampgate ledger export` as its arguments, and prints that party's export. PERIOD is last-month unless you give one.
set -eu
folder=${1:?usage: monthly-audit.sh FOLDER [PERIOD]}
period=${2:-last-month}
step="open $folder"
trap '[ $? -eq 0 ] || echo "AUDIT FAILED for $period: could not $step." >&2' EXIT
trap 'exit 1' HUP INT TERM
cd "$folder"

# Whatever fails from here on, nobody finds an earlier run's report and takes it for this one.
rm -f report.html record.csv

# Each run has its own folder, so an old export never stands in for one that could not be fetched.
mkdir -p runs
run=$(mktemp -d "runs/$(date -u +%Y-%m-%d)-XXXXXX")

# The margin lets the audit follow a delivery or an erasure across either end of the period.
for source in sources/*; do
  step="fetch an export with $source"
  sh -e "$source" --period "$period" --margin 7d </dev/null >"$run/${source#sources/}.jsonl"
done

step='get three yeses'
status=0
verify-chain --keys cards --period "$period" --strict --quiet \
  --report "$run/report.html" --record "$run/record.csv" "$run"/*.jsonl >"$run/summary.txt" 2>&1 || status=$?

for file in record.csv report.html; do
  if [ -f "$run/$file" ]; then cp "$run/$file" .; fi
done
if [ "$status" -eq 0 ]; then cat "$run/summary.txt"; else cat "$run/summary.txt" >&2; fi
exit "$status"
