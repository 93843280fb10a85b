package register

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/avro"

	"github.com/postroom/postroom/outbox"
)

// checkAfter compares e with the new schemas that will come before it under its subject.
// A registry compares a schema only with those that it has.
func (p *Plan) checkAfter(ctx context.Context, earlier []*entry, e *entry) error {
	if len(earlier) == 0 {
		return nil
	}
	if e.IsKey {
		p.report(e, "INCOMPATIBLE: %s and %s are different schemas under subject %s, which can have one", e, earlier[0], e.subject)
		return nil
	}
	rule, err := p.client.Compatibility(ctx, e.subject)
	if err != nil {
		return fmt.Errorf("ask for the rule of subject %s: %w", e.subject, err)
	}
	rule, transitive := strings.CutSuffix(rule, "_TRANSITIVE")
	if rule == "NONE" {
		return nil
	}
	if !transitive {
		earlier = earlier[len(earlier)-1:]
	}
	for _, old := range earlier {
		reason := ""
		switch {
		case old.Schema.Format != e.Schema.Format:
			reason = "their formats differ"
		case e.Schema.Format == outbox.Avro:
			if err := follows(rule, old.Schema.Text, e.Schema.Text); err != nil {
				reason = err.Error()
			}
		case old.event.Name != e.event.Name:
			reason = "they are different events"
		default:
			p.problems.Notef(e.event.OptionPos("schema"), "the registry can compare %s with %s only once that is registered", e, old)
		}
		if reason != "" {
			p.report(e, "INCOMPATIBLE: %s cannot follow %s under subject %s, whose rule is %s: %s; "+
				"to give each record a subject of its own, pass --subjects topic-record and set the codec's Config.Subjects", e, old, e.subject, rule, reason)
		}
	}
	return nil
}

// follows applies the rule BACKWARD, FORWARD or FULL to two Avro schemas.
func follows(rule, oldText, newText string) error {
	old, err := avro.Parse(oldText)
	if err != nil {
		return err
	}
	next, err := avro.Parse(newText)
	if err == nil && rule != "FORWARD" {
		err = avro.CheckCompatibility(old, next)
	}
	if err == nil && rule != "BACKWARD" {
		err = avro.CheckCompatibility(next, old)
	}
	return err
}
