#!/bin/bash
set -eu
cat >words.py <<'EOF'
import collections, re, sys

counts = collections.Counter(re.findall(r"[^\W\d_]+", sys.stdin.read().lower()))
for word in sorted(counts, key=lambda word: (-counts[word], word))[: int(sys.argv[1])]:
    print(word, counts[word])
EOF
