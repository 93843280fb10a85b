package admin

import (
	"context"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/once/onceadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/store/stats"
)

// A Flow is how one database's parts are connected, and how fast messages pass. [Status] says how each part stands.
// Rates are by the second, since the start of the minute before this one.
type Flow struct {
	// Published has each topic's rate, Applied each consumer's, and Succeeded each operation's.
	Published, Applied, Succeeded map[string]float64
	Subscriptions                 []Subscription
	// Backlog has each topic's rows among the first and the last 1,000 of the outbox. BacklogCapped means that there may be more.
	Backlog       map[string]int64
	BacklogCapped bool
	// Callers has the consumers that asked for each operation, by a sample. An empty name stands for any other code.
	Callers map[string][]string
}

// A Subscription is a consumer's reading of one topic.
type Subscription struct {
	Consumer, Topic string
	// Applied is its rate. A replica of the previous release adds nothing to it.
	Applied float64
	// Lag is by the running replicas' own word, or nil.
	Lag *int64
	// DeadLetters and Parked, which is the rest of the open ones, are counted among the consumer's first 1,000 in each state.
	// Capped means that it has that many.
	DeadLetters, Parked int64
	Capped              bool
}

const maxCountedByTopic = 1000

// Flow reads what connects the parts. It reads little, however large the tables are.
func (a *Admin) Flow(ctx context.Context) (Flow, error) {
	f := Flow{Published: map[string]float64{}, Applied: map[string]float64{}, Succeeded: map[string]float64{}, Callers: map[string][]string{}}
	err := a.read(ctx, "read the flow", func(tx *session.Tx) error {
		return each(tx, f.readBacklog, f.readSubscriptions, f.readParked, f.readRates, f.readCallers)
	})
	return f, err
}

// subscription adds one if need be, since a consumer's dead letters outlast its reading of their topic.
func (f *Flow) subscription(consumer, topic string) *Subscription {
	i := slices.IndexFunc(f.Subscriptions, func(s Subscription) bool { return s.Consumer == consumer && s.Topic == topic })
	if i < 0 {
		i, f.Subscriptions = len(f.Subscriptions), append(f.Subscriptions, Subscription{Consumer: consumer, Topic: topic})
	}
	return &f.Subscriptions[i]
}

func (f *Flow) readBacklog(tx *session.Tx) error {
	backlogs, err := relayadmin.Backlogs(tx, maxCountedByTopic)
	f.Backlog = map[string]int64{}
	for _, b := range backlogs {
		f.Backlog[b.Topic], f.BacklogCapped = b.Rows, b.Capped
	}
	return err
}

func (f *Flow) readSubscriptions(tx *session.Tx) error {
	subscriptions, err := inboxadmin.Subscriptions(tx)
	f.Subscriptions = convert(subscriptions, func(s inboxadmin.Subscription) Subscription {
		return Subscription{Consumer: s.Consumer, Topic: s.Topic, Lag: s.Lag}
	})
	return err
}

func (f *Flow) readParked(tx *session.Tx) error {
	counts, err := inboxadmin.ParkedByTopic(tx, maxCountedByTopic)
	for _, c := range counts {
		s := f.subscription(c.Consumer, c.Topic)
		s.DeadLetters, s.Parked, s.Capped = c.Dead, c.Others, c.Capped
	}
	return err
}

func (f *Flow) readRates(tx *session.Tx) error {
	from := tx.Now.Truncate(time.Minute).Add(-time.Minute)
	totals, err := stats.Totals(tx, from)
	for _, t := range totals {
		rate := float64(t.Count) / tx.Now.Sub(from).Seconds()
		switch topic, byTopic := t.Metric.Topic(); {
		case byTopic:
			f.subscription(t.Name, topic).Applied += rate
		case t.Metric == stats.Published:
			f.Published[t.Name] += rate
		case t.Metric != stats.FirstSuccess && t.Metric != stats.RetrySuccess:
		case t.Kind == stats.Consumer:
			f.Applied[t.Name] += rate
		case t.Kind == stats.Operation:
			f.Succeeded[t.Name] += rate
		}
	}
	return err
}

func (f *Flow) readCallers(tx *session.Tx) error {
	callers, err := onceadmin.Callers(tx)
	for _, c := range callers {
		f.Callers[c.Name] = append(f.Callers[c.Name], c.Consumer)
	}
	return err
}
