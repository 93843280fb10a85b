package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/state"
)

// The map's columns.
const (
	servicesColumn = iota
	topicsColumn
	consumersColumn
	operationsColumn
)

var (
	columnTitles  = [...]string{"Services", "Topics", "Consumers", "Operations"}
	columnClasses = [...]string{"services", "topics", "consumers", "operations"}
)

const (
	// With more than maxLoose topics, those that have the same ends and nothing stuck share a node, which names maxNamed.
	maxLoose, maxNamed = 8, 4
	// A running consumer's lag is worth a warning from here.
	longLag = 1000
)

// A mapFact is a few words on a node or an edge.
type mapFact struct {
	Text, Link string
	Tone       state.Tone
}

type mapNode struct {
	Name, Link string
	// Tone is that of its own state. Current means that the charts are of it, and Missing that it could not be read.
	Tone             state.Tone
	Current, Missing bool
	Lines            []mapFact
	// Rows are the topics that share it, and Prefix is how all their names start.
	Prefix string
	Rows   []mapRow
	Edges  []mapEdge
}

type mapRow struct {
	Prefix, Name, Link, Rate string
	Current                  bool
}

// A mapEdge leads to its node from nodes of the column before, or from something that is not on the map.
type mapEdge struct {
	From string
	// Facts are its rate and lag, which share a line. Each of Stuck has its own.
	Facts, Stuck []mapFact

	sources []int
	tone    state.Tone
	rate    float64
}

// Loose reports whether it comes from nothing on the map.
func (e mapEdge) Loose() bool { return len(e.sources) == 0 }

// stuck adds a count, unless it is 0.
func (e *mapEdge) stuck(n int64, more bool, what string, tone state.Tone, link string) {
	if n > 0 {
		text := rounded(n) + map[bool]string{true: "+"}[more] + " " + what
		e.Stuck, e.tone = append(e.Stuck, mapFact{text, link, tone}), worse(e.tone, tone)
	}
}

type mapOptions struct {
	// several means that the console has more than one database, and whole that a shared node names all its topics.
	several, whole bool
	period, of     string
	// unfold is the link that sets whole.
	unfold string
}

// A mapGraph is the map's nodes, by column.
type mapGraph struct {
	mapOptions
	columns [4][]mapNode
	notes   []string
}

// A writer is a service's publishing to a topic, and a subscriber a consumer's reading of it.
type (
	writer struct {
		admin.TopicStatus
		service int
		of      *health
	}
	subscriber struct {
		admin.Subscription
		consumer int
		of       *health
	}
	mapTopic struct {
		name        string
		writers     []writer
		subscribers []subscriber
	}
)

func newMapGraph(answers []answer[health], missing []string, options mapOptions) *mapGraph {
	g, topics := &mapGraph{mapOptions: options}, map[string]*mapTopic{}
	topic := func(name string) *mapTopic {
		topics[name] = cmp.Or(topics[name], &mapTopic{name: name})
		return topics[name]
	}
	for i := range answers {
		h := &answers[i].Value
		g.noteGaps(h)
		for _, t := range h.topics() {
			topic(t.Name).writers = append(topic(t.Name).writers, writer{t, i, h})
		}
		g.columns[servicesColumn] = append(g.columns[servicesColumn], serviceNode(h.status))
		first := len(g.columns[consumersColumn])
		for n, c := range h.status.Consumers {
			g.columns[consumersColumn] = append(g.columns[consumersColumn], g.consumerNode(h.status.Database, c))
			for _, s := range h.subscriptions(c) {
				topic(s.Topic).subscribers = append(topic(s.Topic).subscribers, subscriber{s, first + n, h})
			}
		}
		for _, o := range h.status.Operations {
			g.columns[operationsColumn] = append(g.columns[operationsColumn], g.operationNode(h, o, first))
		}
	}
	for _, name := range missing {
		g.columns[servicesColumn] = append(g.columns[servicesColumn], mapNode{
			Name: name, Link: link("", "database", name), Tone: state.Bad, Missing: true, Lines: []mapFact{{Text: "Not read", Tone: state.Bad}},
		})
		g.notes = append(g.notes, "Database "+name+" could not be read, so its topics, consumers and operations are missing.")
	}
	for _, bundle := range g.bundle(topics) {
		g.addTopics(bundle)
	}
	return g
}

func (g *mapGraph) noteGaps(h *health) {
	note := func(text string) {
		if !slices.Contains(g.notes, text) {
			g.notes = append(g.notes, text)
		}
	}
	if slices.ContainsFunc(h.status.Problems, func(f admin.Finding) bool { return f.Check == "kafka" }) {
		note("Kafka could not be read, so each lag is as its consumer last saw it.")
	}
	if h.flow == nil {
		note("The rates of " + h.status.Database + " could not be read, nor its stuck messages by topic.")
		return
	}
	for _, c := range h.status.Consumers {
		if own := h.subscriptions(c); len(own) > 1 && slices.ContainsFunc(own, func(s admin.Subscription) bool { return s.Capped }) {
			note("Consumer " + c.Name + " has more stuck messages than are counted by topic; its row below has the totals.")
		}
	}
}

// topics adds those that are in the outbox or have been published to, and that the relay has yet to report.
func (h *health) topics() []admin.TopicStatus {
	topics := slices.Clone(h.status.Topics)
	if h.flow != nil {
		for _, name := range slices.Concat(sortedKeys(h.flow.Published), sortedKeys(h.flow.Backlog)) {
			if !slices.ContainsFunc(topics, func(t admin.TopicStatus) bool { return t.Name == name }) {
				topics = append(topics, admin.TopicStatus{Name: name})
			}
		}
	}
	return topics
}

// subscriptions prefers Kafka's lag to the replicas', and a consumer's own figures if it has one topic.
func (h *health) subscriptions(c admin.ConsumerStatus) (own []admin.Subscription) {
	if h.flow != nil {
		own = slices.DeleteFunc(slices.Clone(h.flow.Subscriptions), func(s admin.Subscription) bool { return s.Consumer != c.Name || s.Topic == "" })
	} else {
		for _, topic := range c.Topics {
			own = append(own, admin.Subscription{Consumer: c.Name, Topic: topic})
		}
	}
	for i, s := range own {
		if lag, known := c.TopicLags[s.Topic]; known {
			own[i].Lag = &lag
		}
	}
	if len(own) == 1 {
		s := &own[0]
		s.Lag, s.DeadLetters, s.Parked = c.Lag, c.DeadLetters, c.Retrying+c.Waiting+c.Queued
		s.Capped = max(c.DeadLetters, c.Retrying, c.Waiting, c.Queued) >= h.status.CountLimit
		if h.flow != nil {
			s.Applied = h.flow.Applied[c.Name]
		}
	}
	return own
}

// edge starts one with its rate.
func (h *health) edge(from string, rate float64, sources ...int) mapEdge {
	e := mapEdge{From: from, sources: sources, rate: rate, Facts: []mapFact{{Text: perSecond(rate)}}}
	if h.flow == nil {
		e.Facts[0].Text = "rate ?"
	}
	return e
}

// part returns a node that links to its own charts.
func (g *mapGraph) part(kind, database, name string, stands mapFact) mapNode {
	n := mapNode{Name: name, Link: g.chartsOf(kind, database, name), Tone: stands.Tone, Current: g.of == kind+":"+name, Lines: []mapFact{stands}}
	if g.several && kind != "topic" {
		n.Lines = append(n.Lines, mapFact{Text: "in " + database})
	}
	return n
}

func (g *mapGraph) chartsOf(kind, database, name string) string {
	return link("", "database", database, "last", g.period, "of", kind+":"+name) + "#activity"
}

// relayState is empty for a database that has nothing to publish, and no relay.
func relayState(s admin.Status) mapFact {
	o := s.Outbox
	switch {
	case s.History.Unadopted != "":
		return mapFact{Text: "Not adopted", Tone: state.Bad}
	case o.ActiveRelay != "" && s.Relays[0].Fault != "":
		return mapFact{Text: "Relay fault", Tone: state.Bad}
	case o.ActiveRelay != "":
		return mapFact{Text: "Relay active", Tone: state.Good}
	case o.Backlog+o.Held > 0 || o.OverdueSeconds > 0:
		return mapFact{Text: "No relay", Tone: state.Bad}
	case len(s.Topics)+len(s.Relays) > 0 || o.Scheduled > 0:
		return mapFact{Text: "No relay", Tone: state.Warn}
	}
	return mapFact{}
}

func serviceNode(s admin.Status) mapNode {
	stands := cmp.Or(relayState(s), mapFact{Text: "Publishes nothing"})
	n := mapNode{Name: s.Database, Link: link("", "database", s.Database), Tone: stands.Tone, Lines: []mapFact{stands}}
	if s.Outbox.Backlog > 0 {
		n.Lines = append(n.Lines, mapFact{Text: rounded(s.Outbox.Backlog) + " in its outbox"})
	}
	return n
}

func (g *mapGraph) consumerNode(database string, c admin.ConsumerStatus) mapNode {
	stands := mapFact{Text: "Stopped", Tone: state.Warn}
	switch {
	case c.Paused:
		stands.Text = "Paused"
	case len(c.Faults) > 0:
		stands = mapFact{Text: "Fault", Tone: state.Bad}
	case c.Running > 0:
		stands = mapFact{Text: fmt.Sprint(c.Running, " running"), Tone: state.Good}
	case c.Silent > 0:
		stands = mapFact{Text: "Silent", Tone: state.Bad}
	case c.Retrying+c.Waiting > 0 || c.Lag != nil && *c.Lag > 0:
		stands.Tone = state.Bad
	}
	return g.part("consumer", database, c.Name, stands)
}

// operationNode has one edge, since an operation's figures are not kept by who asked. first is the index of its database's first consumer.
func (g *mapGraph) operationNode(h *health, o admin.OperationStatus, first int) mapNode {
	stands := mapFact{Text: "No worker", Tone: state.Warn}
	switch {
	case o.Fault != "":
		stands = mapFact{Text: "Fault", Tone: state.Bad}
	case o.PausedBy != "":
		stands = mapFact{Text: "Paused", Tone: state.Bad}
	case o.Running > 0:
		stands = mapFact{Text: fmt.Sprint(o.Running, " running"), Tone: state.Good}
	case o.OverdueSeconds > 0:
		stands.Tone = state.Bad
	}
	var (
		database, limit = h.status.Database, h.status.CountLimit
		sources         []int
		names           []string
		rate            float64
	)
	if h.flow != nil {
		rate = h.flow.Succeeded[o.Name]
		for i, c := range h.status.Consumers {
			if slices.Contains(h.flow.Callers[o.Name], c.Name) {
				sources, names = append(sources, first+i), append(names, c.Name)
			}
		}
	}
	e := h.edge(cmp.Or(strings.Join(names, ", "), database), rate, sources...)
	open := link("list", "database", database, "kind", "operation", "name", o.Name, "state", "open")
	e.stuck(o.Received+o.RetryableFailed, max(o.Received, o.RetryableFailed) >= limit, "waiting", state.Neutral, open)
	e.stuck(o.Unknown, o.Unknown >= limit, "unknown", state.Warn, link("list", "database", database, "kind", "operation", "name", o.Name, "state", "unknown"))
	e.stuck(o.NeedsPerson+o.Conflicts, max(o.NeedsPerson, o.Conflicts) >= limit, "to decide", state.Bad, link("queue", "database", database, "name", o.Name))
	n := g.part("operation", database, o.Name, stands)
	e.tone = worse(e.tone, stands.Tone)
	n.Edges = []mapEdge{e}
	return n
}

// calm reports whether a topic has no trouble of its own. A stopped consumer's lag is that consumer's.
func (g *mapGraph) calm(t *mapTopic) bool {
	return !slices.ContainsFunc(t.writers, func(w writer) bool { return w.Paused || w.Reason != "" || w.Held > 0 }) &&
		!slices.ContainsFunc(t.subscribers, func(s subscriber) bool {
			return s.DeadLetters > 0 || s.Lag != nil && *s.Lag >= longLag && g.columns[consumersColumn][s.consumer].Tone == state.Good
		})
}

// bundle groups the topics that are to share a node, in order of name. Those of a group have the same writers and subscribers, in the same order.
func (g *mapGraph) bundle(topics map[string]*mapTopic) (bundles [][]*mapTopic) {
	byEnds := map[string]int{}
	for _, name := range sortedKeys(topics) {
		t, ends := topics[name], ""
		if len(topics) <= maxLoose || !g.calm(t) {
			bundles = append(bundles, []*mapTopic{t})
			continue
		}
		for _, w := range t.writers {
			ends += fmt.Sprint(w.service, ">")
		}
		for _, s := range t.subscribers {
			ends += fmt.Sprint(s.consumer, "<")
		}
		if _, found := byEnds[ends]; !found {
			byEnds[ends], bundles = len(bundles), append(bundles, nil)
		}
		bundles[byEnds[ends]] = append(bundles[byEnds[ends]], t)
	}
	return bundles
}

// sharedPrefix returns the whole words with which two names start. It leaves each name a rest.
func sharedPrefix(a, b string) string {
	n := 0
	for n < min(len(a), len(b))-1 && a[n] == b[n] {
		n++
	}
	return a[:strings.LastIndexAny(a[:n], ".-_")+1]
}

func (w writer) rate() float64 {
	if w.of.flow == nil {
		return 0
	}
	return w.of.flow.Published[w.Name]
}

func (g *mapGraph) topicNode(t *mapTopic) mapNode {
	if len(t.writers) == 0 {
		open := link("list", "database", t.subscribers[0].of.status.Database, "topic", t.name, "state", "open")
		return mapNode{Name: t.name, Link: open, Lines: []mapFact{{Text: "No known writer"}}}
	}
	stands, database := mapFact{Text: "Partitions not known"}, ""
	for _, w := range t.writers {
		switch {
		case w.Paused:
			stands = mapFact{Text: "Paused", Tone: state.Warn}
		case w.Reason != "":
			stands = mapFact{Text: sentence(w.Reason), Tone: state.Bad}
		case w.Partitions > 0 && stands.Tone == state.Neutral:
			stands.Text = count(int64(w.Partitions), "partition")
		}
	}
	if len(t.writers) == 1 {
		database = t.writers[0].of.status.Database
	}
	return g.part("topic", database, t.name, stands)
}

// addTopics adds a node for one topic or several, with its edges from services and to consumers.
func (g *mapGraph) addTopics(bundle []*mapTopic) {
	t := bundle[0]
	n, only := g.topicNode(t), t.name
	if len(bundle) > 1 {
		n, only = mapNode{Name: count(int64(len(bundle)), "topic"), Prefix: sharedPrefix(t.name, bundle[len(bundle)-1].name)}, ""
		for i, t := range bundle {
			if rest := len(bundle) - i; i == maxNamed && rest > 1 && !g.whole {
				n.Rows = append(n.Rows, mapRow{Name: fmt.Sprintf("and %d more", rest), Link: g.unfold})
				break
			}
			own, rate := g.topicNode(t), 0.0
			for _, w := range t.writers {
				rate += w.rate()
			}
			row := mapRow{Prefix: n.Prefix, Name: t.name[len(n.Prefix):], Link: own.Link, Current: own.Current}
			if rate > 0 {
				row.Rate = perSecond(rate)
			}
			n.Rows = append(n.Rows, row)
		}
	}
	for i, w := range t.writers {
		var (
			rate    float64
			backlog int64
			flow    = cmp.Or(w.of.flow, &admin.Flow{})
		)
		for _, t := range bundle {
			rate, backlog = rate+t.writers[i].rate(), backlog+flow.Backlog[t.name]
		}
		s := w.of.status
		e := w.of.edge(s.Database, rate, w.service)
		e.stuck(backlog, flow.BacklogCapped, "in outbox", state.Neutral, "")
		e.stuck(w.Held-w.Refused, w.Held >= s.CountLimit, "held", state.Warn, link("list", "database", s.Database, "kind", "held", "name", only, "state", "open"))
		e.stuck(w.Refused, false, "refused", state.Bad, link("queue", "database", s.Database, "kind", "held", "name", only))
		e.tone = worse(worse(e.tone, n.Tone), relayState(s).Tone)
		n.Edges = append(n.Edges, e)
	}
	from := n.Name
	if n.Prefix != "" {
		from = fmt.Sprintf("%s* (%d)", n.Prefix, len(bundle))
	} else if only == "" {
		from = fmt.Sprintf("%s and %d more", t.name, len(bundle)-1)
	}
	for i, s := range t.subscribers {
		var (
			sum      admin.Subscription
			lag      int64
			lagKnown = true
		)
		for _, t := range bundle {
			s := t.subscribers[i]
			sum.Applied, sum.Parked, sum.DeadLetters, sum.Capped = sum.Applied+s.Applied, sum.Parked+s.Parked, sum.DeadLetters+s.DeadLetters, sum.Capped || s.Capped
			if lagKnown = lagKnown && s.Lag != nil; s.Lag != nil {
				lag += *s.Lag
			}
		}
		consumer, database := &g.columns[consumersColumn][s.consumer], s.of.status.Database
		e := s.of.edge(from, sum.Applied, len(g.columns[topicsColumn]))
		switch {
		case lag > 0:
			e.Facts = append(e.Facts, mapFact{Text: "lag " + rounded(lag) + map[bool]string{false: "+"}[lagKnown]})
			if lag >= longLag {
				e.Facts[1].Tone, e.tone = state.Warn, state.Warn
			}
		case !lagKnown:
			e.Facts = append(e.Facts, mapFact{Text: "lag ?"})
		}
		e.stuck(sum.Parked, sum.Capped, "parked", state.Neutral, link("list", "database", database, "kind", "parked", "name", s.Consumer, "topic", only, "state", "open"))
		e.stuck(sum.DeadLetters, sum.Capped, "dead", state.Bad, link("queue", "database", database, "kind", "parked", "name", s.Consumer, "topic", only))
		e.tone = worse(e.tone, consumer.Tone)
		consumer.Edges = append(consumer.Edges, e)
	}
	g.columns[topicsColumn] = append(g.columns[topicsColumn], n)
}
