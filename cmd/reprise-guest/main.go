// Command reprise-guest is PID 1 of every sandbox. Reprise starts it; people do not.
//
//go:debug decoratemappings=0
package main

import (
	"fmt"
	"os"

	"github.com/reprise/reprise/runner/guest"
)

func main() {
	if err := guest.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "reprise-guest:", err)
		os.Exit(1)
	}
}
