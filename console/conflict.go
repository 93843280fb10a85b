package console

import (
	"bytes"
	"fmt"

	"github.com/postroom/postroom/admin"
)

// A comparison is one fact about both messages of a conflict.
type comparison struct {
	Label, First, Second string
	// Unknown means that First says why it is not known.
	Differs, Unknown bool
}

// compareMessages sets the two messages that had one id side by side.
func (r *request) compareMessages(d admin.Detail) []comparison {
	if d.Conflict == nil || d.Conflict.FirstMessage == nil {
		return nil
	}
	c, first, second := d.Conflict, d.Conflict.FirstMessage, d.Message
	topic := comparison{Label: "Topic", First: first.Topic, Second: d.Topic, Differs: first.Topic != d.Topic}
	kind := comparison{Label: "Type", First: first.Type, Second: d.Type, Differs: first.Type != d.Type}
	if first.Type == "" && d.Type != "" {
		kind.First, kind.Differs, kind.Unknown = "None, or not kept", false, true
	}
	key := comparison{Label: "Key", First: shortBytes(first.Key), Second: shortBytes(second.Key), Differs: first.KeyDiffers}
	switch {
	case r.hidden():
		key.First, key.Second, key.Unknown = "Hidden", "", true
	case !first.KeyKnown && first.KeyDiffers:
		key.First, key.Unknown = "Another, of which only a digest is kept", true
	case !first.KeyKnown:
		key.First, key.Unknown = "Not kept", true
	}
	at := comparison{Label: "Position", First: position(first.Partition, first.Offset), Second: position(second.Partition, second.Offset)}
	if first.Unread != "" {
		at.First, at.Unknown = "Not kept. "+first.Unread, true
	}
	rows := []comparison{topic, kind, key, at}
	if c.Differs == "source" {
		rows = append(rows, comparison{Label: "Source", First: "Another, of which only a digest is kept", Second: "See its header ce_source", Differs: true, Unknown: true})
	}
	return rows
}

func position(partition int, offset int64) string {
	if partition < 0 {
		return "Not through Kafka"
	}
	return fmt.Sprintf("partition %d, offset %d", partition, offset)
}

// difference says in what the two sides of a conflict differ.
func difference(d admin.Detail) string {
	c, first := d.Conflict, d.Conflict.FirstMessage
	switch same := c.First != nil && bytes.Equal(c.First, c.Second); {
	case c.Differs == "unknown":
		return "Not known any more"
	case first != nil && c.Differs == "key or type" && first.KeyKnown && !first.KeyDiffers:
		return withEqualPayloads("type", same)
	case first != nil && c.Differs == "key or type" && first.KeyDiffers && first.Type == d.Type:
		return withEqualPayloads("key", same)
	default:
		return withEqualPayloads(c.Differs, same)
	}
}

func withEqualPayloads(differs string, same bool) string {
	if same {
		return differs + "; the payloads are equal"
	}
	return differs
}
