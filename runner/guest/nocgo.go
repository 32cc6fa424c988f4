//go:build !cgo

package guest

const withCgo = false
