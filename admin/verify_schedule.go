package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/state/gauge"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/store/verification"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/text"
)

// A VerifySchedule says what to verify again and again. The zero value is ready to use.
type VerifySchedule struct {
	// Every is the time from one round's start to the next. Zero means 15 minutes.
	Every time.Duration
	// Last is how far back a round looks. A message that a consumer skips later than that after it was published
	// goes unnoticed. Zero means four times Every. After a failure, or while a replay is needed, it looks up to a day further.
	Last time.Duration
	// Topic and Consumer, unless empty, are the only ones to verify.
	Topic, Consumer string
	// Logger gets each verdict. Nil means slog.Default().
	Logger *slog.Logger
}

const (
	// maxScheduledTopics bounds the topics that a schedule takes from one relay.
	maxScheduledTopics = 10_000
	// maxUnsettled bounds how much further back than usual a round looks.
	maxUnsettled = 24 * time.Hour
)

// VerifyEvery runs [Verify] on each topic that the databases publish or consume, until ctx ends. It stores the counts
// in the databases that they are about, from where [Admin.Status], [Admin.Measure] and an [Alerter] report them.
// It outlasts any outage, and returns an error only for a schedule that cannot work.
func VerifyEvery(ctx context.Context, s VerifySchedule, databases ...*Admin) error {
	if _, err := kafkaOf(databases); err != nil {
		return err
	}
	fleet, _ := FleetOf(databases...) // they have just been checked
	return s.run(ctx, fleet)
}

// VerifyEvery is [VerifyEvery] for the outboxes that the fleet has at each verification.
func (f *Fleet) VerifyEvery(ctx context.Context, s VerifySchedule) error {
	if _, err := kafkaOf(append(f.Members(), &Admin{kafka: f.cfg.Kafka})); err != nil {
		return err
	}
	return s.run(ctx, f)
}

func (s VerifySchedule) run(ctx context.Context, fleet *Fleet) error {
	s.Every, s.Logger = cmp.Or(s.Every, 15*time.Minute), cmp.Or(s.Logger, slog.Default())
	if s.Last = cmp.Or(s.Last, 4*s.Every); s.Every < 10*time.Millisecond || s.Last < s.Every {
		return invalidf("a schedule must look back at least as far as its interval, which must be 10ms or more; they are %v and %v", s.Last, s.Every)
	}
	if err := wire.CheckTopic(s.Topic); err != nil && s.Topic != "" {
		return invalidf("the topic to verify %v", err)
	}
	if err := requireText(s.Consumer); err != nil {
		return err
	}
	// A round that was slow or failed leaves no time out, and what a replay would mend stays in view.
	settledTo := map[string]time.Time{}
	for start := time.Now(); ctx.Err() == nil; start = time.Now() {
		for _, topic := range s.topics(ctx, fleet.Members()) {
			r := VerifyRequest{Topic: topic, From: start.Add(-s.Last), To: start, Consumer: s.Consumer}
			if to, known := settledTo[topic]; known {
				r.From = r.From.Add(-min(max(r.From.Sub(to), 0), maxUnsettled))
			}
			databases := fleet.Members()
			v, err := verify(ctx, r, databases, fleet.Unsearched())
			if err == nil {
				err = s.store(ctx, v, databases)
			}
			settledTo[topic] = start
			if err != nil || v.interrupted() || slices.ContainsFunc(v.Consumers, func(c ConsumerAccount) bool { return len(c.Replays) > 0 }) ||
				slices.ContainsFunc(v.Shards, func(s ShardsAccount) bool { return s.Untaken > 0 }) {
				settledTo[topic] = r.From
			}
			if err != nil && ctx.Err() == nil && (s.Topic != "" || !errors.Is(err, ErrNotFound)) { // the databases remember deleted topics
				s.Logger.ErrorContext(ctx, "a topic was not verified, and will be tried in the next round", "topic", topic, "error", err)
			}
		}
		wait.Sleep(ctx, time.Until(start.Add(s.Every)))
	}
	return nil
}

func (s VerifySchedule) topics(ctx context.Context, databases []*Admin) (topics []string) {
	if s.Topic != "" {
		return []string{s.Topic}
	}
	answers := Ask(ctx, databases, AskConfig{}, func(ctx context.Context, a *Admin) ([]string, error) { return a.KnownTopics(ctx) })
	for _, answer := range answers {
		topics = append(topics, answer.Value...)
	}
	if failed := Failures(answers); len(failed) > 0 && ctx.Err() == nil {
		s.Logger.ErrorContext(ctx, "a database's topics are not known in this round",
			"database", text.Some(convert(failed, func(f Failure) string { return f.Name })), "error", failed[0].Err)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// KnownTopics returns the topics that the database's relay has published to or its consumers have read, in order.
func (a *Admin) KnownTopics(ctx context.Context) (topics []string, err error) {
	err = a.step(ctx, "list the topics", func(tx *session.Tx) error {
		if topics, err = relayadmin.PublishedTopics(tx, maxScheduledTopics); err != nil {
			return err
		}
		readers, err := inboxadmin.Readers(tx, "")
		topics = append(convert(readers, func(s inboxadmin.Reader) string { return s.Topic }), topics...)
		return err
	})
	slices.Sort(topics)
	return slices.Compact(topics), err
}

// interrupted reports whether a database or a partition did not answer.
func (r *Verification) interrupted() bool {
	return slices.ContainsFunc(r.Unchecked, func(f Finding) bool { return f.Check == "database" || f.Check == "kafka" })
}

func (s VerifySchedule) store(ctx context.Context, v Verification, databases []*Admin) (err error) {
	level := map[Verdict]slog.Level{Accounted: slog.LevelInfo, Incomplete: slog.LevelWarn, Unaccounted: slog.LevelError}[v.Verdict]
	s.Logger.Log(ctx, level, "verified", "topic", v.Topic, "from", v.From, "to", v.To, "verdict", v.Verdict, "summary", v.Summary,
		"unchecked", convert(v.Unchecked, func(f Finding) string { return f.Check }))
	for _, a := range databases {
		var results []verification.Result
		add := func(consumer string, unaccounted int64) {
			results = append(results, verification.Result{Topic: v.Topic, Consumer: consumer, From: v.From, To: v.To, Unaccounted: unaccounted, Complete: len(v.Unchecked) == 0})
		}
		if slices.Contains(v.Outbox.Databases, a.name) {
			add("", v.Kafka.Lost)
		}
		for _, c := range v.Consumers {
			if c.Database == a.name {
				add(c.Name, c.Missing)
			}
		}
		for _, g := range v.Shards { // in one of its databases, so that there is one alert
			if i := slices.IndexFunc(v.Consumers, func(c ConsumerAccount) bool { return c.Name == g.Consumer && c.Shard != "" }); v.Consumers[i].Database == a.name {
				add(g.Consumer+allShards, g.Untaken+g.Repeated)
			}
		}
		if len(results) > 0 {
			bounded, cancel := context.WithTimeout(ctx, verifyStepTime)
			saving := a.db.Write(bounded, func(tx *session.Tx) error { return verification.Save(tx, results, s.Every, v.interrupted()) })
			err = errors.Join(err, described("store the result in database "+a.name, saving))
			cancel()
		}
	}
	return err
}

const checkUnaccounted = "unaccounted"

// allShards follows a consumer's name in the result that is about its shards together.
const allShards = " (all shards)"

// unaccountedConditions returns what the last scheduled verifications found lost or missing.
func unaccountedConditions(results []verification.Result) (list []condition) {
	for _, r := range results {
		if r.Unaccounted == 0 {
			continue
		}
		call := fmt.Sprintf("postroom verify --topic %s --from %s --to %s", r.Topic, r.From.UTC().Format(time.RFC3339Nano), r.To.UTC().Format(time.RFC3339Nano))
		f := Finding{Check: checkUnaccounted, Level: Fault, Name: r.Topic,
			Text: fmt.Sprintf("Kafka has lost %s of topic %s.", plural(r.Unaccounted, "acknowledged record"), r.Topic),
			Fix:  "Run `" + call + "` with the brokers and the topic's other databases."}
		if name, found := strings.CutSuffix(r.Consumer, allShards); found {
			f.Text = fmt.Sprintf("No shard of consumer %s, or more than one, took %s of topic %s.", name, plural(r.Unaccounted, "message"), r.Topic)
		} else if r.Consumer != "" {
			f.Text = fmt.Sprintf("Consumer %s is missing %s of topic %s.", r.Consumer, plural(r.Unaccounted, "message"), r.Topic)
		}
		list = append(list, condition{f, r.Topic + " " + r.Consumer})
	}
	return list
}

// verifyOverdue is how late a scheduled verification may be before that is a problem.
const verifyOverdue = time.Hour

func (r *statusReader) readVerifications(tx *session.Tx) (err error) {
	r.verifications, err = verification.Current(tx)
	for _, c := range unaccountedConditions(r.verifications) {
		r.Problems = append(r.Problems, c.Finding)
	}
	if i := slices.IndexFunc(r.verifications, func(v verification.Result) bool { return seconds(v.OverdueSeconds) > verifyOverdue }); i >= 0 {
		late := r.verifications[i]
		r.report("verification", Warning, late.Topic, "Read the log of the process that runs verify with --every, or start it again.",
			"The scheduled verification of topic %s is %s late.", late.Topic, seconds(late.OverdueSeconds))
	}
	return err
}

func (m meter) verifications(results []verification.Result) {
	for _, r := range results {
		m.count(gauge.Unaccounted, r.Unaccounted, r.Topic, r.Consumer)
		m.flag(gauge.VerifyIncomplete, !r.Complete, r.Topic, r.Consumer)
		m(gauge.VerifyOverdue, r.OverdueSeconds, r.Topic, r.Consumer)
	}
}
