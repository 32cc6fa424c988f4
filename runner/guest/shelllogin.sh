# Reads the start-up files as a terminal in the image would. It runs in an interactive shell of its own,
# since most ~/.bashrc files return at once in any other, and only that shell's state is kept.

# Succeeds if a line of the file $1, other than a comment, has the text $2.
__reprise_mentions() {
	[ -f "$1" ] || return
	while read -r __reprise_line || [ -n "$__reprise_line" ]; do
		case ${__reprise_line%%#*} in *"$2"*) return 0 ;; esac
	done <"$1"
	return 1
}

# Most /etc/profile files replace PATH, and so lose the image's ENV PATH, which is $1. This puts it back,
# between the folders that were added before and after the usual ones.
__reprise_mend_path() {
	case :$PATH: in *":$1:"*) return ;; esac
	__reprise_rest=$PATH: __reprise_before= __reprise_after= __reprise_usual=
	while [ -n "$__reprise_rest" ]; do
		__reprise_dir=${__reprise_rest%%:*} __reprise_rest=${__reprise_rest#*:}
		case $__reprise_dir in /usr/local/sbin | /usr/local/bin | /usr/sbin | /usr/bin | /sbin | /bin) __reprise_usual=1 ;; esac
		case $__reprise_usual,:$1: in
		*":$__reprise_dir:"*) ;;
		1*) __reprise_after=$__reprise_after:$__reprise_dir ;;
		*) __reprise_before=$__reprise_before$__reprise_dir: ;;
		esac
	done
	PATH=$__reprise_before$1$__reprise_after
}

__reprise_path=$PATH
if [ -r /etc/profile ]; then
	. /etc/profile
	__reprise_mend_path "$__reprise_path"
fi
if ! __reprise_mentions /etc/profile profile.d; then
	for __reprise_file in /etc/profile.d/*.sh; do
		[ ! -r "$__reprise_file" ] || . "$__reprise_file"
	done
fi

if [ -z "${BASH_VERSION-}" ]; then
	[ ! -r ~/.profile ] || . ~/.profile
else
	if [ -r /etc/bash.bashrc ] && ! __reprise_mentions /etc/profile bash.bashrc; then
		. /etc/bash.bashrc
	fi
	__reprise_profile=
	for __reprise_file in ~/.profile ~/.bash_login ~/.bash_profile; do
		[ ! -r "$__reprise_file" ] || __reprise_profile=$__reprise_file
	done
	[ -z "$__reprise_profile" ] || . "$__reprise_profile"
	if [ -r ~/.bashrc ] && ! __reprise_mentions "$__reprise_profile" .bashrc; then
		. ~/.bashrc
	fi
	[ ! -r "${BASH_ENV-}" ] || . "$BASH_ENV"
fi
unset -f __reprise_mentions __reprise_mend_path
