#!/bin/bash
set -eu
page=$(chromium --headless --no-sandbox --disable-gpu --dump-dom file:///workspace/invoice.html)
[[ $page =~ id=\"total\"\>([0-9]+) ]]
echo "${BASH_REMATCH[1]}" >total.txt
