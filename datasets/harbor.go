package datasets

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

const (
	taskFile        = "task.toml"
	instructionFile = "instruction.md"
)

// harborFormat is a folder with a task.toml, in which a policy acts in a shell and a script grades it.
var harborFormat = Format{
	Name: "harbor", ReadFolder: readHarbor,
	// A folder with half a task in it is reported, not passed over.
	RecognizesFolder: func(dir string) bool { return exists(dir, taskFile) || exists(dir, instructionFile) },
}

// readHarbor returns the task's ID beside an *UnsupportedError.
func readHarbor(dir string, stored bool) (Task, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return Task{}, err
	}
	task := Task{ID: filepath.Base(absolute)}
	if absolute, err = filepath.EvalSymlinks(absolute); err != nil {
		return Task{}, pathError(dir, err)
	}
	if err := checkLinks(absolute); err != nil {
		return Task{}, fmt.Errorf("%s: %w", dir, err)
	}
	config, err := readConfig(filepath.Join(dir, taskFile), stored)
	if err != nil {
		return Task{}, err
	}
	if need := unmetNeed(config, dir); need != "" {
		return task, fmt.Errorf("%s: %w", dir, &UnsupportedError{Task: task.ID, Need: need})
	}
	if task.Interactive, err = config.agent(); err != nil {
		return Task{}, err
	}
	task.Interactive.Dir, task.Interactive.Dockerfile = absolute, exists(dir, "environment", "Dockerfile")
	task.Interactive.Upload = config.Environment.Image != "" && holdsOnlyData(filepath.Join(dir, "environment"))
	task.Interactive.Verifier, task.Metadata = verifierImage(config, dir), config.labels()
	if task.Interactive.Rubric == "" && task.Interactive.Verifier == nil && !exists(dir, "tests", "test.sh") {
		return Task{}, fmt.Errorf("%s: task %q has no tests/test.sh, and no rubric under [metadata.reprise]", dir, task.ID)
	}
	instruction, err := textfile.ReadAll(filepath.Join(dir, instructionFile))
	if err != nil {
		return Task{}, err
	}
	task.Prompt = canary.ReplaceAllString(string(instruction), "")
	if err := task.setDigest(nil); err != nil {
		return Task{}, fmt.Errorf("%s: %w", dir, err)
	}
	task.Prompt = config.withSkills(task.Prompt)
	return task, nil
}

// withSkills adds to an instruction where the task's skills are. Harbor leaves it to each agent to find them.
func (c *config) withSkills(instruction string) string {
	if c.Environment.SkillsDir == "" {
		return instruction
	}
	return fmt.Sprintf("%s\n\nYour skills are in %s, a folder for each. To use one, read its SKILL.md and follow it.\n",
		strings.TrimRight(instruction, "\n"), c.Environment.SkillsDir)
}

// holdsOnlyData reports whether a task's environment/ has files, and none that says how to build an image.
func holdsOnlyData(dir string) bool {
	entries, _ := os.ReadDir(dir) // The folder is optional.
	return len(entries) > 0 && !exists(dir, "Dockerfile") && !exists(dir, "docker-compose.yaml")
}

// canary matches the leading comments that mark a benchmark's text, which a policy is not shown.
var canary = regexp.MustCompile(`(?i)\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\z))*(?:[ \t]*\n)*`)

// checkLinks refuses links that would carry a host's files into a sandbox or a prompt.
func checkLinks(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name, _ := filepath.Rel(dir, path)
		switch top, _, _ := strings.Cut(name, "/"); top {
		case ".", "tests", "solution", taskFile, instructionFile:
		default:
			// An image's own files may link anywhere in the image; only the folder itself must be the task's.
			if entry.IsDir() {
				return fs.SkipDir
			} else if name != "environment" {
				return nil
			}
		}
		if entry.Type()&fs.ModeSymlink == 0 {
			return nil
		}
		target, err := filepath.EvalSymlinks(path)
		if err != nil || !strings.HasPrefix(target, dir+"/") {
			return fmt.Errorf("%s is a link that is broken or leaves the task's folder", name)
		}
		return nil
	})
}

// unmetNeed names what a task asks for that a Reprise sandbox cannot give, if anything.
func unmetNeed(c *config, dir string) string {
	if len(c.Steps) > 0 {
		return "several graded stages ([[steps]])"
	}
	if need := c.Environment.unmetNeed(); need != "" {
		return need
	}
	if exists(dir, "environment", "docker-compose.yaml") { // To Harbor, a file of any other name is data.
		return "Docker Compose, for several services (environment/docker-compose.yaml)"
	}
	for _, artifact := range c.Artifacts {
		if table, ok := artifact.(map[string]any); ok && table["service"] != nil && table["service"] != "main" {
			return fmt.Sprintf("several services (an artifact comes from %q)", table["service"])
		}
	}
	for _, hook := range c.Verifier.Collect {
		if hook.Service != "" && hook.Service != "main" {
			return fmt.Sprintf("a command that collects artifacts in another service than main (%q)", hook.Service)
		}
	}
	if exists(dir, "trajectory.json") {
		return "a conversation to go on from (trajectory.json)"
	}
	if c.separate() && exists(dir, "tests", "docker-compose.yaml") {
		return "Docker Compose for its verifier (tests/docker-compose.yaml)"
	}
	if own := c.Verifier.Environment; own != nil {
		if need := own.unmetNeed(); need != "" {
			return need + " for its verifier"
		}
		if own.Workdir != "" && own.Workdir != c.Environment.Workdir && verifierImage(c, dir) == nil {
			return "a second workdir in one image ([verifier.environment])"
		}
	}
	return ""
}

// verifierImage returns the verifier's own image, or nil if it runs in the task's.
func verifierImage(c *config, dir string) *Verifier {
	verifier := &Verifier{Workdir: c.Environment.Workdir}
	if own := c.Verifier.Environment; own != nil {
		verifier = &Verifier{Image: own.Image, Workdir: own.Workdir}
	}
	if !c.separate() || verifier.Image == "" && !exists(dir, "tests", "Dockerfile") {
		return nil
	}
	return verifier
}

func (e *environmentConfig) unmetNeed() string {
	switch {
	case e.GPUs > 0:
		return "a GPU"
	case e.TPU != nil:
		return "a TPU"
	case strings.EqualFold(e.OS, "windows"):
		return "Windows"
	case e.OS != "" && !strings.EqualFold(e.OS, "linux"):
		return fmt.Sprintf("the operating system %q", e.OS)
	}
	for _, server := range e.MCPServers {
		for _, value := range server.Headers {
			if strings.Contains(value, "${") {
				return fmt.Sprintf("a variable of the host in a header for the MCP server %q", server.Name)
			}
		}
	}
	return ""
}
