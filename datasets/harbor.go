package datasets

import (
	"cmp"
	"fmt"
	"os"
	"path"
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
	RecognizesFolder: func(dir string) bool { return hasEntry(dir, taskFile) || hasEntry(dir, instructionFile) },
}

// readHarbor returns the task's ID beside an *UnsupportedError.
func readHarbor(dir string, dataset *Folders) (Task, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return Task{}, err
	}
	task := Task{ID: filepath.Base(absolute)}
	if absolute, err = filepath.EvalSymlinks(absolute); err != nil {
		return Task{}, pathError(dir, err)
	}
	links, err := dataset.links(absolute)
	if err != nil {
		return Task{}, fmt.Errorf("%s: %w", dir, err)
	}
	config, err := readConfig(filepath.Join(dir, taskFile), dataset.stored)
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
	if links != nil {
		task.Interactive.Links, task.Interactive.sums = links, dataset.sums
	}
	task.Interactive.Upload = config.Environment.Image != "" && holdsOnlyData(filepath.Join(dir, "environment"))
	task.Interactive.Verifier, task.Metadata = verifierImage(config, dir), config.labels()
	if task.Interactive.Compose, err = readCompose(&task, "environment", config.Environment.Image); err == nil {
		err = config.readServices(&task)
	}
	if err != nil {
		return Task{ID: task.ID}, fmt.Errorf("%s: %w", dir, err)
	}
	if task.Interactive.ignored, err = readIgnored(task.Interactive.Folder(), dir, config.Steps); err != nil {
		return Task{}, err
	}
	switch a := task.Interactive; {
	case len(config.Steps) > 0:
		err = config.readStages(&task, dir)
	case a.Rubric == "" && a.Verifier == nil && !exists(dir, "tests", "test.sh"):
		err = fmt.Errorf("%s: task %q has no tests/test.sh, and no rubric under [metadata.reprise]", dir, task.ID)
	default:
		task.Prompt, err = readInstruction(dir)
	}
	if err != nil {
		return Task{ID: task.ID}, err
	}
	if err := task.setDigest(nil); err != nil {
		return Task{}, fmt.Errorf("%s: %w", dir, err)
	}
	if len(config.Steps) == 0 { // The digest is of the task's own words.
		task.Prompt = config.withSkills(task.Prompt)
	}
	return task, nil
}

func readInstruction(dir string) (string, error) {
	instruction, err := textfile.ReadAll(filepath.Join(dir, instructionFile))
	return canary.ReplaceAllString(string(instruction), ""), err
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

// unmetNeed names what a task asks for that a Reprise sandbox cannot give, if anything.
func unmetNeed(c *config, dir string) string {
	folder := "."
	if c.step != nil {
		folder = path.Join(stagesDir, c.step.Name)
	}
	if need := c.Environment.unmetNeed(); need != "" {
		return need
	}
	if exists(dir, folder, "trajectory.json") && (len(c.Steps) == 0 || c.step == &c.Steps[0]) {
		return "a conversation to go on from (trajectory.json)"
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

// verifierImage returns the verifier's own image, or nil if it runs in the task's. A step's own image goes
// before the task's, and of each a prebuilt one before a Dockerfile.
func verifierImage(c *config, dir string) *Verifier {
	if !c.separate() {
		return nil
	}
	verifier := &Verifier{Workdir: cmp.Or(c.Verifier.Environment, &c.Environment).Workdir}
	shared := c.Verifier.Environment
	if step := c.step; step != nil {
		if own := step.Verifier.Environment; own != nil && own.Image != "" {
			verifier.Image = own.Image
			return verifier
		}
		if definesImage(dir, stagesDir, step.Name, "tests") {
			verifier.Parent = path.Join(stagesDir, step.Name)
			return verifier
		}
		shared = c.taskVerifier
	}
	if shared != nil {
		verifier.Image = shared.Image
	}
	if verifier.Image == "" && !definesImage(dir, "tests") {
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
