package account

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/internal/transport"
)

// A record knows what became of it, by the event that removed it.
type record struct {
	id, topicID         string
	partition           int
	offset, time        int64
	acknowledged, there bool
	truncated           bool
}

type log struct {
	start, end int64
	records    []*record
}

// A world is a topic with three relays, and all that can happen to it.
type world struct {
	random    *rand.Rand
	compacted bool
	topicID   string
	logs      [3]log
	all       []*record
	acks      [3]relaydata.Acks
	now       int64
	ids       int
}

func (w *world) append(partition int, ids []string, acknowledged bool) (first int64) {
	l := &w.logs[partition]
	first = l.end
	for _, id := range ids {
		r := &record{id: id, topicID: w.topicID, partition: partition, offset: l.end, time: w.now, acknowledged: acknowledged, there: true}
		l.records, w.all, l.end = append(l.records, r), append(w.all, r), l.end+1
	}
	return first
}

func (w *world) newIDs(prefix string) (ids []string) {
	for range 1 + w.random.IntN(5) {
		w.ids++
		ids = append(ids, fmt.Sprint(prefix, w.ids))
	}
	return ids
}

func (l *log) remove(gone func(*record) bool) {
	l.records = slices.DeleteFunc(l.records, func(r *record) bool {
		r.there = !gone(r)
		return !r.there
	})
}

func (w *world) step(mishaps int) {
	w.now++
	partition := w.random.IntN(len(w.logs))
	l := &w.logs[partition]
	somewhere := l.start + w.random.Int64N(l.end-l.start+1)
	switch roll := w.random.IntN(40); {
	case roll < 4:
		w.append(partition, w.newIDs("foreign-"), false)
	case roll >= 4+mishaps:
		ids := w.newIDs("relayed-")
		if w.random.IntN(6) == 0 { // a crash before the acknowledgement was recorded
			w.append(w.random.IntN(len(w.logs)), ids[:1+w.random.IntN(len(ids))], false)
			w.now++
		}
		ack := relaydata.Ack{TopicID: w.topicID, Partition: partition, Offset: w.append(partition, ids, true), Time: w.now, Count: len(ids)}
		w.acks[w.random.IntN(len(w.acks))].Add(ack, func(i int) []byte { return []byte(ids[i]) })
	case roll == 4:
		l.end = max(somewhere, l.end-8)
		l.remove(func(r *record) bool { r.truncated = r.offset >= l.end; return r.truncated })
	case roll == 5:
		l.start = somewhere
		l.remove(func(r *record) bool { return r.offset < l.start })
	case roll == 6 && w.compacted:
		l.remove(func(*record) bool { return w.random.IntN(4) == 0 })
	case roll == 7: // by the previous release
		w.append(partition, w.newIDs("relayed-"), false)
	case roll == 8 && w.random.IntN(3) == 0:
		w.topicID += "'"
		for i := range w.logs {
			w.logs[i].remove(func(*record) bool { return true })
			w.logs[i] = log{}
		}
	}
}

func (l *log) offsetAt(ms int64) int64 {
	if i := slices.IndexFunc(l.records, func(r *record) bool { return r.time >= ms }); i >= 0 {
		return l.records[i].offset
	}
	return l.end
}

// read is [transport.Replayer.Read], with pages of any size.
func (w *world) read(s Range) transport.Fetched {
	l := &w.logs[s.Partition]
	got := transport.Fetched{Next: min(s.To, s.From+1+w.random.Int64N(20)), End: l.end}
	if s.From < l.start {
		got.Next = min(l.start, s.To)
		got.Lost = got.Next - s.From
	}
	for _, r := range l.records {
		if s.From <= r.offset && r.offset < got.Next {
			got.Records = append(got.Records, transport.Record{Partition: s.Partition, Offset: r.offset, Key: []byte(r.id), Timestamp: time.UnixMilli(r.time)})
		}
	}
	return got
}

func identify(r *transport.Record) Message {
	m := Message{Partition: r.Partition, Offset: r.Offset, ID: string(r.Key), Tag: relaydata.TagOf(r.Key)}
	if strings.HasPrefix(m.ID, "foreign") {
		m.Format = Header
	}
	return m
}

// compare feeds the acknowledgements in rounds of any size. The partition broken cannot be read.
func (w *world) compare(t *testing.T, from, to int64, shuffle bool, broken int) (_ Tally, emitted []string, read, total int64) {
	topic := Topic{ID: w.topicID, Compacted: w.compacted, From: from, To: to}
	for i := range w.logs {
		s := transport.Span{Partition: i, From: w.logs[i].offsetAt(from), To: w.logs[i].offsetAt(to)}
		topic.Spans, total = append(topic.Spans, s), total+s.To-s.From
	}
	c := New(topic, identify, func(m Message) { emitted = append(emitted, m.ID) })
	var stored [][]relaydata.Ack
	var queues []*Queue
	for _, encoded := range w.acks {
		acks, err := relaydata.ParseAcks(encoded.Data)
		testenv.Must(t, err)
		if shuffle {
			w.random.Shuffle(len(acks), func(i, j int) { acks[i], acks[j] = acks[j], acks[i] })
		}
		stored, queues = append(stored, acks), append(queues, &Queue{})
	}
	for last := false; !last; {
		for i, q := range queues {
			n := min(1+w.random.IntN(10), len(stored[i]))
			q.Acks, stored[i], q.Done = append(q.Acks, stored[i][:n]...), stored[i][n:], n == 0
		}
		var acks []relaydata.Ack
		acks, last = NextRound(queues)
		for _, s := range c.Round(acks, last) {
			for s.From < s.To && s.Partition != broken {
				read += s.Feed(w.read(s.Range))
			}
			s.Abandon()
		}
	}
	return c.Tally, emitted, read, total
}

// truth counts from what happened, with everything in memory.
func (w *world) truth(from, to int64) (want Tally, messages []string) {
	acknowledged := map[string]bool{}
	for _, r := range w.all {
		if r.time < from || r.time >= to {
			continue
		}
		l := &w.logs[r.partition]
		if r.there {
			want.Records++
			acknowledged[r.id] = acknowledged[r.id] || r.acknowledged
		}
		if !r.acknowledged {
			continue
		}
		overwritten := slices.ContainsFunc(l.records, func(other *record) bool { return other.offset == r.offset })
		switch want.Acknowledged++; {
		case r.there:
			want.Present++
		case r.topicID != w.topicID:
			want.Replaced++
		case r.offset < l.start: // retention hides an earlier loss
			want.Expired++
			messages = append(messages, "")
		case w.compacted && !overwritten && r.offset < l.end: // and so does compaction
			want.Compacted++
		default:
			want.Lost++
		}
	}
	want.Duplicates = want.Records - int64(len(acknowledged))
	for id, explained := range acknowledged {
		if messages = append(messages, id); strings.HasPrefix(id, "foreign") {
			want.Foreign++
		} else if !explained {
			want.Unrecorded++
		}
	}
	return want, messages
}

func TestAccounted_RandomHistoriesOfATopic(t *testing.T) {
	t.Parallel()
	seed := testenv.Seed(t)
	var seen Tally
	for run := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, run))
		w := &world{random: random, compacted: random.IntN(3) == 0, topicID: "id"}
		mishaps := random.IntN(6)
		for range 120 {
			w.step(mishaps)
		}
		from, to := random.Int64N(w.now/2), w.now+1-random.Int64N(w.now/2)
		want, messages := w.truth(from, to)
		got, emitted, read, total := w.compare(t, from, to, run%4 == 0, -1)

		var ranged int64
		for _, r := range got.LostRanges {
			ranged += r.To - r.From
		}
		if ranged != got.Lost || len(got.LostMessages) != int(got.Lost) || read != total {
			t.Fatalf("run %d: %d of %d offsets were read, and the lists do not fit the count: %+v", run, read, total, got)
		}
		for _, m := range got.LostMessages {
			if !slices.ContainsFunc(w.all, func(r *record) bool {
				return !r.there && r.partition == m.Partition && r.offset == m.Offset && relaydata.TagOf([]byte(r.id)) == m.Tag
			}) || !slices.ContainsFunc(w.all, func(r *record) bool { return r.truncated }) {
				t.Fatalf("run %d: %+v was not lost", run, m)
			}
		}
		got.LostRanges, got.LostMessages = nil, nil
		slices.Sort(emitted)
		slices.Sort(messages)
		if fmt.Sprint(got) != fmt.Sprint(want) || !slices.Equal(emitted, messages) {
			t.Fatalf("run %d:\ngot  %+v %q\nwant %+v %q", run, got, emitted, want, messages)
		}
		seen.Lost, seen.Expired, seen.Compacted = seen.Lost+got.Lost, seen.Expired+got.Expired, seen.Compacted+got.Compacted
		seen.Replaced, seen.Duplicates, seen.Unrecorded = seen.Replaced+got.Replaced, seen.Duplicates+got.Duplicates, seen.Unrecorded+got.Unrecorded

		partial, _, _, _ := w.compare(t, from, to, false, 0)
		if partial.Acknowledged != want.Acknowledged || partial.Lost > want.Lost ||
			partial.Present+partial.Lost+partial.Expired+partial.Compacted+partial.Replaced+partial.Unread != want.Acknowledged {
			t.Fatalf("run %d, with a partition that cannot be read:\ngot  %+v\nwant %+v", run, partial, want)
		}
	}
	if min(seen.Lost, seen.Expired, seen.Compacted, seen.Replaced, seen.Duplicates, seen.Unrecorded) == 0 {
		t.Errorf("something never happened: %+v", seen)
	}
}

// One record from the future makes Kafka's index give its offset for every time.
func TestAccounted_AcknowledgedRecordsCountWhereTheIndexErrs(t *testing.T) {
	t.Parallel()
	w := &world{random: rand.New(rand.NewPCG(testenv.Seed(t), 0)), now: 1e6}
	for partition := range w.logs {
		w.append(partition, w.newIDs("foreign-"), false)
	}
	for w.now = 0; w.now < 100; {
		w.step(0)
	}
	want, _ := w.truth(20, 80)
	if got, _, _, _ := w.compare(t, 20, 80, false, -1); got.Present != want.Present || got.Present != got.Acknowledged || got.Records < got.Present {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestRecentIsBoundedAndKeepsTheLast(t *testing.T) {
	t.Parallel()
	r := newRecent(10)
	for key := range uint64(100) {
		r.set(key, Header)
		if _, seen := r.get(max(key, 9) - 9); !seen || len(r.now)+len(r.before) > 20 {
			t.Fatalf("after %d keys it has %v and %v", key+1, r.now, r.before)
		}
	}
}

// A consumer works through a partition, in which some messages are skipped, and then purges its oldest claims.
func TestAccounted_RandomHistoriesOfAConsumer(t *testing.T) {
	t.Parallel()
	seed := testenv.Seed(t)
	claimOf := map[Outcome]Claim{Applied: AppliedClaim, Parked: ParkedClaim, Discarded: DiscardedClaim}
	for run := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, run))
		at := Position{Floor: random.Int64N(10), Next: 10 + random.Int64N(50), Chosen: random.IntN(2) == 0}
		handlerCame, purged := random.Int64N(40), random.Int64N(2)*random.Int64N(30)
		p := &Progress{Types: []string{"usual", "late"}, PurgedThrough: map[string]int64{"usual": purged, "late": purged},
			Ranges: map[int][]Noted{0: {{at.Floor, handlerCame, "late", Ignored}, {0, 60, Unhandled, Ignored}}}}
		if random.IntN(5) > 0 {
			p.Positions = map[int]Position{0: at}
		}
		var (
			c      Consumer
			spared []int64
		)
		for offset := range int64(60) {
			m := Message{Offset: offset, ID: fmt.Sprint(offset), Type: []string{"usual", "late", "other"}[random.IntN(3)], Time: offset + 1}
			truth := []Outcome{Applied, Applied, Applied, Parked, Discarded, Missing}[random.IntN(6)]
			switch {
			case offset < at.Floor:
				truth = BeforeStart
			case offset >= at.Next && (truth == Missing || m.Type != "usual" || random.IntN(3) > 0): // workers run ahead of the position
				truth = Pending
			case m.Type == "other", m.Type == "late" && offset < handlerCame:
				truth = Ignored
			}
			claim, claimed := claimOf[truth]
			if !claimed || m.Time <= purged && truth != Parked && offset < at.Next {
				claim = NoClaim
			}
			before := c.Counts
			c.Judge([]Message{m}, []Claim{claim}, p)
			got := Outcome(0)
			for c.Counts[got] == before[got] {
				got++
			}
			doubtful := p.Positions == nil || m.Time <= purged || offset < at.Floor && !at.Chosen
			wouldIgnore := got == Ignored && (truth == Pending || truth == BeforeStart) && (m.Type == "other" || m.Type == "late" && offset < handlerCame)
			if got != truth && (!doubtful || got >= Missing && !wouldIgnore) {
				t.Fatalf("run %d: %+v had the outcome %d, and was given %d by %+v", run, m, truth, got, p)
			}
			if got == Missing && (!c.Replays[len(c.Replays)-1].has(offset) || c.Missed[len(c.Missed)-1] != m) {
				t.Fatalf("run %d: %+v is missing, and not in %+v", run, m, c)
			}
			if got == Purged || got == Ignored && m.Type == "late" {
				spared = append(spared, offset)
			}
		}
		for _, r := range c.Replays {
			if slices.ContainsFunc(spared, r.has) {
				t.Fatalf("run %d: the replay %+v would run one of %v, which are not missing", run, r, spared)
			}
		}
	}
}

// The consumer stopped at offset 3. Kafka then lost the records from 1 on, and a new leader wrote others there.
func TestAccounted_RecordsInPlaceOfLostOnesAreYetToBeRead(t *testing.T) {
	t.Parallel()
	var consumer Consumer
	p := &Progress{Positions: map[int]Position{0: {Next: 3, Epoch: 4}}}
	c := New(Topic{Spans: []transport.Span{{To: 3}}}, identify, func(m Message) { consumer.Judge([]Message{m}, []Claim{NoClaim}, p) })
	c.Round(nil, true)[0].Feed(transport.Fetched{Next: 3, Epochs: []transport.Epoch{{Number: 4}, {Number: 5, From: 1}},
		Records: []transport.Record{{Key: []byte("skipped")}, {Offset: 1, Key: []byte("b")}, {Offset: 2, Key: []byte("c")}}})
	if consumer.Counts[Missing] != 1 || consumer.Counts[Pending] != 2 {
		t.Errorf("got %+v", consumer)
	}
}
