package importer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
)

var parameter = regexp.MustCompile(`\{[^{}]*\}`)

// topicOf returns the channel's topic, or "". It reports what is lacking.
func (im *importer) topicOf(c *channel) string {
	if topic := cmp.Or(im.Topics[c.id], im.Topics[c.address], im.Topics[""]); topic != "" {
		return topic
	}
	flag := "--topic " + text.Quote(c.id+"=TOPIC")
	switch {
	case c.id == "":
		im.problems.Errorf(c.at.Pos, "the file names no topic; give it with --topic TOPIC")
		return ""
	case c.address == "":
		im.problems.Errorf(c.at.Pos, "channel %q has no address; give its topic with %s", c.id, flag)
		return ""
	case wire.CheckTopic(parameter.ReplaceAllString(c.address, "x")) != nil:
		im.problems.Errorf(c.at.Pos, "%q cannot be a Kafka topic; give the topic with %s", c.address, flag)
		return ""
	}
	complete := true
	topic := parameter.ReplaceAllStringFunc(c.address, func(placeholder string) string {
		name := strings.Trim(placeholder, "{}")
		declared := im.files.Follow(c.parameters.Get(name))
		schemas := []*node{declared, im.files.Follow(declared.Get("schema"))}
		var allowed []string
		for _, value := range firstOf(schemas, "enum").Elements() {
			allowed = append(allowed, value.Scalar())
		}
		value := cmp.Or(im.Params[name], firstOf(schemas, "default", "const").Scalar())
		if value == "" && len(allowed) == 1 {
			value = allowed[0]
		}
		switch {
		case value == "":
			complete = false
			im.problems.Errorf(c.at.Pos, "the address %q has a parameter; give it with --param %s%s", c.address, text.Quote(name+"=VALUE"), diag.Hint("", allowed))
		case allowed != nil && !slices.Contains(allowed, value):
			im.problems.Notef(c.at.Pos, "%q is not among the values that the document lists for %s", value, name)
		}
		return value
	})
	if complete && wire.CheckTopic(topic) != nil {
		im.problems.Errorf(c.at.Pos, "%q cannot be a Kafka topic; give other values with --param, or the topic with %s", topic, flag)
		return ""
	}
	if !complete {
		return ""
	}
	return topic
}
