package admin_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
)

// An auditor verifies the rig's topic, as a role that can only read.
type auditor struct {
	desk
	databases []*admin.Admin
	client    *kgo.Client
	request   admin.VerifyRequest
}

func newAuditor(t *testing.T) *auditor {
	d := newDesk(t)
	reader, err := admin.New(d.As("reader"), admin.Config{Name: "shop", Schema: d.Schema, Kafka: d.Kafka})
	testenv.Must(t, err)
	return &auditor{d, []*admin.Admin{reader}, testenv.Kafka(t), admin.VerifyRequest{Topic: d.Topic, From: time.Now().Add(-time.Hour)}}
}

// brief is a verification's verdict, the counts that are not zero, and the codes of what was not checked.
func brief(v admin.Verification) string {
	words := []string{string(v.Verdict)}
	add := func(names string, counts ...int64) {
		for i, name := range strings.Fields(names) {
			if counts[i] != 0 {
				words = append(words, fmt.Sprint(name, "=", counts[i]))
			}
		}
	}
	k := v.Kafka
	add("waiting dropped present lost expired compacted replaced unread duplicates foreign unrecorded",
		v.Outbox.Waiting, v.Outbox.Discarded, k.Present, k.Lost, k.Expired, k.Compacted, k.Replaced, k.Unread, k.Duplicates, k.Foreign, k.Unrecorded)
	for _, c := range v.Consumers {
		words = append(words, c.Name+":")
		add("applied parked discarded ignored other before pending missing purged unknown",
			c.Applied, c.Parked, c.Discarded, c.Ignored, c.OtherShards, c.BeforeStart, c.Pending, c.Missing, c.Purged, c.Unknown)
	}
	for _, s := range v.Shards {
		add("absent untaken repeated", int64(len(s.Absent)), s.Untaken, s.Repeated)
	}
	for _, f := range v.Unchecked {
		words = append(words, "?"+f.Check)
	}
	return strings.Join(words, " ")
}

// expect verifies until the result is want.
func (a *auditor) expect(want string) (v admin.Verification) {
	a.t.Helper()
	var last string
	testenv.Eventually(a.t, "the verification is "+want, func() bool {
		if v = must(admin.Verify(a.t.Context(), a.request, a.databases...))(a.t); brief(v) != last {
			last = brief(v)
			a.t.Log(last)
		}
		return last == want
	})
	return v
}

// publish returns once the relay has recorded the messages.
func (a *auditor) publish(ids ...string) {
	for _, id := range ids {
		a.Send(id, id, id)
	}
	a.Await(0, "outbox")
}

func (a *auditor) produce(key string, headers ...string) {
	r := &kgo.Record{Topic: a.Topic, Key: []byte(key), Value: []byte(key)}
	for i := 0; i < len(headers); i += 2 {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: headers[i], Value: []byte(headers[i+1])})
	}
	testenv.Must(a.t, a.client.ProduceSync(a.t.Context(), r).FirstErr())
}

func (a *auditor) awaitPosition(next int) {
	a.Await(1, fmt.Sprint("inbox_position WHERE next_offset = ", next))
}

// skip has the stopped consumer go on at an offset, as a mistaken reset does.
func (a *auditor) skip(to int) { a.Do(`UPDATE postroom.inbox_position SET next_offset = $1`, to) }

func (a *auditor) expire(before int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(a.Topic, 0, before, -1)
	deleted, err := kadm.NewClient(a.client).DeleteRecords(a.t.Context(), offsets)
	testenv.Must(a.t, errors.Join(err, deleted.Error()))
}

func TestAccounted_EveryOutcomeIsCountedOnce(t *testing.T) {
	t.Parallel()
	a := newAuditor(t)
	a.StartRelay()
	stop := a.StartConsumer(rig.Consumer, inbox.Config{})
	other := a.Message("other", "o", "")
	other.Type = "order.noted"
	a.Enqueue(a.Message("m1", "a", "fine"), a.Message("m1", "a", "fine"), a.Message("m2", "b", "poison"), a.Message("m3", "b", "behind"),
		a.Message("m4", "c", "poison"), other, a.Message("m1", "d", "a conflict"), a.Message("big1", "e", rig.TooLarge("")), a.Message("big2", "f", rig.TooLarge("")))
	a.Await(4, "parked")
	a.produce("own", "message_id", "theirs", "ce_type", rig.Type)
	a.produce("none")
	a.produce("watermill", "_watermill_message_uuid", "w1")
	a.awaitPosition(10)
	a.act(1, admin.Discard, admin.Filter{Kind: admin.KindParked, ID: "m4"})
	a.awaitAction(a.await(1, admin.Filter{Kind: admin.KindHeld, ID: "big1"})[0].Ref, admin.Discard)
	a.act(1, admin.Discard, admin.Filter{Kind: admin.KindHeld, ID: "big1"})
	stop()
	a.publish("late")
	v := a.expect("accounted waiting=1 dropped=1 present=8 duplicates=1 foreign=3 billing: applied=2 parked=5 discarded=1 ignored=1 pending=1")
	equal(t, "summary", v.Summary, "Nothing is missing of 10 messages. Yet to take effect: 1 unpublished, 1 not reached, 5 parked.")

	a.request.From = v.To
	testenv.Eventually(t, "the next stretch has begun", func() bool { return time.Now().After(v.To) })
	a.publish("later")
	a.expect("accounted waiting=1 present=1 billing: pending=1")
}

func TestAccounted_MissingMessagesAreNamedAndTheReplayMendsThem(t *testing.T) {
	t.Parallel()
	a := newAuditor(t)
	a.StartRelay()
	stop := a.StartConsumer(rig.Consumer, inbox.Config{})
	a.publish("m0")
	a.awaitPosition(1)
	stop()
	a.publish("m1", "m2")
	a.produce("watermill", "_watermill_message_uuid", "w1")
	a.publish("m4")
	a.skip(4)
	c := a.expect("unaccounted present=4 foreign=1 billing: applied=1 pending=1 missing=2 unknown=1 ?unidentified").Consumers[0]
	equal(t, "missing", c.MissingMessages, []admin.PlacedMessage{{ID: "m1", Offset: 1}, {ID: "m2", Offset: 2}})
	mend := c.Replays[0]
	equal(t, "command", mend.Command, "postroom replay start billing --topic "+a.Topic+
		" --partition 0 --from-offset 1 --to-offset 3 --why 'verify found messages missing' --schema "+a.Schema)

	must(a.operator.Replay(t.Context(), admin.ReplayRequest{Consumer: c.Name, Partition: &mend.Partition, FromOffset: &mend.From, ToOffset: &mend.To}, because))(t)
	a.StartConsumer(rig.Consumer, inbox.Config{})
	a.Await(1, "replay WHERE state = 'done'")
	a.expect("incomplete present=4 foreign=1 billing: applied=4 unknown=1 ?unidentified")
}

func TestAccounted_LossIsToldFromRetentionAndARemadeTopic(t *testing.T) {
	t.Parallel()
	a := newAuditor(t)
	a.StartRelay()
	a.publish("m0", "m1", "m2", "m3")
	a.expect("incomplete present=4 ?no_consumer")

	oldID := testenv.One[string](a.Database, `SELECT topic_id FROM postroom.topic_size`)
	_, err := kadm.NewClient(a.client).DeleteTopic(t.Context(), a.Topic)
	testenv.Must(t, err)
	testenv.CreateTopic(t, a.client, a.Topic, 1, nil)
	a.produce("theirs")
	a.expect("incomplete replaced=4 foreign=1 ?replaced ?no_consumer")

	// Had the topic kept its id, this would be a log that lost its tail and then got another record.
	described, err := a.Kafka.Topics(t.Context(), a.Topic)
	testenv.Must(t, err)
	a.Do(`UPDATE postroom.acknowledged SET batches = ARRAY[overlay(batches[1] PLACING $1::bytea FROM position($2::bytea IN batches[1]))]`,
		[]byte(described[0].ID), []byte(oldID))
	k := a.expect("unaccounted lost=4 foreign=1 ?no_consumer").Kafka
	equal(t, "ranges", k.LostRanges, []admin.OffsetRange{{To: 4}})
	equal(t, "ids", k.LostMessages, []admin.PlacedMessage{{ID: "m0"}, {ID: "m1", Offset: 1}, {ID: "m2", Offset: 2}, {ID: "m3", Offset: 3}})

	a.expire(1)
	a.expect("unaccounted lost=3 expired=1 ?expired ?no_consumer")
}

func TestAccounted_WhatCannotBeCheckedIsNotPassed(t *testing.T) {
	t.Parallel()
	a := newAuditor(t)
	stopRelay := a.StartRelay()
	stop := a.StartConsumer(rig.Consumer, inbox.Config{})
	a.publish("m0", "m1")
	a.awaitPosition(2)
	stop()
	a.expect("accounted present=2 billing: applied=2")

	a.Do(`WITH gone AS (DELETE FROM postroom.inbox WHERE id = 'm0' RETURNING message_time)
		UPDATE postroom.inbox_scope SET purged_through = message_time FROM gone`)
	a.expect("incomplete present=2 billing: applied=1 purged=1 ?purged")

	a.publish("m2", "m3")
	a.expire(3)
	c := a.expect("unaccounted present=1 expired=3 billing: pending=1 missing=1 unknown=2 ?expired").Consumers[0]
	equal(t, "what expired unread", fmt.Sprint(c.MissingMessages, c.Replays), "[{m2 0 2}] []")
	a.Do(`DELETE FROM postroom.inbox_position`)
	a.expect("incomplete present=1 expired=3 billing: unknown=4 ?expired ?no_position")

	a.Do(`DELETE FROM postroom.acknowledged`)
	a.Do(`SELECT postroom.relay_delete(token, '{1}', '{1}', '{}') FROM postroom.relay_token`) // as the previous release does
	stopRelay()
	a.expect("incomplete unrecorded=1 billing: unknown=1 ?old_relay ?unrecorded ?no_position")

	away := a.As("reader")
	testenv.Must(t, away.Close())
	silent, err := admin.New(away, admin.Config{Name: "away"})
	testenv.Must(t, err)
	a.databases = append(a.databases, silent)
	a.expect("incomplete unrecorded=1 billing: unknown=1 ?old_relay ?database ?unrecorded ?no_position")
}

func TestAccounted_DismissedMessagesStayIgnored(t *testing.T) {
	t.Parallel()
	a := newAuditor(t)
	a.StartRelay()
	stop := a.StartConsumer(rig.Consumer, inbox.Config{})
	early, skipped := a.Message("early", "a", ""), a.Message("skipped", "a", "")
	early.Type, skipped.Type = "order.noted", "order.noted"
	a.Enqueue(early)
	a.awaitPosition(1)
	stop()
	in := a.Inbox(rig.Consumer, inbox.Config{})
	in.Handle(inbox.Route{Topic: a.Topic, Type: early.Type}, func(context.Context, *sqlx.Tx, inbox.Message) error { return nil })
	stop = a.Consume(rig.Consumer, in)
	ref := a.await(1, admin.Filter{Kind: admin.KindIgnored})[0].Ref
	stop()
	a.Enqueue(skipped)
	a.Await(0, "outbox")
	a.skip(2)
	a.expect("unaccounted present=2 billing: ignored=1 missing=1")
	a.act(1, admin.Dismiss, refs(ref))
	a.expect("unaccounted present=2 billing: ignored=1 missing=1")
}

func TestAccounted_AnExtractorsOwnNamesAreNeitherMissingNorIgnored(t *testing.T) {
	t.Parallel()
	const renamed = "incomplete present=2 billing: unknown=2 ?unidentified"
	for name, c := range map[string]struct {
		kind, want string
		change     func(*inbox.Message)
	}{
		"id":    {rig.Type, renamed, func(m *inbox.Message) { m.ID = "tenant/" + m.ID }},
		"type":  {"envelope", renamed, func(m *inbox.Message) { m.Type = rig.Type }},
		"no id": {rig.Type, "unaccounted present=2 billing: parked=1 missing=1", func(m *inbox.Message) { m.ID, m.Type = "", "" }},
		"none":  {rig.Type, "unaccounted present=2 billing: applied=1 missing=1", func(*inbox.Message) {}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newAuditor(t)
			a.StartRelay()
			stop := a.StartConsumer(rig.Consumer, inbox.Config{Extract: func(m *inbox.Message) error {
				defer c.change(m)
				return inbox.ExtractPostroom(m)
			}})
			read, skipped := a.Message("read", "a", ""), a.Message("skipped", "b", "")
			read.Type, skipped.Type = c.kind, c.kind
			a.Enqueue(read)
			a.awaitPosition(1)
			stop()
			a.Enqueue(skipped)
			a.skip(2)
			a.expect(c.want)
		})
	}
}

func TestAccounted_OneRecordWithoutAnIDSaysNothingOfOthers(t *testing.T) {
	t.Parallel()
	a := newAuditor(t)
	a.StartConsumer(rig.Consumer, inbox.Config{Extract: func(m *inbox.Message) error {
		m.ID, m.Type = string(m.Payload), rig.Type
		return nil
	}})
	a.produce("")
	a.produce("in the payload")
	a.awaitPosition(2)
	a.expect("incomplete foreign=2 billing: parked=1 unknown=1 ?no_publisher ?unidentified")
}

func TestAccounted_ANewGroupDoesNotExcuseWhatItSkipped(t *testing.T) {
	t.Parallel()
	a := newAuditor(t)
	a.StartRelay()
	stop := a.StartConsumer(rig.Consumer, inbox.Config{})
	a.publish("m0")
	a.awaitPosition(1)
	stop()
	a.publish("m1")
	in, source := a.Inbox(rig.Consumer, inbox.Config{}), a.Kafka.Source(kafkaio.SourceConfig{Group: testenv.Name("group"), StartAtLatest: true})
	testenv.Go(t, func(ctx context.Context) error { return in.Run(ctx, source) })
	a.awaitPosition(2)
	a.expect("unaccounted present=2 billing: applied=1 missing=1")
}

func TestAccounted_AScheduleReportsInStatusMetricsAndAlerts(t *testing.T) {
	t.Parallel()
	a := newAuditor(t)
	a.StartRelay()
	a.publish("m0")
	// The consumer has a database of its own.
	billing := rig.New(t, time.Hour)
	billing.Topic = a.Topic
	stop := billing.StartConsumer(rig.Consumer, inbox.Config{})
	billing.Await(1, "inbox_position WHERE next_offset = 1")
	stop()
	skipped := time.Now()
	a.publish("m1")
	billing.Do(`UPDATE postroom.inbox_position SET next_offset = 2`)

	var databases []*admin.Admin
	for name, r := range map[string]*rig.Rig{"shop": a.Rig, "billing": billing} {
		one, err := admin.New(r.As("alerter"), admin.Config{Name: name, Schema: r.Schema, Kafka: r.Kafka})
		testenv.Must(t, err)
		databases = append(databases, one)
	}
	slices.SortFunc(databases, func(a, b *admin.Admin) int { return strings.Compare(a.Name(), b.Name()) })
	last := make(chan time.Duration, 1)
	testenv.Go(t, func(ctx context.Context) error {
		s := admin.VerifySchedule{Every: 50 * time.Millisecond, Logger: a.Logger(), Last: time.Since(skipped) + time.Second}
		last <- s.Last
		return admin.VerifyEvery(ctx, s, databases...)
	})
	outOfReach := time.Now().Add(<-last)
	testenv.Eventually(t, "the finding outlasts the rounds' usual reach", func() bool {
		return billing.Int(`SELECT count(*) FROM postroom.verification WHERE unaccounted = 1 AND to_time > $1`, outOfReach) == 1
	})
	alerts := make(chan admin.Alert, 10)
	alerter, err := admin.NewAlerter(databases[0], func(_ context.Context, alert admin.Alert) error {
		alerts <- alert
		return nil
	}, admin.AlertConfig{PollInterval: 20 * time.Millisecond, Logger: a.Logger()})
	testenv.Must(t, err)
	testenv.Go(t, alerter.Run)

	text := "Consumer billing is missing 1 message of topic " + a.Topic + "."
	testenv.Eventually(t, "there is an alert", func() bool { return len(alerts) > 0 })
	if alert := <-alerts; alert.Summary != "billing: "+text || alert.Reason != "unaccounted" || !strings.Contains(alert.Advice, "postroom verify --topic") {
		t.Errorf("the alert is %+v", alert)
	}
	if find(must(databases[0].Status(t.Context()))(t).Problems, admin.Fault, text) == nil {
		t.Error("the status does not tell")
	}
	unaccounted := func(one *admin.Admin) (series string) {
		testenv.Must(t, one.Measure(t.Context(), func(metric string, value float64, labels ...string) {
			if metric == "postroom_unaccounted_messages" {
				series += fmt.Sprint(labels[1], "=", value)
			}
		}))
		return series
	}
	equal(t, "the consumer's gauge", unaccounted(databases[0]), "billing=1")
	billing.Do(`UPDATE postroom.inbox_position SET next_offset = 1`)
	testenv.Eventually(t, "the gauges are zero", func() bool { return unaccounted(databases[0])+" "+unaccounted(databases[1]) == "billing=0 =0" })
}

func TestVerify_BadRequests(t *testing.T) {
	t.Parallel()
	a := newAuditor(t)
	from := a.request.From
	for want, r := range map[string]admin.VerifyRequest{
		"the topic to verify is empty": {From: from},
		"say from when":                {Topic: a.Topic},
		"stretch of time is empty":     {Topic: a.Topic, From: time.Now().Add(time.Hour)},
		"with any TopicPrefix":         {Topic: testenv.Name("none"), From: from},
		"no consumer mail has read":    {Topic: a.Topic, From: from, Consumer: "mail"},
	} {
		_, err := admin.Verify(t.Context(), r, a.databases...)
		if !errors.Is(err, admin.ErrInvalid) && !errors.Is(err, admin.ErrNotFound) || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", r, err, want)
		}
	}
	if _, err := admin.Verify(t.Context(), a.request, a.reader); !errors.Is(err, admin.ErrInvalid) {
		t.Errorf("without Kafka: %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	a.produce("theirs")
	a.request.Progress, a.request.To = func(int64, int64) { cancel() }, time.Now().Add(time.Hour)
	if _, err := admin.Verify(ended, a.request, a.databases...); !errors.Is(err, context.Canceled) {
		t.Errorf("an interrupted verification gave %v", err)
	}
}
