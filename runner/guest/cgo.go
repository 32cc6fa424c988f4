//go:build cgo

package guest

// withCgo rules out allThreads.
const withCgo = true
