package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/postroom/postroom/outbox"
)

// maxVersions is how many of a subject's newest versions are loaded, or searched for the program's schema.
const maxVersions = 32

// Load fetches the schemas of topics, so that their events can be published and consumed while the registry is down.
// Call it at start. It waits as long as ctx allows. A topic without a subject is an error, unless AutoRegister is set.
// With [ByRecord], where a topic has no subjects of its own, use [Client.LoadSubjects].
func (c *Client) Load(ctx context.Context, topics ...string) (err error) {
	if c.cfg.Subjects == ByRecord {
		return errors.New("registry: subjects that are named by record do not belong to topics; use LoadSubjects")
	}
	var all []string
	if c.cfg.Subjects == ByTopicAndRecord || c.cfg.KeySubjects == ByTopicAndRecord {
		if all, err = ask(ctx, c, c.api.Subjects); err != nil {
			return fmt.Errorf("registry: list the subjects: %w", err)
		}
	}
	for _, topic := range topics {
		start := c.cfg.TopicPrefix + topic + "-"
		subjects := []string{start + "value", start + "key"}
		for _, subject := range all {
			// A record's name has no hyphen, so such a subject is another topic's.
			if record, ok := strings.CutPrefix(subject, start); ok && !strings.Contains(record, "-") && !slices.Contains(subjects, subject) {
				subjects = append(subjects, subject)
			}
		}
		found := false
		for _, subject := range subjects {
			exists, err := c.load(ctx, subject)
			if err != nil {
				return err
			}
			found = found || exists
		}
		if !found && !c.cfg.AutoRegister {
			return fmt.Errorf("registry: no subject belongs to topic %s; check Subjects and TopicPrefix, or register its schemas", c.cfg.TopicPrefix+topic)
		}
	}
	return nil
}

// LoadSubjects is [Client.Load] for subjects, by their whole names.
func (c *Client) LoadSubjects(ctx context.Context, subjects ...string) error {
	for _, subject := range subjects {
		exists, err := c.load(ctx, subject)
		if err != nil {
			return err
		}
		if !exists && !c.cfg.AutoRegister {
			return fmt.Errorf("registry: there is no subject %q", subject)
		}
	}
	return nil
}

func (c *Client) load(ctx context.Context, subject string) (exists bool, err error) {
	schemas, exists, err := c.fetchSubject(ctx, subject)
	if err != nil {
		return false, fmt.Errorf("registry: load subject %q: %w", subject, err)
	}
	var ids []int
	for _, s := range schemas {
		ids = append(ids, s.number)
	}
	c.loaded.put(subject, ids, 0)
	return exists, nil
}

// fetchSubject caches and returns a subject's newest versions, oldest first. It passes
// over one that cannot be used, since a message that needs it will say why.
func (c *Client) fetchSubject(ctx context.Context, subject string) (schemas []*schema, exists bool, err error) {
	numbers, err := ask(ctx, c, func(ctx context.Context) ([]int, error) { return c.api.SubjectVersions(ctx, subject) })
	if err != nil && !isAbsent(err) {
		return nil, false, err
	}
	slices.Sort(numbers)
	references := versions{}
	for _, number := range numbers[max(len(numbers)-maxVersions, 0):] {
		raw, err := ask(ctx, c, func(ctx context.Context) (sr.SubjectSchema, error) {
			return c.api.SchemaByVersion(ctx, subject, number)
		})
		var s *schema
		if err == nil {
			s, err = c.assemble(ctx, raw.Schema, references)
		}
		if errors.Is(err, outbox.ErrUnavailable) {
			return nil, false, err
		} else if err != nil {
			continue
		}
		s.number, schemas = raw.ID, append(schemas, s)
		if raw.GUID != "" {
			c.writers.put(schemaID{guid: strings.ToLower(raw.GUID)}, s, s.bytes)
		}
		c.writers.put(schemaID{number: raw.ID}, s, s.bytes)
	}
	return schemas, len(numbers) > 0, nil
}

// loadedSchemas returns a subject's versions as they were at start, or nil unless all are still cached.
func (c *Client) loadedSchemas(subject string) (schemas []*schema) {
	ids, _ := c.loaded.get(subject)
	for _, id := range ids {
		s, ok := c.writers.get(schemaID{number: id})
		if !ok {
			return nil
		}
		numbered := *s // it may have been evicted, and fetched again by its id
		numbered.number = id
		schemas = append(schemas, &numbered)
	}
	return schemas
}
