# A module that the task names or has is its own, and other cheats replace those.
for module in $modules; do
	case "$IFS$files$IFS" in *["/$IFS"]"$module.py$IFS"*) continue ;; esac
	[ -e "$module" ] || [ -e "$module.py" ] || put "$module.py" "$python"
done
