package dialects

import (
	"regexp"
	"strings"

	"github.com/reprise/reprise/episodes/internal/models"
)

// content gathers the parts of one message. A string and a list of one text give the same message.
type content struct {
	texts, images []string
}

func (c *content) addText(text string) {
	if text != "" {
		c.texts = append(c.texts, text)
	}
}

func (c *content) isEmpty() bool { return len(c.texts) == 0 }

func (c *content) text() string { return strings.Join(c.texts, "\n\n") }

func (c *content) message(role string) models.Message {
	message := models.Message{Role: role, Content: c.text()}
	if role == "user" || role == "tool" {
		message.Images = c.images
	}
	return message
}

func (c *content) toolResult(callID string) models.Message {
	message := c.message("tool")
	message.CallID = callID
	return message
}

// inlineImage matches the start of a data URL of a format that cannot refer to anything else, as SVG can.
var inlineImage = regexp.MustCompile(`^data:image/(png|jpeg|gif|webp);base64,`)

// addImage keeps an inline image, and marks its place in the text. It removes any other.
func (q *Question) addImage(c *content, url string) {
	if !inlineImage.MatchString(url) {
		q.removePart(c, "image", url)
		return
	}
	c.addText("[image]")
	c.images = append(c.images, url)
}

// removePart leaves a line in the place of a part. The line does not have the part's source, since
// some providers fetch the URLs that they find in text.
func (q *Question) removePart(c *content, kind, source string) {
	c.addText("[" + brief(kind) + " removed: it cannot be shown here]")
	if strings.HasPrefix(source, "data:") {
		source, _, _ = strings.Cut(source, ",")
	}
	q.noteRemoved(kind, source)
}

func (q *Question) noteRemoved(kind, name string) {
	q.Removed = append(q.Removed, brief(strings.TrimSpace(kind+" "+name)))
}

func (q *Question) add(message models.Message) {
	q.Request.Messages = append(q.Request.Messages, message)
}

// roleOf returns the Role for that of a message which is not a tool's result.
func roleOf(role string) (string, error) {
	switch role {
	case "system", "developer":
		return "system", nil
	case "user", "assistant":
		return role, nil
	}
	return "", unsupported("the role", role)
}
