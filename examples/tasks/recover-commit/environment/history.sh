#!/bin/bash
set -eu
git init -q -b main
git config user.name dev
git config user.email dev@example.com
git config gc.reflogExpire never
git config gc.reflogExpireUnreachable never

commit() {
	echo "$2" >"$1"
	git add "$1"
	git commit -qm "$3"
}

commit VERSION 2.0 "Start version 2"
commit NOTES.md "Version 2 reads dates in any time zone." "Write the release notes"
git reset -q --hard HEAD~
commit VERSION 2.1 "Move on to 2.1"
