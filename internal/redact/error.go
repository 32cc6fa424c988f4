package redact

// Error returns an error whose message is redacted. It wraps the original, whose message is not.
func (r *Redactor) Error(err error) error {
	if r == nil || err == nil {
		return err
	}
	return cleanError{r.String(err.Error()), err}
}

type cleanError struct {
	message string
	cause   error
}

func (e cleanError) Error() string { return e.message }
func (e cleanError) Unwrap() error { return e.cause }
