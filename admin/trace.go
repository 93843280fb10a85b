package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/wire/text"
)

// A Search says what to trace.
type Search struct {
	// Text is a message id, a correlation id, a message's key, an operation's key or a target's reference. It need not be UTF-8.
	Text string
	// Thorough reads all of the outbox and the other tables that have no index by key or cause, however long that takes,
	// and more of the claims and of Kafka. Otherwise a search stays within a few seconds.
	Thorough bool
}

// Bounds on a trace. A note says when one is reached.
const (
	maxTraced  = 50
	maxScanned = 50_000
	// maxTracedEffects is how many operations and follow-ups are found, and maxShown how many are shown.
	maxTracedEffects = 10_000
	maxShown         = 4 * maxTraced
	// maxRounds is how often a database is asked, as the others and Kafka name more messages.
	maxRounds = 4
)

const (
	moreMessages = "More messages match than are shown; trace one of them by its id, or list them by key."
	goesOn       = "It led to more than the messages shown; trace the last of them to go on."
)

// Trace is [TraceAll] for this database alone. The story has all of the notes.
func (a *Admin) Trace(ctx context.Context, search Search) (Story, error) {
	all, err := TraceAll(ctx, search, a)
	if err = cmp.Or(err, all.Err()); err != nil {
		return newStory(a.name), err
	}
	story := all.Databases[0]
	story.Notes = all.Notes
	return story, nil
}

// TraceAll tells one story across databases, and Kafka if they have a client: for each message, that it was committed and
// published, how it stands with each consumer and why, and the operations and follow-ups that it led to.
// A topic's name is taken to mean the same topic in all databases.
//
// It fails only for a search that is not valid. A database or a Kafka that does not answer makes the trace partial.
func TraceAll(ctx context.Context, search Search, databases ...*Admin) (Trace, error) {
	return checkedTrace(ctx, search, databases, nil)
}

// Trace is [TraceAll] for the fleet's outboxes. A pattern that could not be searched makes the trace partial.
func (f *Fleet) Trace(ctx context.Context, search Search) (Trace, error) {
	return checkedTrace(ctx, search, f.Members(), f.Unsearched())
}

func checkedTrace(ctx context.Context, search Search, databases []*Admin, unsearched []Failure) (Trace, error) {
	if search.Text == "" {
		return Trace{}, invalidf("give a message id, a key or a reference to trace")
	}
	if len(databases)+len(unsearched) == 0 || slices.Contains(databases, nil) {
		return Trace{}, invalidf("give at least one database to search, and none that is nil")
	}
	limit := quickRead
	if search.Thorough {
		limit = thoroughRead
	}
	return traceAll(ctx, search, limit, databases, unsearched...), nil
}

func traceAll(ctx context.Context, search Search, limit readLimit, databases []*Admin, unsearched ...Failure) Trace {
	q := &inquiry{Search: search, databases: slices.Clone(databases), errs: make([]error, len(databases))}
	for _, f := range unsearched {
		q.databases, q.errs = append(q.databases, f.admin), append(q.errs, f.Err)
	}
	q.tracers = make([]*tracer, len(q.databases))
	q.causes = map[string]string{}
	if isText(search.Text) {
		q.ids = []string{search.Text}
	}
	// Kafka is read after the outboxes and before the last look at the claims, so a message on its way is seen somewhere.
	q.askDatabases(ctx)
	q.readKafka(ctx, limit)
	for round := 1; ; round++ {
		q.followRecords()
		if !slices.ContainsFunc(q.answered(), q.behind) {
			break
		}
		if round == maxRounds {
			q.note(goesOn)
			break
		}
		q.askDatabases(ctx)
	}
	return q.tell()
}

// Leads are the messages that a trace has come upon.
type leads struct {
	// ids belong to the story, and so does all that they led to.
	ids []string
	// mentioned are only looked up: messages that led to those.
	mentioned []string
	// causes has the message that led to each, where that is known.
	causes map[string]string
	notes  []string
}

func (l leads) clone() leads {
	return leads{slices.Clone(l.ids), slices.Clone(l.mentioned), maps.Clone(l.causes), nil}
}

// all returns the messages to look up.
func (l leads) all() []string {
	all := slices.Clone(l.ids)
	for _, id := range l.mentioned {
		if !slices.Contains(l.ids, id) {
			all = append(all, id)
		}
	}
	return all
}

func (l *leads) mention(id string) {
	if id != "" && !slices.Contains(l.mentioned, id) && len(l.mentioned) < maxConversation {
		l.mentioned = append(l.mentioned, id)
	}
}

// add follows a message, unless limit are being followed besides the text itself.
func (l *leads) add(id string, limit int) {
	switch {
	case id == "" || slices.Contains(l.ids, id):
	case len(l.ids) > limit:
		l.note(moreMessages)
	default:
		l.ids = append(l.ids, id)
	}
}

// ledTo notes a message's cause, unless it has one.
func (l *leads) ledTo(cause, id string) {
	if cause != id && l.causes[id] == "" {
		l.causes[id] = cause
	}
}

func (l *leads) note(text string) {
	if !slices.Contains(l.notes, text) {
		l.notes = append(l.notes, text)
	}
}

// An inquiry is one trace. It hands what each database and Kafka know to the others, until none names a new message.
type inquiry struct {
	Search
	leads
	databases []*Admin
	// tracers has each database's last answer, and errs why there is none.
	tracers []*tracer
	errs    []error
	// earlier has what the answers before those saw in outboxes, which a message may have left since.
	earlier []Sighting
	log     logIndex
}

func (q *inquiry) answered() []*tracer {
	return slices.DeleteFunc(slices.Clone(q.tracers), func(t *tracer) bool { return t == nil })
}

// behind reports whether a database's answer was for other messages than are known by now.
func (q *inquiry) behind(t *tracer) bool {
	return !maps.Equal(setOf(t.ids), setOf(q.ids)) || !maps.Equal(t.lookedUp, setOf(q.all()))
}

// halfOf leaves time for the next steps, so that one part that hangs does not hide the rest.
func halfOf(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, time.Until(deadline)/2)
	}
	return context.WithCancel(ctx)
}

// askDatabases asks those that have not failed and are behind, side by side, and gathers their leads.
func (q *inquiry) askDatabases(ctx context.Context) {
	ctx, cancel := halfOf(ctx)
	defer cancel()
	var (
		asked  []*Admin
		places []int
		lasts  = map[*Admin]*tracer{}
	)
	for i, a := range q.databases {
		if last := q.tracers[i]; q.errs[i] == nil && (last == nil || q.behind(last)) {
			if asked, places, lasts[a] = append(asked, a), append(places, i), last; last != nil {
				q.earlier = append(q.earlier, last.Messages...)
			}
		}
	}
	for n, answer := range Ask(ctx, asked, AskConfig{}, func(ctx context.Context, a *Admin) (*tracer, error) {
		t := &tracer{Story: newStory(a.name), Search: q.Search, leads: q.clone(), admin: a}
		if last := lasts[a]; last != nil {
			t.keyed, t.candidates, t.keysCutAt = true, last.candidates, last.keysCutAt
		}
		if err := a.read(ctx, "trace", t.search); err != nil {
			return nil, err
		}
		return t, nil
	}) {
		q.tracers[places[n]], q.errs[places[n]] = answer.Value, answer.Err
	}
	for _, t := range q.answered() {
		for _, id := range t.ids {
			q.add(id, maxTraced+maxConversation)
		}
		for _, id := range t.mentioned {
			q.mention(id)
		}
		for id, cause := range t.causes {
			q.ledTo(cause, id)
		}
	}
}

// Err joins the errors of the databases that did not answer. Each has its database's name, if several were asked.
func (t *Trace) Err() error {
	if len(t.Errors) == 1 && len(t.Databases) == 0 {
		return t.Errors[0].Err
	}
	var firsts []DatabaseError
	names := map[string][]string{} // by the error's text, which the outboxes of a database that is down share
	for _, e := range t.Errors {
		if names[e.Error] == nil {
			firsts = append(firsts, e)
		}
		names[e.Error] = append(names[e.Error], e.Database)
	}
	errs := convert(firsts, func(e DatabaseError) error { return fmt.Errorf("%s: %w", text.Some(names[e.Error]), e.Err) })
	if len(errs) > maxJoined {
		errs = append(errs[:maxJoined], fmt.Errorf("and %d more errors", len(errs)-maxJoined))
	}
	return errors.Join(errs...)
}

// maxJoined is how many different errors [Trace.Err] has.
const maxJoined = 20
