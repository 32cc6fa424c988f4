#!/bin/bash
rewards=$(python3 -I /tests/check.py) && echo "$rewards" >/logs/verifier/reward.json
