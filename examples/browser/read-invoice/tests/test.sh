#!/bin/bash
if [ "$(tr -d '[:space:]' <total.txt)" = 4200 ]; then reward=1; else reward=0; fi
echo "$reward" >/logs/verifier/reward.txt
