package inboxstore

import (
	"errors"
	"maps"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/outbox"
)

// deadHeader starts the names of the headers that describe a dead letter's copy.
const deadHeader = "postroom_dead_"

// copyDeadLetter enqueues a copy of e for the dead-letter topic, if there is one. The copy has an id of
// its own, since a message can die more than once. What the outbox would refuse is left out, and named.
func (r *Replica) copyDeadLetter(s step, e *Entry, p *Parking) error {
	if r.cfg.DeadLetterTopic == "" || e.Record.Topic == r.cfg.DeadLetterTopic { // a copy of a copy would never end
		return nil
	}
	facts := map[string]string{
		deadHeader + "consumer":   r.cfg.Consumer,
		deadHeader + "message_id": e.ID,
		deadHeader + "topic":      e.Record.Topic,
		deadHeader + "partition":  strconv.Itoa(e.Partition),
		deadHeader + "offset":     strconv.FormatInt(e.Offset, 10),
		deadHeader + "reason":     string(p.Reason),
		deadHeader + "cause":      Cause(p.Code, p.Error),
	}
	m := outbox.Message{Topic: r.cfg.DeadLetterTopic, Key: e.Record.Key, Payload: e.Record.Payload, Type: e.Type,
		Version: min(e.Version, 999_999_999), Headers: map[string]string{}}
	if err := s.fit(&m.Type); err != nil {
		return err
	}
	for name, fact := range facts {
		if err := s.fit(&fact); err != nil {
			return err
		}
		facts[name] = fact
	}
	for _, h := range e.Record.Headers {
		switch h.Name {
		case "", wire.MessageID, wire.ID, wire.Type, wire.Time, wire.SpecVersion, wire.Version, wire.Deadline, wire.AfterHeader:
		default:
			name, value := Name(h.Name), string(h.Value)
			texts := []*string{&name}
			if wire.IsText(value) { // other bytes are stored in base64, which any encoding holds
				texts = append(texts, &value)
			}
			if err := s.fit(texts...); err != nil {
				return err
			}
			m.Headers[name] = value
		}
	}
	maps.Copy(m.Headers, facts)

	var omitted []string
	for _, part := range []string{"headers", "payload", "key", ""} {
		err := r.cfg.Outbox.Enqueue(task.WithoutBaggage(s.ctx), s.tx, m)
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
