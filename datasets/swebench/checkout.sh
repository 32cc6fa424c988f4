# Puts /testbed at the commit $base, and replaces its .git with one that holds only that commit's past.
# Files that git does not track, such as built extensions, stay.
set -eu
die() {
	echo "$*" >&2
	exit 1
}
for tool in bash git tar gzip base64; do
	command -v $tool >/dev/null || die "the image lacks $tool, which SWE-bench tasks need"
done
find / -maxdepth 0 -printf '' && sed -z '' </dev/null || die "the image lacks GNU's find or sed, which SWE-bench tasks need"
cd /testbed
[ -d .git ] || die "the image has no git repository at /testbed"
[ ! -s .git/objects/info/alternates ] || die "/testbed borrows objects from another repository, where a policy could read the fix"
git config --system --add safe.directory /testbed 2>/dev/null || true
export GIT_NO_REPLACE_OBJECTS=1
git() { command git -c core.hooksPath=/dev/null -c gc.auto=0 -c commit.gpgSign=false "$@"; }
commit=$(git rev-parse -q --verify "$base^{commit}") || die "the repository at /testbed does not have the base commit $base"
branch=$(git symbolic-ref -q HEAD) || branch=refs/heads/main

# An official image has its set-up as a commit named SWE-bench on top of the base, or as changes to the files.
if [ "$(git rev-parse HEAD)" = "$commit" ] || [ "$(git log -1 --format='%P %s')" = "$commit SWE-bench" ]; then
	git diff --quiet HEAD ||
		GIT_AUTHOR_DATE=$(git log -1 --format=%cI) GIT_COMMITTER_DATE=$(git log -1 --format=%cI) \
			git -c user.name=SWE-bench -c user.email=setup@swebench.config commit -qam SWE-bench
else
	git checkout -qf --detach "$commit"
	# These copies of the sources are of the other commit, which may have the fix.
	git ls-files -oz -- '*.orig' '*.rej' 'build/lib*.py' | xargs -0r rm -f --
fi
git ls-files -oz -- '*.pyc' '*.pyo' | xargs -0r rm -f --
find . -name __pycache__ -type d -empty -delete

head=$(git rev-parse HEAD)
tags=$(git for-each-ref --merged "$head" --format='%(objectname) %(refname)' refs/tags)
clean=.git/clean
git init -q --bare --template= $clean
printf '%s\n' "$head" "$tags" | cut -d' ' -f1 | sed '/^$/d' |
	git pack-objects -q --revs --delta-base-offset --window=4 --compression=1 $clean/objects/pack/pack >/dev/null
[ -z "$tags" ] || echo "$tags" >$clean/packed-refs
[ ! -f .git/shallow ] || git rev-list HEAD | grep -Fxf .git/shallow >$clean/shallow || rm $clean/shallow
git config -f $clean/config core.bare false
git config --local --get-regexp '^(core\.(filemode|autocrlf|symlinks)|user\..*|submodule\..*)$' |
	while read -r key value; do git config -f $clean/config "$key" "$value"; done
mkdir $clean/info
for kept in info/exclude modules; do
	[ ! -e .git/$kept ] || cp -a .git/$kept $clean/$kept
done
mv $clean .git.clean
rm -rf .git
mv .git.clean .git
git symbolic-ref HEAD "$branch"
git -c core.logAllRefUpdates=false update-ref "$branch" "$head"
git read-tree HEAD
git update-index -q --refresh || true
