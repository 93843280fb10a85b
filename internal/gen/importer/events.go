package importer

import (
	"cmp"
	"go/token"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/gen/model"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
)

const maxMessages = 2000

// An event is a message with all that its directive says.
type event struct {
	*message
	chosen                bool
	topic, typeName       string
	typeHeader, typeField string
	// sharesTopic is set if nothing tells its records from those of another event.
	sharesTopic bool
	// guessed is set if neither the file nor the user has said which type its records carry.
	guessed bool
	// version is zero unless Postroom wrote the document. newer is the event's next version there.
	version     int
	newer       *event
	contentType string
	id          string

	headers, members []constant
	// record is the full name of an Avro payload, and schema its text.
	record string
	schema []byte
	goType *goType
}

// events returns the chosen ones of all the messages.
func (im *importer) events(messages []*message) []*event {
	var all, chosen []*event
	for _, m := range messages {
		if im.nameSchemaFile(m); len(m.names) == 0 {
			m.addNames("message")
		}
		e := &event{message: m, chosen: (len(im.Messages) == 0 || m.isOneOf(im.Messages)) && (len(im.Channels) == 0 || m.channel.isOneOf(im.Channels))}
		if e.chosen {
			chosen = append(chosen, e)
		}
		if !m.part {
			all = append(all, e)
		}
	}
	if len(messages) > maxMessages {
		im.problems.Errorf(messages[maxMessages].at.Pos, "the file has more than %d messages; split it", maxMessages)
	}
	if len(messages) == 0 || len(messages) > maxMessages {
		return nil
	}
	im.checkFlags(messages, chosen)
	used := map[*channel]bool{}
	for _, e := range chosen {
		for _, p := range e.faults {
			im.problems.Errorf(p.Pos, "%s", p.Text)
		}
		used[e.channel], e.topic = true, im.topicOf(e.channel)
		im.readPayload(e)
	}
	// A message that was not chosen still shares the topic, and must not be read as one that was.
	var topics nameSet
	byTopic := map[string][]*event{}
	for _, e := range all {
		if !e.chosen {
			done := im.setAside()
			e.topic = im.topicOf(e.channel)
			if done(); !used[e.channel] && e.topic == im.Topics[""] {
				continue
			}
		}
		key := cmp.Or(e.topic, " "+e.channel.id)
		topics.add(key)
		byTopic[key] = append(byTopic[key], e)
	}
	for _, topic := range topics.list {
		if slices.ContainsFunc(byTopic[topic], func(e *event) bool { return e.chosen }) {
			im.chooseTypes(byTopic[topic])
		}
	}
	chosen = slices.DeleteFunc(chosen, func(e *event) bool { return !e.chosen })
	im.labelEvents(chosen)
	return chosen
}

// nameSchemaFile names the message of a file that is only a schema.
func (im *importer) nameSchemaFile(m *message) {
	if m.at != im.root {
		return
	}
	if m.format == avroFormat {
		_, name := splitName(m.at.Get("name").Scalar())
		m.addNames(name)
	} else if target := im.files.Follow(m.at); target != nil && m.at.Get("title") == nil {
		m.addNames(title(target))
	}
	m.addNames(title(m.at))
}

// checkFlags reports the names in flags that the file lacks.
func (im *importer) checkFlags(messages []*message, chosen []*event) {
	var names, channels, params nameSet
	for _, m := range messages {
		names.add(m.names...)
		if m.channel.id != "" {
			channels.add(m.channel.id, cmp.Or(m.channel.address, m.channel.id))
		}
		for _, placeholder := range parameter.FindAllString(m.channel.address, -1) {
			params.add(strings.Trim(placeholder, "{}"))
		}
	}
	before := im.problems.Errors()
	check := func(flag, what string, given []string, known nameSet) {
		for _, name := range given {
			if name != "" && !known.has[name] {
				im.problems.Errorf(im.root.Pos, "%s: the file has no %s %q%s", flag, what, name, diag.Hint(name, known.list))
			}
		}
	}
	keys := func(m map[string]string) []string { return slices.Collect(maps.Keys(m)) }
	check("--message", "message", im.Messages, names)
	check("--channel", "channel", im.Channels, channels)
	check("--topic", "channel", keys(im.Topics), channels)
	check("--param", "parameter", keys(im.Params), params)
	check("--type", "message", keys(im.Types), names)
	check("--name", "message", keys(im.Names), names)
	check("--id", "message", keys(im.IDs), names)
	if len(chosen) == 0 && im.problems.Errors() == before {
		im.problems.Errorf(im.root.Pos, "none of the messages of --message is on a channel of --channel")
	}
	for flag, values := range map[string]map[string]string{"--type": im.Types, "--name": im.Names} {
		if value := values[""]; value != "" && slices.ContainsFunc(chosen, func(e *event) bool { return e.at != chosen[0].at }) {
			im.problems.Errorf(im.root.Pos, "%s: the file has several messages; say which, as in %[1]s %s", flag, text.Quote(chosen[0].names[0]+"="+value))
		}
	}
}

// given returns the value that a flag has for e.
func (e *event) given(values map[string]string) string {
	for _, name := range e.names {
		if value := values[name]; value != "" {
			return value
		}
	}
	if e.chosen {
		return values[""]
	}
	return ""
}

// readPayload gives e a struct of its own.
func (im *importer) readPayload(e *event) {
	im.findSchema(e.message)
	e.contentType = im.contentTypeOf(e.message)
	e.goType = &goType{kind: structKind}
	payload, l := anything(), label{e.goType, "Value"}
	switch {
	case e.payload == nil || e.format == otherFormat:
	case e.format == avroFormat:
		payload.goType, e.record, e.schema = im.readAvro(e.payload, l)
	default:
		payload = im.typeOf(l, e.payload)
		if v := im.view(e.payload); e.doc == "" {
			e.doc = firstOf(v.all, "description").Scalar()
		}
	}
	if t := payload.resolved(); t.kind == structKind {
		e.goType.definedAs, e.doc = t, cmp.Or(e.doc, t.doc)
	} else {
		e.goType.fields = []*field{{use: use{goType: t}, role: whole, word: "Value", doc: "The whole payload."}}
	}
	e.goType.doc = e.doc
}

// typeLike matches the names under which a lone message's constant is taken for its type.
var typeLike = regexp.MustCompile(`(?i)^(x|ce)?[-_@]*(event|message|msg)?[-_.]?(type|typeid|kind)_*$|^event[-_]?(name)?$`)

// chooseTypes settles how the records of one topic's messages are told apart.
func (im *importer) chooseTypes(events []*event) {
	for _, e := range events {
		im.readConstants(e)
	}
	events = withoutRepeats(events)
	header, member := im.TypeHeader, im.TypeField
	standard := !slices.ContainsFunc(events, func(e *event) bool { return valueOf(e.headers, wire.Type) == "" })
	if header == "" && member == "" && !standard {
		if header = discriminator(events, func(e *event) []constant { return e.headers }); header == "" {
			member = discriminator(events, func(e *event) []constant { return e.members })
		}
	}
	for _, e := range events {
		e.typeHeader, e.typeField = header, member
		fixed := valueOf(e.headers, cmp.Or(header, wire.Type))
		if member != "" {
			fixed = valueOf(e.members, member)
		}
		e.guessed = e.given(im.Types) == "" && fixed == ""
		e.typeName = cmp.Or(e.given(im.Types), fixed, e.guess())
	}
	for _, e := range events {
		if !e.chosen {
			continue
		}
		im.checkType(e, events)
		others := func(o *event) bool { return o.typeName != e.typeName }
		if header != "" || member != "" || !slices.ContainsFunc(events, others) {
			continue
		}
		if e.sharesTopic = true; !slices.ContainsFunc(events, func(o *event) bool { return o.chosen && others(o) }) {
			e.typeHeader = wire.Type // the generator would take it for the topic's only event
		}
		wayOut := "say where its type is with --type-header or --type-field, or set it in an extractor"
		if e.format == avroFormat {
			wayOut = "give the inbox the registry's extractor, with TypeFromSchema"
		}
		if !standard {
			im.problems.Notef(e.channel.at.Pos, "this channel has several messages, and a record without a %s header will be a dead letter; %s", wire.Type, wayOut)
		}
	}
}

// guess returns the type that the records of e most likely carry. A title in another script gives way to the file's name.
func (e *event) guess() string {
	for _, name := range slices.Concat([]string{e.record, e.name}, e.names) {
		if model.ValidConsumedName(name) {
			return name
		}
	}
	return StemOf(e.at.Pos.Filename)
}

// readConstants reports nothing of a message that was not chosen.
func (im *importer) readConstants(e *event) {
	if !e.chosen {
		defer im.setAside()()
		im.findSchema(e.message)
		if schema := im.files.Follow(e.payload); e.format == avroFormat {
			e.record = declaredName(schema, "")
		}
	}
	e.headers = im.constantsOf(e.message.headers...)
	if e.format == jsonSchemaFormat && e.payload != nil {
		e.members = im.constantsOf(e.payload)
	}
	e.version, _ = strconv.Atoi(valueOf(e.headers, wire.Version))
}

// withoutRepeats keeps one of a message that two channels have on one topic.
func withoutRepeats(events []*event) []*event {
	var kept []*event
	at := map[*node]int{}
	for _, e := range events {
		switch i, seen := at[e.at]; {
		case !seen:
			at[e.at], kept = len(kept), append(kept, e)
		case kept[i].chosen:
			e.chosen = false
		default:
			kept[i] = e
		}
	}
	return kept
}

// discriminator returns the name of the constant that all the events have, and that tells most of them apart.
func discriminator(events []*event, of func(*event) []constant) string {
	best, most := "", 0
	for _, c := range of(events[0]) {
		values := map[string]bool{}
		for _, e := range events {
			values[valueOf(of(e), c.name)] = true
		}
		score := 2 * len(values)
		if typeLike.MatchString(c.name) {
			score++
		}
		tells := len(values) > 1 || len(events) == 1 && c.required && typeLike.MatchString(c.name)
		if tells && !values[""] && score > most && model.ValidConsumedName(c.name) {
			best, most = c.name, score
		}
	}
	return best
}

func (im *importer) checkType(e *event, events []*event) {
	flag := "--type " + text.Quote(e.names[0]+"=TYPE")
	if !model.ValidConsumedName(e.typeName) || e.typeName == wire.Untyped {
		im.problems.Errorf(e.at.Pos, "%q cannot be an event's type; give another with %s", e.typeName, flag)
	}
	for _, o := range events {
		switch {
		case o == e || o.typeName != e.typeName:
		case o.version == e.version && o.chosen && slices.Index(events, o) < slices.Index(events, e):
			wayOut := "choose one with --message"
			if e.guessed {
				wayOut += ", or give another type with " + flag
			}
			im.problems.Errorf(e.at.Pos, "this message and the one at line %d both have the type %q; %s", o.at.Pos.Line, e.typeName, wayOut)
			return
		case o.version == e.version && !o.chosen:
			im.problems.Notef(e.at.Pos, "the message at line %d also has the type %q, so its records will be read as this one", o.at.Pos.Line, e.typeName)
		case o.version > e.version && o.chosen && (e.newer == nil || o.version < e.newer.version):
			e.newer = o
		}
	}
}

// labelEvents chooses the events' Go names. Those that would share one get what sets their channels apart.
func (im *importer) labelEvents(events []*event) {
	byWord := map[string][]*event{}
	for _, e := range events {
		word := goName(e.names[0])
		if e.version > 0 {
			word = goName(e.typeName)
		}
		word = cmp.Or(e.given(im.Names), word, "Event")
		if e.newer != nil {
			word += "V" + strconv.Itoa(e.version)
		}
		e.goType.label.word, byWord[word] = word, append(byWord[word], e)
	}
	for _, alike := range byWord {
		for _, e := range alike {
			own := slices.DeleteFunc(words(e.channel.id), func(word string) bool {
				return !slices.ContainsFunc(alike, func(o *event) bool { return !slices.Contains(words(o.channel.id), word) })
			})
			e.goType.label.word += goName(strings.Join(own, " "))
		}
	}
}

// nameTypes returns the types that the events need, with their names.
func (im *importer) nameTypes(events []*event) []*goType {
	n := &namer{outside: im.target.Declared, prefix: goName(im.target.Stem), taken: map[string]bool{}, standIn: map[*goType]*goType{}, needed: map[*goType]bool{}}
	var roots, parts []*goType
	for _, e := range events {
		roots = append(roots, e.goType)
		parts = append(parts, cmp.Or(e.goType.definedAs, e.goType).uses()...)
	}
	shared := map[*goType]bool{}
	for _, t := range reachable(parts...) {
		shared[t] = true
	}
	payloads := map[*goType]bool{}
	for _, root := range roots {
		shared[root.definedAs] = shared[root.definedAs] || payloads[root.definedAs]
		payloads[root.definedAs] = true
	}
	for _, root := range roots {
		// An event takes over its payload's struct, unless that has other uses and has a name of its own.
		payload := root.definedAs
		switch {
		case payload == nil:
		case payload.kind == aliasKind:
			root.definedAs = payload.resolved()
		case !shared[payload] || payload.label.owner != nil || payload.label.word == root.label.word:
			root.fields, root.definedAs, n.standIn[payload] = payload.fields, nil, root
			payload.kind, payload.elem, payload.fields = aliasKind, use{goType: root}, nil
		}
	}
	types := reachable(roots...)
	breakCycles(types)
	n.nameAll(roots, types)
	for _, e := range events {
		if want := exported(e.goType.label.word); im.target.Declared[want] {
			im.problems.Notef(e.at.Pos, "the package already has a %s, so this event is called %s; choose a name with --name", want, e.goType.name)
		}
	}
	return types
}

// findID turns the JSON names of --id into Go's.
func (im *importer) findID(e *event) {
	paths := e.given(im.IDs)
	if paths == "" {
		return
	}
	var selectors []string
	for path := range strings.SplitSeq(paths, ",") {
		var names []string
		t := e.goType
		for step := range strings.SplitSeq(strings.TrimSpace(path), ".") {
			fields := cmp.Or(t.definedAs, t).fields
			i := slices.IndexFunc(fields, func(f *field) bool { return f.role == member && f.wire == step })
			if i < 0 {
				i = slices.IndexFunc(fields, func(f *field) bool { return f.role == member && f.name == step })
			}
			if i < 0 {
				var known []string
				for _, f := range fields {
					if f.role == member {
						known = append(known, f.wire)
					}
				}
				im.problems.Errorf(e.at.Pos, "--id: %s has no field %q%s", e.names[0], step, diag.Hint(step, known))
				return
			}
			names, t = append(names, fields[i].name), fields[i].resolved()
		}
		selectors = append(selectors, strings.Join(names, "."))
	}
	e.id = strings.Join(selectors, ",")
}

// ValidName reports whether name can be that of an imported type.
func ValidName(name string) bool { return token.IsIdentifier(name) && token.IsExported(name) }
