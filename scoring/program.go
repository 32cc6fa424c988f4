package scoring

import "github.com/reprise/reprise/datasets"

func programGrader(*datasets.Task, Options) *Grader { return nil }
