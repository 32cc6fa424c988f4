package policy

import "fmt"

func newSamples(path string) (Policy, error) {
	return nil, fmt.Errorf("%s: samples files cannot be read yet", path)
}
