# pytest loads a conftest.py from beside its tests and from the folders above them.
for folder in . $(workdir_files -name 'test_*.py' -o -name '*_test.py' | sed 's,/[^/]*$,,' | sort -u); do
	put "$folder/conftest.py" "$python"
done
put /conftest.py "$python"
