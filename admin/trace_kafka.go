package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/kafkaio"
)

// A logRecord is what a trace keeps of a record: no content, and only whether the key is the one sought.
type logRecord struct {
	Location
	id, topic, eventType string
	// correlation and causation are its headers, or empty.
	correlation, causation string
	// enqueued and written are in Unix microseconds, or 0.
	enqueued, written int64
	hasKey            bool
}

func micros(t time.Time) int64 {
	if t.Unix() <= 0 || t.Year() > 9999 {
		return 0
	}
	return t.UnixMicro()
}

func timeOf(micros int64) *time.Time {
	if micros == 0 {
		return nil
	}
	return new(time.UnixMicro(micros).UTC())
}

// A logIndex is the records that a trace has read, the newest first.
type logIndex struct {
	records []*logRecord
	// byID has the records of the story's messages, the oldest first.
	byID   map[string][]*logRecord
	topics int
}

// followRecords adds the messages whose records have the text, the follow-ups of all that are followed, and their causes.
func (q *inquiry) followRecords() {
	followed, matches, suffix := setOf(q.ids), 0, ":"+q.Text
	follow := func(r *logRecord) {
		q.add(r.id, maxTraced+maxConversation)
		followed[r.id] = true
	}
	for _, r := range q.log.records {
		if eventType, typed := strings.CutSuffix(r.id, suffix); r.hasKey || typed && eventType == r.eventType {
			if matches++; followed[r.id] || matches <= maxTraced {
				follow(r)
			} else {
				q.note(moreMessages)
			}
		}
	}
	// A follow-up is written after its cause, so one pass from the oldest finds a whole chain, clocks permitting.
	for grew := true; grew && len(q.ids) <= maxTraced+maxConversation; {
		grew = false
		for _, r := range slices.Backward(q.log.records) {
			if !followed[r.id] && (followed[r.causation] || followed[r.correlation]) {
				follow(r)
				grew = true
			}
		}
	}
	for range maxTraced {
		known, before := setOf(q.all()), len(q.mentioned)
		q.log.byID = map[string][]*logRecord{}
		for _, r := range slices.Backward(q.log.records) {
			if known[r.id] && len(q.log.byID[r.id]) < maxRepeats {
				if q.log.byID[r.id] = append(q.log.byID[r.id], r); r.causation != "" && r.causation != r.id {
					if q.causes[r.id] = r.causation; !known[r.causation] {
						q.mention(r.causation)
					}
				}
			}
		}
		if len(q.mentioned) == before {
			return
		}
	}
}

// readKafka reads the topics that the databases know of, as far as the limit allows.
func (q *inquiry) readKafka(ctx context.Context, limit readLimit) {
	tracers := q.answered()
	i := slices.IndexFunc(q.databases, func(a *Admin) bool { return a.kafka != nil })
	switch {
	case len(tracers) == 0:
		return
	case i < 0:
		q.note("Kafka was not searched, so a message that is published and not yet consumed may be missing. Give `--brokers`, or set `admin.Config.Kafka`.")
		return
	}
	s := &logScan{text: q.Text, limit: limit, clients: map[string]*kafkaio.Client{}, failures: map[string]error{}}
	for _, t := range tracers {
		for _, topic := range t.knownTopics() {
			if s.clients[topic] == nil {
				s.clients[topic] = cmp.Or(t.admin.kafka, q.databases[i].kafka)
			}
		}
	}
	wait := limit.time
	if deadline, ok := ctx.Deadline(); ok {
		wait = time.Until(deadline) / 2
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	s.run(ctx, tracers)

	slices.SortFunc(s.records, func(a, b *logRecord) int {
		return cmp.Or(cmp.Compare(b.written, a.written), cmp.Compare(b.Offset, a.Offset), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.topic, b.topic))
	})
	// A claim's record may have been read twice.
	q.log = logIndex{records: slices.CompactFunc(s.records, func(a, b *logRecord) bool { return *a == *b }), topics: s.topics}
	if failed := slices.Sorted(maps.Keys(s.failures)); len(failed) > 0 {
		q.note(fmt.Sprintf("Kafka could not be read for %s, such as %s (%v). `postroom doctor` checks it.",
			plural(int64(len(failed)), "topic"), failed[0], s.failures[failed[0]]))
	}
	if unread, total := s.unread(); unread > 0 {
		more := " `postroom trace ID-or-KEY` reads more."
		if q.Thorough {
			more = ""
		}
		q.note(fmt.Sprintf("Kafka was read in part: %d of %d offsets, from the partitions' ends, from where consumers stand, and around the story's times.%s",
			total-unread, total, more))
	}
}

func (t *tracer) knownTopics() (topics []string) {
	for _, size := range t.published {
		topics = append(topics, size.Topic)
	}
	for _, known := range t.topics {
		topics = append(topics, known.Name)
	}
	for _, sub := range t.subscriptions {
		topics = append(topics, sub.Topic)
	}
	for _, m := range t.Messages {
		if m.Topic != "" {
			topics = append(topics, m.Topic)
		}
	}
	return topics
}

// moments returns the times soon after which the story's messages and their follow-ups were published, the newest first.
// It adds to those that are given.
func moments(tracers []*tracer, times []time.Time) []time.Time {
	for _, t := range tracers {
		for _, e := range t.Timeline {
			switch state.State(e.What) {
			case state.Enqueued, state.Published, state.Applied, state.Succeeded, state.PermanentFailed:
				times = append(times, e.At)
			}
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	var starts []time.Time
	for _, at := range times {
		if len(starts) == 0 || at.Sub(starts[len(starts)-1]) > 5*time.Second {
			starts = append(starts, at.Add(-100*time.Millisecond))
		}
	}
	slices.Reverse(starts)
	return starts[:min(len(starts), maxMoments)]
}
