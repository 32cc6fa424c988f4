package datasets

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// layOut makes the files in the working directory. Each of rows has one question, which is its own name.
func layOut(t *testing.T, rows string, others map[string]string) {
	files := map[string]string{".gitattributes": "*", "dataset_infos.json": "{}", "README.md": "# Sums"}
	for _, name := range strings.Fields(rows) {
		files[name] = fmt.Sprintf(`{"question":%q,"answer":"1"}`, name)
	}
	for name, text := range others {
		files[name] = text
	}
	t.Chdir(write(t, files))
}

func questions(t *testing.T, path, split string) string {
	set, err := Options{Split: split}.Load(t.Context(), path)
	if err != nil {
		return err.Error()
	}
	var asked []string
	for i, task := range set.Tasks {
		same(t, task.ID, fmt.Sprint(i))
		asked = append(asked, task.Prompt)
	}
	return strings.Join(asked, " ")
}

func TestAFolderOrAPatternIsOneSplitOfOneConfig(t *testing.T) {
	const card = "---\nconfigs:\n- config_name: easy\n  data_files: a.jsonl\n- config_name: hard\n  data_files:\n  - split: test\n    path: [c.jsonl, 'b*']\n---\n"
	const hub = "data/test-00000-of-00002.jsonl data/test-00001-of-00002.jsonl data/train-00000-of-00001.jsonl"
	for _, c := range []struct {
		rows              string
		others            map[string]string
		path, split, want string
	}{
		{"part-10.jsonl part-2.jsonl", map[string]string{"part-3.jsonl": ""}, ".", "", "part-2.jsonl part-10.jsonl"},
		{"test.jsonl test2.jsonl", nil, ".", "test", "test.jsonl test2.jsonl"},
		{"a.jsonl b.json", nil, ".", "", "a.jsonl b.json"},
		{hub, nil, ".", "test", "data/test-00000-of-00002.jsonl data/test-00001-of-00002.jsonl"},
		{hub, nil, "data/*-00001-*", "", "data/test-00001-of-00002.jsonl"},
		{hub, nil, ".", "", `choose one of "test", "train" with --split`},
		{hub, nil, "**/*.jsonl", "", `choose one of "test", "train"`},
		{hub, nil, ".", "dev", `has no split "dev"; it has "test", "train"`},
		{hub, nil, "data/dev*", "", "matches no file"},
		{"v0.1-00000-of-00001.jsonl v0.2-00000-of-00001.jsonl", nil, ".", "v0.2", "v0.2-00000-of-00001.jsonl"},
		{"a/test/0000.jsonl a/train/0000.jsonl b/test/0000.jsonl", nil, ".", "test", `choose one of "a/test", "b/test"`},
		{"a/test/0000.jsonl a/train/0000.jsonl b/test/0000.jsonl", nil, ".", "b", "b/test/0000.jsonl"},
		{"a/test/0000.jsonl a/train/0000.jsonl b/test/0000.jsonl", nil, "*/test", "", "a/test/0000.jsonl b/test/0000.jsonl"},
		{"x/data-00000-of-00001.jsonl y/data-00000-of-00001.jsonl", map[string]string{"dataset_dict.json": "{}", "y/state.json": "{}"}, ".", "y", "y/data-00000-of-00001.jsonl"},
		{"test.jsonl shots.jsonl", nil, ".", "", `choose one of "shots", "test"`},
		{"a.jsonl b.jsonl c.jsonl", map[string]string{"README.md": card}, ".", "", `choose one of "easy/train", "hard/test"`},
		{"a.jsonl b.jsonl c.jsonl", map[string]string{"README.md": card}, ".", "test", "c.jsonl b.jsonl"},
		{"test-00000-of-00003.jsonl test-00002-of-00003.jsonl", nil, ".", "", "one of 3 shards, and its folder has only 2"},
		{"a.jsonl", map[string]string{"b.csv": "question,answer\na.jsonl,1"}, ".", "", "a.jsonl and b.csv hold the same tasks"},
		{"a.jsonl", map[string]string{"b.jsonl": `{"text":"t","test_list":["f()"]}`}, ".", "", "a.jsonl is of the format answer and b.jsonl of mbpp"},
		{"", map[string]string{"test.parquet": "version https://git-lfs.github.com/spec/v1\n"}, ".", "", "test.parquet: the file is a Git LFS pointer"},
		{"", map[string]string{"1.csv": "id,prompt\nx,p", "2.csv": "id,prompt\nx,q"}, ".", "", `2.csv:2: task "x" is repeated: it is also at line 2 of 1.csv`},
		{"", map[string]string{"all.csv": "prompt,split\np,train\nq,test"}, "all.csv", "test", "q"},
		{"", map[string]string{"all.csv": "prompt,split\np,train\nq,test"}, ".", "dev", `its rows have "train", "test"`},
		{"train.jsonl", nil, "train.jsonl", "test", "neither the file's name nor a field"},
	} {
		t.Run(c.want, func(t *testing.T) {
			layOut(t, c.rows, c.others)
			_, err := Options{Split: c.split}.Load(t.Context(), c.path)
			if got := questions(t, c.path, c.split); got != c.want && (err == nil || !strings.Contains(got, c.want)) {
				t.Errorf("%s with --split %q gives %s", c.path, c.split, got)
			}
		})
	}
}

func TestARepositoryInTheHubsCacheIsReadThroughItsLinks(t *testing.T) {
	const repository = "datasets--org--sums"
	layOut(t, repository+"/blobs/9f", map[string]string{repository + "/refs/main": "new", repository + "/snapshots/old/README.md": "", repository + "/snapshots/new/README.md": ""})
	for link, target := range map[string]string{"test.jsonl": "../../blobs/9f", "loop": "."} {
		if err := os.Symlink(target, filepath.Join(repository, "snapshots/new", link)); err != nil {
			t.Fatal(err)
		}
	}
	for _, path := range []string{repository, repository + "/snapshots/new"} {
		set := load(t, path)
		same(t, []any{set.Name, len(set.Tasks)}, []any{"sums", 1})
	}
}

func TestOnlyShardsThatAShellExpandedAreJoined(t *testing.T) {
	layOut(t, "test-00000-of-00002.jsonl test-00001-of-00002.jsonl aime24.jsonl aime25.jsonl part-1.jsonl part-2.jsonl part-3.jsonl", nil)
	for args, want := range map[string]string{
		"aime24.jsonl test-00000-of-00002.jsonl test-00001-of-00002.jsonl": "aime24.jsonl test-0000*-of-00002.jsonl",
		"aime24.jsonl aime25.jsonl":                                        "aime24.jsonl aime25.jsonl",
		"part-1.jsonl part-2.jsonl":                                        "part-1.jsonl part-2.jsonl",
	} {
		same(t, strings.Join(JoinShards(strings.Fields(args), false), " "), want)
	}
}
