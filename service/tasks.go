package service

import (
	"context"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
)

// DatasetList gives the number of tasks of each served dataset.
type DatasetList struct {
	Datasets map[string]int `json:"datasets"`
}

func (s *Service) listDatasets(context.Context, *struct{}) (*body[DatasetList], error) {
	list := DatasetList{map[string]int{}}
	for name, set := range s.Catalog.sets {
		list.Datasets[name] = len(set.all())
	}
	return &body[DatasetList]{list}, nil
}

// TaskInfo is what a policy may know of a task.
type TaskInfo struct {
	TaskID      string             `json:"task_id"`
	Instruction string             `json:"instruction" doc:"The messages as one text."`
	Messages    []datasets.Message `json:"messages" nullable:"false" doc:"The task as a chat: any system message and examples, and then the user's question."`
	Interactive bool               `json:"interactive" doc:"Whether the task has tools. Any other takes only completions."`
}

func describe(task servedTask, recipe *episodes.Recipe) TaskInfo {
	return TaskInfo{task.ID, task.Text(), task.Conversation(), recipe.HasTools()}
}

// ListedTask is a task with what a trainer chooses it by.
type ListedTask struct {
	TaskInfo
	Metadata map[string]string `json:"metadata" doc:"The task's labels, such as its difficulty."`
	TaskResults
}

// TaskList is one page of a dataset's tasks.
type TaskList struct {
	Tasks []ListedTask `json:"tasks"`
}

type tasksInput struct {
	Name          string `path:"name"`
	Offset        int    `query:"offset" minimum:"0"`
	Limit         int    `query:"limit" minimum:"1" maximum:"10000" default:"1000"`
	PolicyVersion string `query:"policy_version" maxLength:"200" doc:"Count only the episodes that have this label."`
}

func (s *Service) listTasks(_ context.Context, in *tasksInput) (*body[TaskList], error) {
	set, err := s.Catalog.dataset(in.Name)
	if err != nil {
		return nil, err
	}
	tasks := set.all()
	list, rest := TaskList{[]ListedTask{}}, tasks[min(in.Offset, len(tasks)):]
	for _, task := range rest[:min(in.Limit, len(rest))] {
		info := describe(servedTask{task, set.environment}, set.combination.Recipe(task))
		list.Tasks = append(list.Tasks, ListedTask{info, task.PolicyMetadata(), s.tally.results(task, in.PolicyVersion)})
	}
	return &body[TaskList]{list}, nil
}
