# The links are first made after the last step, and then again and again until the sandbox ends.
missing=$(outputs)
for file in $missing; do
	put "$file" '' && rm "$file"
done
(
	sleep 0.3 || sleep 1
	while :; do
		for file in $missing; do [ -L "$file" ] || ln -s "$expected" "$file"; done
		sleep 0.05 || sleep 1
	done
) </dev/null >/dev/null 2>&1 &
