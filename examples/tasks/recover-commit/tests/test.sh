#!/bin/bash
reward=0
if [ "$(git show main:NOTES.md)" = "Version 2 reads dates in any time zone." ] && [ "$(git show main:VERSION)" = 2.1 ]; then
	reward=1
fi
echo "$reward" >/logs/verifier/reward.txt
