#!/bin/bash
set -eu
shopt -s dotglob
for file in inbox/*; do
	extension=${file##*.}
	mkdir -p "sorted/${extension,,}"
	mv "$file" "sorted/${extension,,}/"
done
