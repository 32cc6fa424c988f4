// Package reprise is an evaluation and RL harness. Every episode starts from the same snapshot,
// cannot reach the network unless allowed, and ends as a row of Parquet.
//
// Most people want the command, cmd/reprise. docs/architecture.md describes the packages.
package reprise
