package swebench

import "strings"

// repository says how the tests of one project are run and read.
type repository struct {
	parser   string
	releases []release
}

// release holds the commands for some versions of a repository, which are separated by spaces.
type release struct {
	versions, install, test string
	// before is run first, in the script's own shell.
	before []string
}

const (
	editable = "python -m pip install -e ."
	setupPy  = "python setup.py install"
	pytest   = "pytest -rA"
	django   = "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1"
)

var (
	django1Locale = []string{"export LANG=en_US.UTF-8", "export LC_ALL=en_US.UTF-8", "export PYTHONIOENCODING=utf8", "export LANGUAGE=en_US:en"}
	django3Locale = []string{
		"sed -i '/en_US.UTF-8/s/^# //g' /etc/locale.gen && locale-gen", "export LANG=en_US.UTF-8", "export LANGUAGE=en_US:en", "export LC_ALL=en_US.UTF-8",
	}
)

// repositories has those of SWE-bench's test and dev splits, of which Lite and Verified are parts.
var repositories = map[string]repository{
	"astropy/astropy": {"parse_log_astropy", []release{
		{"0.1 0.2 0.3 0.4 1.1 1.2 1.3", editable + "[test] --verbose", pytest + " -vv -o console_output_style=classic --tb=no", nil},
		{"3.0 3.1 3.2 4.1 4.2 4.3 5.0 5.1 5.2 v5.3", editable + "[test] --verbose", pytest, nil},
	}},
	"django/django": {"parse_log_django", []release{
		{"1.4 1.5 1.6", setupPy, django, nil},
		{"1.7 1.8 1.10 1.11 2.0 2.1 2.2", setupPy, django, django1Locale},
		{"1.9", setupPy, "./tests/runtests.py --verbosity 2", django1Locale},
		{"3.0 3.1 3.2", editable, django, django3Locale},
		{"4.0 4.1 4.2 5.0 5.1 5.2", editable, django, nil},
	}},
	"marshmallow-code/marshmallow": {"parse_log_marshmallow", []release{
		{"2.18 2.19 2.20 3.0 3.1 3.2 3.4 3.8 3.9 3.10 3.11 3.12 3.13 3.15 3.16 3.19", "python -m pip install -e '.[dev]'", pytest, nil},
	}},
	"matplotlib/matplotlib": {"parse_log_matplotlib", []release{
		{"1.0 1.1 1.2 1.3 1.4 1.5 2.0 2.1 2.2", "python setup.py build; " + setupPy, pytest, nil},
		{"3.0 3.1 3.2 3.3 3.4 3.5 3.6 3.7", editable, pytest, nil},
		{"3.8 3.9", `python -m pip install --no-build-isolation -e ".[dev]"`, pytest, nil},
	}},
	"mwaskom/seaborn": {"parse_log_seaborn", []release{
		{"0.11", editable, "pytest --no-header -rA", nil},
		{"0.12 0.13 0.14", editable + "[dev]", "pytest --no-header -rA", nil},
	}},
	"pallets/flask": {"parse_log_flask", []release{{"2.0 2.1 2.2 2.3 3.0 3.1", editable, pytest, nil}}},
	"psf/requests": {"parse_log_requests", []release{{
		"0.7 0.8 0.9 0.11 0.13 0.14 1.1 1.2 2.0 2.2 2.3 2.4 2.5 2.7 2.8 2.9 2.10 2.11 2.12 2.17 2.18 2.19 2.22 2.25 2.26 2.27 2.31 3.0",
		"python -m pip install .", pytest, nil,
	}}},
	"pvlib/pvlib-python": {"parse_log_pvlib", []release{{"0.1 0.2 0.3 0.4 0.5 0.6 0.7 0.8 0.9", editable + "[all]", pytest, nil}}},
	"pydata/xarray":      {"parse_log_xarray", []release{{"0.12 0.18 0.19 0.20 2022.03 2022.06 2022.09 2023.07 2024.05", editable, pytest, nil}}},
	"pydicom/pydicom":    {"parse_log_pydicom", []release{{"1.0 1.1 1.2 1.3 1.4 2.0 2.1 2.2 2.3 2.4 3.0", editable, pytest, nil}}},
	"pylint-dev/astroid": {"parse_log_astroid", []release{{"2.5 2.6 2.7 2.8 2.9 2.10 2.12 2.13 2.14 2.15 2.16 3.0", editable, pytest, nil}}},
	"pylint-dev/pylint":  {"parse_log_pylint", []release{{"2.8 2.9 2.10 2.11 2.13 2.14 2.15 2.16 2.17 3.0 3.1 3.2 3.3 4.0", editable, pytest, nil}}},
	"pytest-dev/pytest": {"parse_log_pytest", []release{
		{"4.4 4.5 4.6 5.0 5.1 5.2 5.3 5.4 6.0 6.2 6.3 7.0 7.1 7.2 7.4 8.0 8.1 8.2 8.3 8.4", editable, pytest, nil},
	}},
	"pyvista/pyvista": {"parse_log_pyvista", []release{{
		"0.20 0.21 0.22 0.23 0.24 0.25 0.26 0.27 0.28 0.29 0.30 0.31 0.32 0.33 0.34 0.35 0.36 0.37 0.38 0.39 0.40 0.41 0.42 0.43",
		editable, pytest, nil,
	}}},
	"scikit-learn/scikit-learn": {"parse_log_scikit", []release{
		{"0.20 0.21 0.22 1.3 1.4 1.5 1.6", "python -m pip install -v --no-use-pep517 --no-build-isolation -e .", pytest, nil},
	}},
	"sphinx-doc/sphinx": {"parse_log_sphinx", []release{{
		"1.5 1.6 1.7 1.8 2.0 2.1 2.2 2.3 2.4 3.0 3.1 3.2 3.3 3.4 3.5 4.0 4.1 4.2 4.3 4.4 4.5 5.0 5.1 5.2 5.3 6.0 6.2 7.0 7.1 7.2 7.3 7.4 8.0 8.1",
		editable + "[test]", "tox --current-env -epy39 -v --", nil,
	}}},
	"sqlfluff/sqlfluff": {"parse_log_sqlfluff", []release{
		{"0.4 0.5 0.6 0.8 0.9 0.10 0.11 0.12 0.13 1.0 1.1 1.2 1.3 1.4 2.0 2.1 2.2", editable, pytest, nil},
	}},
	"sympy/sympy": {"parse_log_sympy", []release{{
		"0.7 1.0 1.1 1.2 1.4 1.5 1.6 1.7 1.8 1.9 1.10 1.11 1.12 1.13 1.14",
		editable, "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose", nil,
	}}},
}

// find returns nil for a version that the harness does not know.
func (r repository) find(version string) *release {
	for i := range r.releases {
		if strings.Contains(" "+r.releases[i].versions+" ", " "+version+" ") && !strings.Contains(version, " ") {
			return &r.releases[i]
		}
	}
	return nil
}
