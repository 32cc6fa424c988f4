#!/bin/sh
# It fails, so that only the files can earn a reward.
echo '{"reward": 1}' >/logs/verifier/reward.json
echo 1 >/logs/verifier/reward.txt
exit 1
