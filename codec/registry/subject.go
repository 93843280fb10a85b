package registry

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/postroom/postroom/outbox"
)

// A Strategy says which subject a schema is registered under.
type Strategy string

// The strategies. A record's name is an Avro record's or a Protobuf message's full name, or a JSON Schema's title.
const (
	ByTopic          Strategy = "topic"        // TOPIC-value and TOPIC-key; Confluent's TopicNameStrategy
	ByRecord         Strategy = "record"       // the record's name; RecordNameStrategy
	ByTopicAndRecord Strategy = "topic-record" // TOPIC-NAME; TopicRecordNameStrategy
)

// ParseStrategy reads a strategy's name. Empty means [ByTopic].
func ParseStrategy(name string) (Strategy, error) {
	switch s := cmp.Or(Strategy(name), ByTopic); s {
	case ByTopic, ByRecord, ByTopicAndRecord:
		return s, nil
	}
	return "", fmt.Errorf("the subject strategy is %q; use %s, %s or %s", name, ByTopic, ByRecord, ByTopicAndRecord)
}

// subject takes Kafka's name of the topic.
func (c *Client) subject(topic string, isKey bool, o *own) (string, error) {
	strategy, suffix := c.cfg.Subjects, "-value"
	if isKey {
		strategy, suffix = c.cfg.KeySubjects, "-key"
	}
	switch {
	case strategy == ByTopic:
		return topic + suffix, nil
	case o.Name() == "":
		return "", fmt.Errorf("the subject strategy %s needs a named record or a title, and the schema has none", strategy)
	case strategy == ByRecord:
		return o.Name(), nil
	}
	return topic + "-" + o.Name(), nil
}

// A subjectSchema is one of the program's schemas, and where it belongs in the registry.
type subjectSchema struct {
	subject string
	isKey   bool
	ownKey
}

// prefixFor returns what goes before a payload of o. The caller must not change it.
func (c *Client) prefixFor(ctx context.Context, env outbox.Envelope, isKey bool, o *own) ([]byte, error) {
	subject, err := c.subject(cmp.Or(env.TopicPrefix, c.cfg.TopicPrefix)+env.Topic, isKey, o)
	if err != nil {
		return nil, err
	}
	key := subjectSchema{subject, isKey, o.ownKey}
	if known, ok := c.frames.get(key); ok {
		return known, nil
	}
	if id, index := o.pick(c.loadedSchemas(subject), isKey); id != 0 {
		known := prefix(id, index)
		c.frames.put(key, known, 0)
		return known, nil
	}
	return c.frames.await(ctx, c, key, func(ctx context.Context) ([]byte, int, error) {
		how := findOnly
		if c.cfg.AutoRegister {
			how = register
		}
		p, err := c.place(ctx, subject, isKey, o, how)
		switch {
		case err != nil:
			return nil, 0, err
		case len(p.Reasons) > 0:
			return nil, 0, fmt.Errorf("the schema cannot be registered under subject %q: %s", subject, strings.Join(p.Reasons, "; "))
		case p.ID == 0:
			return nil, 0, fmt.Errorf("the registry does not have the schema under subject %q; register it, or set AutoRegister", subject)
		}
		return prefix(p.ID, p.index), 0, nil
	})
}
