package inbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// consumed is what a route knows of another team's event, whose records may have no type and no id.
type consumed struct {
	outbox.Consumed
	skipsTombstones bool
	// id is nil unless the event declares one.
	id func(context.Context, Message) (string, error)
}

func (t *typed[Tx]) consumed() *consumed {
	if t.Consumed == nil {
		return nil
	}
	c := &consumed{Consumed: *t.Consumed, skipsTombstones: t.SkipsTombstones || t.cfg.SkipTombstones}
	if t.ID != nil {
		c.id = func(ctx context.Context, m Message) (string, error) {
			event, err := t.decode(ctx, m)
			if err != nil {
				return "", err
			}
			return t.ID(event)
		}
	}
	return c
}

// addConsumed also tells the other replicas not to ignore the topic's records that have no type.
func (rs *routes) addConsumed(r *route) {
	if rs.consumed == nil {
		rs.consumed = map[string][]*route{}
	}
	if rs.consumed[r.Topic] == nil {
		rs.names = append(rs.names, routeKey{r.Topic, wire.Untyped}.String())
	}
	rs.consumed[r.Topic] = append(rs.consumed[r.Topic], r)
	rs.decodesIDs = rs.decodesIDs || r.consumed.id != nil
}

// keepsUnhandled reports whether a message on topic that no replica handles is a dead letter.
func (rs *routes) keepsUnhandled(topic string) bool {
	return rs.cfg.DeadLetterUnhandled ||
		slices.ContainsFunc(rs.consumed[rs.full(topic)], func(r *route) bool { return r.consumed.DeadLetterUnhandled })
}

// identify follows the extractor, and fills in what the topic's consumed events say of a type or an id that it did not find.
func (rs *routes) identify(ctx context.Context, m *Message) (err error) {
	if rs.consumed == nil {
		return nil
	}
	topic := rs.full(m.Topic)
	candidates := rs.consumed[topic]
	if candidates == nil {
		return nil
	}
	if m.Type == "" || rs.byKey[routeKey{topic, m.Type}] == nil {
		// A type that the record came with may be for another replica, so only one that is handled here replaces it.
		if found := typeOf(m, candidates); m.Type == "" || found != "" && rs.byKey[routeKey{topic, found}] != nil {
			m.Type = found
		}
	}
	switch r := rs.find(routeKey{topic, m.Type}); {
	case r == nil && m.Type == "" && m.Payload == nil && candidates[0].consumed.TypeHeader == "":
		return errors.New("the record is a tombstone, and nothing says of which event; give it a type in an extractor, or let all the topic's handlers skip tombstones")
	case r == nil && m.Type == "":
		return untyped(candidates[0].consumed)
	case r == nil || r.consumed == nil || r.consumed.id == nil || m.ID != "" && m.ID != nilUUID:
	case m.Payload == nil: // it has no fields, so only its place tells it from an earlier one
		m.ID = fmt.Sprintf("%s:%%tombstone:%s/%d/%d/%d", m.Type, topic, m.Partition, m.Offset, m.Timestamp.UnixMilli())
	default:
		m.ID, err = r.consumed.id(ctx, *m)
	}
	return err
}

// names reports whether the records themselves say which event they are.
func (c *consumed) names() bool { return c.TypeHeader != "" || c.TypeField != "" }

// typeOf returns "" if the record does not show which of a topic's consumed events it is.
func typeOf(m *Message, candidates []*route) string {
	var members map[string]json.RawMessage
	var unhandled string
	for _, r := range candidates {
		var found string
		if c := r.consumed; c.TypeHeader != "" {
			found = m.Header(c.TypeHeader)
		} else if c.TypeField != "" {
			if members == nil {
				members = membersOf(m.Payload)
			}
			found = textOf(members[c.TypeField])
		}
		if found == r.Type {
			return found
		} else if unhandled == "" {
			unhandled = found
		}
	}
	switch first := candidates[0]; {
	case unhandled != "" || m.Type != "":
		return unhandled
	case len(candidates) == 1 && !first.consumed.names() && !first.consumed.SharesTopic:
		return first.Type
	case m.Payload == nil && !slices.ContainsFunc(candidates, func(r *route) bool { return !r.consumed.skipsTombstones }):
		return first.Type // it has no effect, whichever gets it
	}
	return ""
}

// membersOf returns those of a JSON object, which may stand behind a registry's prefix. Anything else has none.
func membersOf(payload []byte) map[string]json.RawMessage {
	const prefix = 5 // a zero, which starts no JSON, and the schema's id
	if len(payload) > prefix && payload[0] == 0 {
		payload = payload[prefix:]
	}
	members := map[string]json.RawMessage{}
	_ = json.Unmarshal(payload, &members) // then no type is found
	return members
}

func textOf(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) != nil && len(value) > 0 && value[0] != '{' && value[0] != '[' {
		return string(value)
	}
	return text
}

func untyped(c *consumed) error {
	switch {
	case c.TypeHeader != "":
		return fmt.Errorf("the record has no type, as it lacks the header %q", c.TypeHeader)
	case c.TypeField != "":
		return fmt.Errorf("the record has no type, as its payload is not a JSON object with the field %q", c.TypeField)
	}
	return errors.New("the record has no type, and its topic has several events; declare them with type-header or type-field, or set the type in an extractor")
}
