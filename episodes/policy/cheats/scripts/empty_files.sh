for file in $(outputs); do put "$file" ''; done
