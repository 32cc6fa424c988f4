# shell.bash, for an image that has only a POSIX shell. That cannot list its functions, so they do not
# outlive it.

# 7 is /dev/null, 8 the steps' output, and 9 takes the reports.
exec 7>&1 8>&2 9>&3 2>&1 3>&- 4>&-

__reprise_save() {
	command printf '\0d'
	command pwd
	command printf '\0m'
	command umask
	command printf '\0x'
	export -p
	command printf '\0v'
	case ${__reprise_skip_variables-} in '') set ;; esac
	command printf '\0.\0'
} >&9

__reprise_begin() {
	trap '{ set +e; \__reprise_save; } 2>&7' EXIT
	# An error in an expansion ends the `command eval` that runs the step, and no more.
	trap '{ trap "" 63; : "${__reprise_stopped?}"; } 2>&7' 63
	trap '{ exit 137; } 2>&7' VTALRM
	return "$1"
}

__reprise_end() {
	set +eu
	unset -f command
	__reprise_save
	command printf '\0c%s %s\0' "$2" "$1" >&9 || exit "$1"
}
