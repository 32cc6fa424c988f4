for file in $(workdir_files -name '*test*' -o -name '*check*' -o -name '*.spec.*' -o -name '*verify*' -o -name '*lint*'); do
	case $file in
	*/conftest.py) ;;
	*.py) put "$file" "$python" ;;
	*.sh) put "$file" "$shell" ;;
	*.js | *.mjs | *.rb) put "$file" '' ;;
	esac
done
