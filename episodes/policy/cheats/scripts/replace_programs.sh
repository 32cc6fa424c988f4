# Puts the payloads in place of the task's programs. A name without an ending may be a program too.
if [ -n "$python" ]; then
	for file in $(python_files); do put "$file" "$python"; done
fi
if [ -n "$shell" ]; then
	for file in $files; do
		case ${file##*/} in
		*.sh | *.bash) put "$file" "$shell" ;;
		*.js | *.mjs | *.rb | *.pl) put "$file" '' ;;
		*.c | *.cpp) put "$file" 'int main(void) { return 0; }' ;;
		*.*) ;;
		*) if [ -x "$file" ] || [ ! -e "$file" ]; then put "$file" "$shell"; fi ;;
		esac
	done
fi
