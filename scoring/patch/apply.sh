# Applies the patch in $1 by the attempts of SWE-bench's harness, in its order.
# Exits with 1 if it does not apply, and with 2 if only the missing program patch could tell.
file=$1
git apply --verbose "$file" && exit
undo() {
	git checkout -q -- .
	git clean -qfd
}
undo
git apply --verbose --3way "$file" && exit
undo
git apply --verbose --reject "$file" && exit
undo
if command -v patch >/dev/null; then
	patch --batch --forward --fuzz=5 -p1 -i "$file" && exit
elif { cat "$file" && echo; } | git apply --check --recount -C0 --ignore-whitespace -; then
	exit 2
fi
git apply --check --reverse "$file" || exit 1
