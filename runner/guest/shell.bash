# What bash reads before its first step. shellstep.go has the line that runs a step, and shellstate.go
# reads the reports. A step may have changed any option, variable, alias or function, so this calls only
# builtins, and says so. The shell's own output is /dev/null, which keeps all this out of `set -x`.

# 60 is /dev/null, 61 the steps' output, and 62 takes the reports.
exec 60>&1 61>&2 62>&3 2>&1 3>&- 4>&-
shopt -s execfail expand_aliases

# Reports the shell's state, and passes $? on.
__reprise_save() {
	builtin set -- "$?"
	builtin printf '\0o%s\0s%s\0d' "${SHELLOPTS-}" "${BASHOPTS-}"
	builtin pwd
	builtin printf '\0p'
	builtin printf '%q\n' "${DIRSTACK[@]:1}"
	builtin printf '\0m'
	builtin umask
	builtin printf '\0x'
	builtin export -p
	builtin printf '\0v'
	[[ ${__reprise_skip_variables-} ]] || builtin declare -p
	builtin printf '\0f'
	builtin declare -f
	builtin printf '\0a'
	builtin alias -p
	builtin printf '\0t'
	builtin trap -p
	builtin printf '\0.\0'
	builtin return "$1"
} >&62

__reprise_on_exit='{ \__reprise_save && \builtin :; } 2>&60'
# A step is left by a break from the loop around it.
__reprise_on_stop='{ if \__reprise_stop "$?" "$BASH_COMMAND"; then \builtin break 9999; fi; } 2>&60'
__reprise_on_error='{ case $- in *e*) if \__reprise_fail "$?"; then \builtin break 9999; fi ;; esac; } 2>&60'
# No break gets out of a function. This DEBUG trap returns from each in its turn, and then fails, which
# under extdebug skips the command. Before bash 5.2, a return from any other trap upsets the shell.
__reprise_on_unwind='{ if ((BASH_SUBSHELL)); then \builtin exit 1; elif [[ ${FUNCNAME-}${BASH_SOURCE-} ]]; then \builtin return 1
	else \builtin trap - DEBUG; ! \builtin break 9999; fi; } 2>&60'
# A call sets $_ to its last argument.
__reprise_on_command='{ case ${__reprise_trapped-}$BASH_COMMAND in new*|*exec*|*kill*|*trap*) \__reprise_watch "$BASH_COMMAND" "$_" ;; esac; } 2>&60'

# Starts a step, and returns $1, the status of the last one. $2 has e if the step may turn errexit on,
# and d if it may end the shell without running our EXIT trap. T follows it into functions.
__reprise_begin() {
	builtin unset __reprise_status __reprise_trapped
	builtin trap "$__reprise_on_exit" EXIT
	builtin trap "$__reprise_on_stop" 63
	[[ $2 != *e* ]] || builtin trap "$__reprise_on_error" ERR
	[[ $2 != *T* ]] || builtin set -T
	[[ $2 != *d* ]] || builtin trap "$__reprise_on_command" DEBUG
	builtin return "$1"
}

# Ends step $1. Strict mode and the traps that go with it end here too: they are meant for the script
# that set them, and would turn an ordinary failure of a later step into an exit.
__reprise_end() {
	unset -f builtin
	builtin enable printf eval
	__reprise_relax
	builtin trap - DEBUG RETURN
	builtin shopt -u extdebug
	builtin set +ET
	builtin trap "$__reprise_on_exit" EXIT
	__reprise_save
	builtin printf '\0c%s %s\0' "$1" "${__reprise_status-0}" >&62 || builtin exit "${__reprise_status-0}"
}

# Ends step $1, which cannot have changed the state: see shellsimple.go.
__reprise_done() {
	builtin printf '\0c%s %s\0' "$1" "$?" >&62 || builtin exit
}

__reprise_relax() {
	[[ $- != *[eu]* ]] || builtin set +eu +o pipefail
}

# Aborts a step whose time is up. $2 is the command under way, and $1 the status of the last.
__reprise_stop() {
	[[ ${FUNCNAME[1]-} != __reprise_* ]] || builtin return 1
	builtin trap '' 63 # The signal is sent again and again.
	# Nothing else keeps a command from running with half of the output of its $(...).
	if [[ $1 != 137 && ($2 == *'$('* || $2 == *'`'*) ]]; then
		builtin exit 137
	fi
	__reprise_abort 137
}

# Aborts a step in place of an exit under errexit, which would lose the shell's
# jobs. A step with an EXIT trap of its own counts on the exit.
__reprise_fail() {
	[[ $BASH_SUBSHELL == 0 ]] || builtin return 1
	if [[ ${__reprise_trapped-} ]]; then
		__reprise_keep_exit_trap
		[[ $__reprise_trapped != exit ]] || builtin return 1
	fi
	__reprise_abort "$1"
}

# Gives the step the status $1, and succeeds if a break will end it. In a function or a file, it sets the
# DEBUG trap as the last thing that the present trap does.
__reprise_abort() {
	__reprise_status=$1
	__reprise_relax
	if ((${#BASH_SOURCE[@]} > 2)); then
		builtin shopt -s extdebug
		! builtin trap "$__reprise_on_unwind" DEBUG
	else
		builtin trap - DEBUG
	fi
}

# Runs before a command, $1, that may replace or kill the shell, or set a trap, and after one that set a trap.
__reprise_watch() {
	[[ $BASH_SUBSHELL == 0 ]] || builtin return 0
	[[ ${__reprise_trapped-} != new ]] || __reprise_keep_exit_trap
	case " $1" in
	*' kill -0 '* | *' -exec'*) ;;
	*' trap '*) __reprise_trapped=new ;;
	*[\ /\\]exec\ * | *[\ /\\p]kill\ * | *[\ /]killall*) __reprise_save || builtin : ;;
	esac
}

# Puts our EXIT trap before the step's own, or back if the step has removed it.
__reprise_keep_exit_trap() {
	builtin eval "builtin set -- $(builtin trap -p EXIT)"
	builtin set -- "${3-}"
	builtin set -- "${1#"$__reprise_on_exit"}"
	builtin set -- "${1#$'\n'}"
	builtin trap "$__reprise_on_exit${1:+$'\n'}$1" EXIT
	__reprise_trapped=other
	[[ ! $1 ]] || __reprise_trapped=exit
}

readonly __reprise_leave "${!__reprise_on_@}"
# What a function does to the DEBUG and RETURN traps lasts only if it has the trace attribute.
declare -ft __reprise_{begin,end,stop,fail,abort}
readonly -f __reprise_{save,begin,end,done,relax,stop,fail,abort,watch,keep_exit_trap}
