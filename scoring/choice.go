package scoring

import "github.com/reprise/reprise/datasets"

func choiceGrader(*datasets.Task, Options) *Grader { return nil }
