package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/admin/internal/account"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/history"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/kafkaio"
)

// A VerifyRequest names a topic, and a stretch of time that includes its start and not its end.
type VerifyRequest struct {
	// Topic is its name in Kafka, with any TopicPrefix.
	Topic string
	// From and To bound when messages were published. A zero To means now.
	From, To time.Time
	// Consumer, unless empty, is the only one to check.
	Consumer string
	// Progress, if set, hears how many offsets have been read. Calls do not overlap.
	Progress func(read, total int64)
}

const (
	// settleTime lets a relay record the acknowledgements of the last records.
	settleTime = time.Second
	// verifyStepTime bounds one transaction of a verification.
	verifyStepTime = time.Minute
)

// Verify compares what the databases' relays had acknowledged, what Kafka holds, and what the databases' consumers
// did (Accounted). It only reads, in short transactions, and its memory does not grow with the number of messages.
//
// It uses the first [Config.Kafka] among the databases. A database or partition that fails is one of
// [Verification.Unchecked]. There is an error only if the request is wrong, ctx ends, or nothing could be checked.
func Verify(ctx context.Context, r VerifyRequest, databases ...*Admin) (Verification, error) {
	return verify(ctx, r, databases, nil)
}

// Verify is [Verify] for the fleet's outboxes. A pattern that could not be searched is one of [Verification.Unchecked].
func (f *Fleet) Verify(ctx context.Context, r VerifyRequest) (Verification, error) {
	return verify(ctx, r, f.Members(), f.Unsearched())
}

func verify(ctx context.Context, r VerifyRequest, databases []*Admin, unsearched []Failure) (Verification, error) {
	if len(databases)+len(unsearched) == 0 {
		return Verification{}, invalidf("there is no database to verify")
	}
	v, err := newVerifier(r, slices.Concat(databases, convert(unsearched, func(f Failure) *Admin { return f.admin })))
	if err != nil {
		return Verification{}, err
	}
	for i, f := range unsearched {
		v.databases[len(databases)+i].err = f.Err
	}
	for _, step := range []func(context.Context) error{v.survey, v.compare, v.nameMessages} {
		if err := cmp.Or(step(ctx), ctx.Err()); err != nil {
			return Verification{}, described("verify topic "+r.Topic, err)
		}
	}
	return v.report(), nil
}

// A verifier is one call of [Verify].
type verifier struct {
	VerifyRequest
	kafka     *kafkaio.Client
	databases []*verifiedDatabase
	consumers []*verifiedConsumer
	shards    []*verifiedShards

	topic kafkaio.Topic
	spans []transport.Span
	tally account.Tally
	// unreadable has the first error of each partition that failed.
	unreadable map[int]error
}

type verifiedDatabase struct {
	*Admin
	relayadmin.Publishing
	history   history.State
	consumers []inboxadmin.Reader
	shards    []inboxadmin.Shard
	// acks are read as far as after.
	acks  account.Queue
	after time.Time
	// err is why it, or the rest of its acknowledgements, could not be read.
	err error
}

func (d *verifiedDatabase) publishes() bool { return d.Publishes || d.Enqueued+d.Held+d.Discarded > 0 }

// step calls fn with one snapshot.
func (a *Admin) step(ctx context.Context, what string, fn func(*session.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, verifyStepTime)
	defer cancel()
	return a.read(ctx, what, fn)
}

// kafkaOf checks a list of databases, and returns the first client among them.
func kafkaOf(databases []*Admin) (kafka *kafkaio.Client, _ error) {
	names := map[string]bool{}
	for _, a := range databases {
		if a == nil || names[a.name] {
			return nil, invalidf("each database to verify needs an Admin, with a name of its own")
		}
		kafka, names[a.name] = cmp.Or(kafka, a.kafka), true
	}
	if kafka == nil {
		return nil, invalidf("verifying reads Kafka: give --brokers, or set admin.Config.Kafka")
	}
	return kafka, nil
}

func newVerifier(r VerifyRequest, databases []*Admin) (*verifier, error) {
	if now := time.Now(); r.To.IsZero() || r.To.After(now) {
		r.To = now
	}
	kafka, err := kafkaOf(databases)
	switch badTopic := wire.CheckTopic(r.Topic); {
	case badTopic != nil:
		return nil, invalidf("the topic to verify %v", badTopic)
	case r.From.Unix() < 0:
		return nil, invalidf("say from when to verify, in 1970 or later")
	case !r.From.Before(r.To):
		return nil, invalidf("the stretch of time is empty: its start must come before its end, and before the present")
	case err != nil:
		return nil, err
	}
	// Records' timestamps are whole milliseconds.
	r.From, r.To = r.From.Truncate(time.Millisecond).UTC(), r.To.Add(time.Millisecond-1).Truncate(time.Millisecond).UTC()
	v := &verifier{VerifyRequest: r, kafka: kafka, unreadable: map[int]error{}}
	for _, a := range databases {
		v.databases = append(v.databases, &verifiedDatabase{Admin: a, after: r.From.Add(-relayadmin.AckDelay)})
	}
	return v, requireText(r.Consumer)
}

// survey finds who publishes and consumes the topic, and where the stretch of time lies in it.
func (v *verifier) survey(ctx context.Context) (err error) {
	var asked []*Admin
	of := map[*Admin]*verifiedDatabase{}
	for _, d := range v.databases {
		if d.err == nil {
			asked, of[d.Admin] = append(asked, d.Admin), d
		}
	}
	for _, answer := range Ask(ctx, asked, AskConfig{}, func(ctx context.Context, a *Admin) (none struct{}, _ error) {
		d := of[a]
		if v.surveyDatabase(ctx, d); d.Enqueued+d.Held > 0 && time.Since(v.To) < settleTime {
			wait.Sleep(ctx, settleTime-time.Since(v.To))
			v.surveyDatabase(ctx, d)
		}
		return none, d.err
	}) {
		of[answer.Admin].err = answer.Err
	}
	var failures []error
	for _, d := range v.databases {
		if d.acks.Done = d.err != nil; d.err != nil {
			failures = append(failures, d.err)
		}
		for _, s := range d.consumers {
			if v.Consumer == "" || v.Consumer == s.Consumer {
				c := &verifiedConsumer{db: d, name: s.Consumer}
				if i := slices.IndexFunc(d.shards, func(shard inboxadmin.Shard) bool { return shard.Consumer == c.name }); i >= 0 {
					c.shard = d.shards[i]
				}
				v.consumers = append(v.consumers, c)
			}
		}
	}
	v.shards = groupShards(v.consumers)
	if len(failures) == len(v.databases) {
		return errors.Join(slices.CompactFunc(failures, errors.Is)...) // the outboxes of a database that is down share one
	}
	if v.topic, err = v.describeTopic(ctx); err != nil {
		return err
	}
	if v.Consumer != "" && len(v.consumers)+len(failures) == 0 {
		return notFoundf("no consumer %s has read topic %s in the databases given; `postroom status` lists their consumers", v.Consumer, v.Topic)
	}
	v.spans, err = v.kafka.Source(kafkaio.SourceConfig{}).Bounds(ctx, v.Topic, v.From, v.To)
	return err
}

func (v *verifier) surveyDatabase(ctx context.Context, d *verifiedDatabase) {
	d.err = d.step(ctx, "read database "+d.name, func(tx *session.Tx) (err error) {
		if d.history, err = history.Read(tx.Ctx, querier(tx), tx.Schema); err != nil {
			return err
		}
		if d.Publishing, err = relayadmin.ReadPublishing(tx, v.Topic, v.From, v.To); err != nil {
			return err
		}
		if d.shards, err = inboxadmin.Shards(tx, v.From); err != nil {
			return err
		}
		d.consumers, err = inboxadmin.Readers(tx, v.Topic)
		return err
	})
}

func (v *verifier) describeTopic(ctx context.Context) (kafkaio.Topic, error) {
	topics, err := v.kafka.Topics(ctx, v.Topic)
	switch {
	case err != nil:
		return kafkaio.Topic{}, err
	case topics[0].Exists:
		return topics[0], nil
	case topics[0].Err != nil:
		return kafkaio.Topic{}, topics[0].Err
	}
	return kafkaio.Topic{}, notFoundf("Kafka has no topic %s; give its whole name, with any TopicPrefix", v.Topic)
}

// mayBeCompacted is true too if the topic's settings could not be read.
func (v *verifier) mayBeCompacted() bool {
	return v.topic.CleanupPolicy == "" || strings.Contains(v.topic.CleanupPolicy, "compact")
}

// compare reads the topic, and meanwhile looks up its messages in the consumers' databases.
func (v *verifier) compare(ctx context.Context) error {
	pages := make(chan []account.Message, 1)
	go func() {
		defer close(pages)
		v.readTopic(ctx, pages)
	}()
	for page := range pages {
		inParallel(v.consumers, func(c *verifiedConsumer) { v.judge(ctx, c, page) })
		for _, g := range v.shards {
			g.reconcile(ctx, page)
		}
		for _, c := range v.consumers {
			c.Count(page, c.outcomes, c.progress)
		}
	}
	if now, err := v.describeTopic(ctx); err == nil && (now.ID != v.topic.ID || now.ClusterID != v.topic.ClusterID) || errors.Is(err, ErrNotFound) {
		return fmt.Errorf("topic %s was deleted meanwhile; verify it again", v.Topic)
	}
	return nil
}

// nameMessages takes from the sent logs the ids of messages that Kafka no longer has.
func (v *verifier) nameMessages(ctx context.Context) error {
	var (
		unnamed             = map[account.Message][]*account.Message{}
		partitions, offsets []int64
	)
	lists := [][]account.Message{v.tally.LostMessages}
	for _, c := range v.consumers {
		lists = append(lists, c.Missed)
	}
	for _, list := range lists {
		for i, m := range list {
			if m.ID == "" {
				unnamed[m], partitions, offsets = append(unnamed[m], &list[i]), append(partitions, int64(m.Partition)), append(offsets, m.Offset)
			}
		}
	}
	for _, d := range v.databases {
		if len(unnamed) == 0 || d.err != nil || !d.publishes() {
			continue
		}
		d.err = d.step(ctx, "read the sent log of database "+d.name, func(tx *session.Tx) error {
			sent, err := relayadmin.SentAt(tx, v.Topic, partitions, offsets)
			for _, s := range sent {
				for _, m := range unnamed[account.Message{Partition: s.Partition, Offset: s.Offset, Tag: tagOf(s.ID)}] {
					m.ID = s.ID
				}
			}
			return err
		})
	}
	return nil
}
