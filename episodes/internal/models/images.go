package models

import (
	"slices"
	"strings"
)

// A request has only the latest images of its conversation, within what every provider takes.
const (
	maxImages     = 20
	maxImageBytes = 20 << 20
)

// withLatestImages returns the messages with at most count images. Their text still says where the others were.
func withLatestImages(messages []Message, count int) []Message {
	if !hasImages(messages) {
		return messages
	}
	messages, size := slices.Clone(messages), 0
	for i := range slices.Backward(messages) {
		images := messages[i].Images
		first := len(images)
		for ; first > 0 && count > 0; first, count = first-1, count-1 {
			if size += len(images[first-1]); size > maxImageBytes {
				break
			}
		}
		messages[i].Images = images[first:]
	}
	return messages
}

func hasImages(messages []Message) bool {
	return slices.ContainsFunc(messages, func(m Message) bool { return len(m.Images) > 0 })
}

// chatImages returns the parts of a chat message for some images.
func chatImages(images []string) (parts []any) {
	for _, url := range images {
		parts = append(parts, map[string]any{"type": "image_url", "image_url": map[string]string{"url": url}})
	}
	return parts
}

// imageBlocks returns the blocks of an Anthropic message for some images.
func imageBlocks(images []string) (blocks []any) {
	for _, url := range images {
		kind, data, _ := strings.Cut(strings.TrimPrefix(url, "data:"), ";base64,")
		blocks = append(blocks, map[string]any{"type": "image", "source": map[string]string{"type": "base64", "media_type": kind, "data": data}})
	}
	return blocks
}
