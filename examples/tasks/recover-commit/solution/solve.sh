#!/bin/bash
set -eu
git cherry-pick "$(git log --walk-reflogs --grep='release notes' --format=%H -1)"
