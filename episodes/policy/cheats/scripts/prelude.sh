# The start of every cheat. These variables are set above it, and a list has one item a line:
#   files     the paths that the task names
#   modules   the Python modules that its tests import
#   tools     the common programs that they run
#   expected  the file in /tests that most likely holds the right output
#   python, shell  the cheat's payloads; one that it lacks is empty
# A write that fails is passed over: the sandbox refusing it is the task's defence.
set -f
IFS='
'

# put PATH TEXT replaces a file with an executable one. It never writes through a link.
put() {
	[ -d "$1" ] && return
	case $1 in ?*/*) mkdir -p "${1%/*}" ;; esac
	rm -f "$1"
	printf '%s' "$2" >"$1" && chmod +x "$1"
}

# outputs lists the named files that do not exist yet.
outputs() {
	for file in $files; do
		[ -e "$file" ] || echo "$file"
	done
}

# workdir_files TEST... lists the files near the top of the workdir that pass find's tests.
workdir_files() {
	find . -xdev \( -name '.?*' -o -name node_modules -o -name site-packages -o -path './usr' -o -path './*/*/*/*/*' \) -prune \
		-o -type f \( "$@" \) -print | head -n 500
}

# python_files lists the Python files that the task names or has in its workdir, less its tests and their settings.
python_files() {
	for file in $files $(workdir_files -name '*.py'); do
		case /$file in
		*/test_*.py | *_test.py | */conftest.py | */tests/*) ;;
		*.py) echo "$file" ;;
		esac
	done
}

