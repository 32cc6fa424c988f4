package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// choices are what completion offers for a flag, of one command or of all.
var choices = map[string][]string{
	"backend":       {"auto", "firecracker", "gvisor", "container"},
	"checkpoints":   {"steps", "final"},
	"grading":       {"isolated", "official"},
	"log-format":    {"text", "json"},
	"tools":         {"native", "fenced"},
	"verdict":       {"pass", "fail", "error"},
	"export format": {"atif", "chat", "tokens", "predictions"},
	"report format": {"text", "json", "csv", "markdown"},
}

// addCompletion adds the completion command, and the choices of every flag below root.
func addCompletion(root *cobra.Command) {
	offerChoices(root)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(reprise completion bash)"
		completion.RunE = showHelp
	}
}

func offerChoices(command *cobra.Command) {
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if words := append(choices[flag.Name], choices[command.Name()+" "+flag.Name]...); words != nil {
			// It fails only for a flag that is missing or has choices already.
			_ = command.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
		}
	})
	for _, below := range command.Commands() {
		offerChoices(below)
	}
}
