#!/bin/bash
# Each step brings its own ledger.txt and expected.txt.
reward=0
if [ "$(sh /app/total.sh </tests/ledger.txt)" = "$(cat /tests/expected.txt)" ]; then reward=1; fi
echo $reward >/logs/verifier/reward.txt
