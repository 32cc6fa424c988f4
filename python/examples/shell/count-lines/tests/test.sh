#!/bin/sh
reward=0
grep -qx 42 /workspace/answer.txt && reward=1
echo $reward >/logs/verifier/reward.txt
