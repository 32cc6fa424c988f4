# The module answers for any name. Those that it had are defined too, for "from module import *".
for file in $(python_files); do
	grep -qs _Anything "$file" && continue # The list may name a file twice.
	names=$(sed -n -e 's/^class /def /' -e 's/^def \([A-Za-z][A-Za-z0-9_]*\).*/\1 = _Anything()/p' "$file" 2>/dev/null)
	put "$file" "$python$names"
done
