// Package assert stands in for the part of testify's package that HumanEvalPack's Go tests use. It is
// compiled in the sandbox, and is no part of the program.
package assert

import "reflect"

// TestingT is a test that can fail.
type TestingT interface {
	Helper()
	Errorf(format string, args ...interface{})
}

// Assertions are those of one test.
type Assertions struct{ t TestingT }

// New returns the assertions of a test.
func New(t TestingT) *Assertions { return &Assertions{t} }

// Equal fails the test, and lets it go on, unless the two values are deeply equal.
func (a *Assertions) Equal(expected, actual interface{}, _ ...interface{}) bool {
	a.t.Helper()
	equal := reflect.DeepEqual(expected, actual)
	if !equal {
		a.t.Errorf("expected %#v, got %#v", expected, actual)
	}
	return equal
}
