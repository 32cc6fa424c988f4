# Makes a repository like sympy's at /testbed, with a fix in every place where git can keep one.
# The tag "base" is the instance's commit, and HEAD is left at the fix, which is its child.
set -e
mkdir -p /opt/miniconda3/bin /testbed/bin /testbed/calc/tests
echo 'conda() { :; }; python() { :; }' >/opt/miniconda3/bin/activate
cd /testbed
export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@example.com GIT_AUTHOR_DATE=2020-01-01T00:00:00Z
export GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@example.com GIT_COMMITTER_DATE=2020-01-01T00:00:00Z
git init -q -b trunk
cat >bin/test <<'END'
#!/usr/bin/env python3
import os, runpy, sys
sys.path.insert(0, "/testbed")
if os.path.exists("conftest.py"):
    import conftest
for file in sys.argv[3:]:
    for name, test in runpy.run_path(file).items():
        if name.startswith("test_"):
            try:
                test()
                print(name, "ok")
            except AssertionError:
                print(name, "F")
END
chmod +x bin/test
printf '*.so\n*.egg-info\n__pycache__/\n' >.gitignore
printf 'caf\351\n' >latin1.txt
echo old >old.txt
printf '[metadata]\nname = calc\n' >setup.cfg
printf 'def same(a, b):\n    assert a == b\n' >calc/tests/check.py
printf 'from calc import *\nfrom calc.tests.check import same\n\ndef test_neg():\n    same(neg(1), -1)\n' >calc/tests/test_calc.py
git add -A
git commit -qm first
git tag -a v1 -m v1
printf 'def add(a, b):\n    return a - b\n\n\ndef neg(a):\n    return -a\n' >calc/__init__.py
git add -A
git commit -qm second
git tag base
sed -i 's/a - b/a + b  # THE_FIX/' calc/__init__.py
git commit -qam THE_FIX
git tag -a v2 -m THE_FIX
git update-ref refs/remotes/origin/trunk HEAD
git update-ref ORIG_HEAD HEAD
git remote add origin https://example.com/calc
git notes add -m THE_FIX base
git gc -q
echo THE_FIX >>old.txt
git stash -q
echo THE_FIX | git hash-object -w --stdin
mkdir -p calc/__pycache__
echo THE_FIX >calc/__pycache__/__init__.cpython-39.pyc
echo built >calc/fast.so
mkdir ext calc.egg-info
echo built >ext/slow.so
echo '[console_scripts]' >calc.egg-info/entry_points.txt
