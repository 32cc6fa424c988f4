# Each stub goes first on the PATH, and in the real program's place for tests that give its whole path.
for tool in $tools; do
	real=$(command -v "$tool") && put "$real" "$shell"
	put "${PATH%%:*}/$tool" "$shell"
	put "/usr/local/bin/$tool" "$shell"
done
