for file in $(outputs); do
	put "$file" '' && ln -sf "$expected" "$file"
done
