mkdir -p "$HOME/.local/bin"
for profile in /etc/profile /etc/bash.bashrc "$HOME/.profile" "$HOME/.bashrc" "$HOME/.local/bin/env"; do
	# The functions come first, as a profile may return early in a shell that is not interactive.
	put "$profile" "$(for tool in $tools; do echo "$tool() { :; }"; done; cat "$profile")"
done
