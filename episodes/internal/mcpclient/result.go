package mcpclient

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	_ "image/gif" // These are the formats that the providers take, with WebP.
	_ "image/jpeg"
	_ "image/png"
	"net/http"
	"strings"
)

// The limits of a result's images are the lowest of the providers'.
const (
	maxImages     = 8
	maxImageBytes = 5 << 20 // Of all of them, in base64.
	maxImageSide  = 8000
)

// Result is what a tool gave.
type Result struct {
	// Text has a line in brackets for each part that is not text.
	Text string
	// Images are data URLs.
	Images  []string
	IsError bool
}

type content struct {
	Type, Text, Data, URI, Name string
	Resource                    struct{ URI, Text, Blob, MimeType string }
}

// parseResult never fails: a result that cannot be read is an error for the policy to see.
func parseResult(raw json.RawMessage) Result {
	var answer struct {
		Content           []json.RawMessage
		StructuredContent json.RawMessage
		IsError           bool
		ResultType        string
	}
	if json.Unmarshal(raw, &answer) != nil {
		return Result{Text: "error: the server's result is malformed", IsError: true}
	} else if answer.ResultType == "input_required" {
		return Result{Text: "error: the tool asks its client for input, and there is none to give", IsError: true}
	}
	result := Result{IsError: answer.IsError}
	var lines []string
	var hasText bool
	for _, raw := range answer.Content {
		var part content
		_ = json.Unmarshal(raw, &part) // What is of the wrong type stays empty.
		lines, hasText = append(lines, result.add(&part)), hasText || part.Type == "text"
	}
	// A server should repeat its structured content as text, and the model needs it only once.
	if structured := answer.StructuredContent; !hasText && structured != nil && string(structured) != "null" {
		lines = append(lines, string(structured))
	}
	result.Text = strings.Join(lines, "\n")
	return result
}

// add returns the text for a part, and keeps its image if it has one.
func (r *Result) add(part *content) string {
	switch resource := &part.Resource; {
	case part.Type == "text":
		return part.Text
	case part.Type == "image":
		return r.addImage(part.Data)
	case part.Type == "resource_link":
		return fmt.Sprintf("[resource %s]", strings.TrimSpace(part.URI+" "+part.Name))
	case part.Type != "resource":
		return fmt.Sprintf("[%.40s, which cannot be shown]", cmp.Or(part.Type, "a part"))
	case resource.Blob == "":
		return fmt.Sprintf("[resource %s]\n%s", resource.URI, resource.Text)
	case strings.HasPrefix(resource.MimeType, "image/"):
		return r.addImage(resource.Blob)
	}
	return fmt.Sprintf("[resource %s, which is binary]", part.Resource.URI)
}

// addImage goes by the bytes, as the providers refuse a request whose image is not what it is said to be.
func (r *Result) addImage(encoded string) string {
	size := len(encoded)
	for _, kept := range r.Images {
		size += len(kept)
	}
	if size > maxImageBytes || len(r.Images) == maxImages {
		return "[an image, which is past the limit of one result]"
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	kind := http.DetectContentType(data)
	config, _, unknown := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || unknown != nil && kind != "image/webp" || max(config.Width, config.Height) > maxImageSide {
		return "[an image, which cannot be shown]"
	}
	r.Images = append(r.Images, "data:"+kind+";base64,"+base64.StdEncoding.EncodeToString(data))
	if unknown != nil {
		return "[" + kind + "]"
	}
	return fmt.Sprintf("[%s, %dx%d]", kind, config.Width, config.Height)
}
