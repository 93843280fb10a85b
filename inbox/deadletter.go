package inbox

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"strings"

	"github.com/jmoiron/sqlx"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
	"github.com/postroom/postroom/outbox"
)

// deadHeader starts the names of the headers that describe a dead letter's copy.
const deadHeader = "postroom_dead_"

// copyDeadLetter enqueues a copy of d for the dead-letter topic, if there is one. The copy has an id of
// its own, since a message can die more than once. What the outbox would refuse is left out, and named.
func (in *Inbox) copyDeadLetter(ctx context.Context, tx *sqlx.Tx, d *delivery, b *inboxstore.Setback) error {
	if in.cfg.DeadLetterTopic == "" || d.Topic == in.cfg.DeadLetterTopic { // a copy of a copy would never end
		return nil
	}
	facts := map[string]string{
		deadHeader + "consumer":   in.name,
		deadHeader + "message_id": d.ID,
		deadHeader + "topic":      d.Topic,
		deadHeader + "partition":  strconv.Itoa(d.Partition),
		deadHeader + "offset":     strconv.FormatInt(d.Offset, 10),
		deadHeader + "reason":     string(b.Reason),
		deadHeader + "cause":      inboxstore.Cause(b.Code, b.Error),
	}
	m := outbox.Message{Topic: in.cfg.DeadLetterTopic, Key: d.raw.Key, Payload: d.raw.Payload, Type: d.Type,
		Version: min(d.Version, 999_999_999), Headers: map[string]string{}}
	for _, h := range d.raw.Headers {
		switch h.Name {
		case "", wire.MessageID, wire.ID, wire.Type, wire.Time, wire.SpecVersion, wire.Version, wire.Deadline:
		default:
			m.Headers[inboxstore.Name(h.Name)] = text.Storable(string(h.Value), 4*len(h.Value)+4)
		}
	}
	maps.Copy(m.Headers, facts)

	var omitted []string
	for _, part := range []string{"headers", "payload", "key", ""} {
		err := in.outbox.Enqueue(ctx, tx, m)
		invalid, ok := errors.AsType[*outbox.InvalidError](err)
		if !ok || part == "" {
			return err
		}
		switch {
		case part == "headers" && invalid.Field != "Headers":
			continue
		case part == "headers":
			m.Headers = facts
		case part == "payload":
			m.Payload = []byte{} // nil would be a tombstone
		default:
			m.Key, m.Headers = nil, facts
			part = "key,headers"
		}
		omitted = append(omitted, part)
		m.Headers[deadHeader+"omitted"] = strings.Join(omitted, ",")
	}
	return nil
}
