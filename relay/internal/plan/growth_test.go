package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/store/relay/relaydata"
	"github.com/postroom/postroom/internal/transport"
	"github.com/postroom/postroom/internal/wire"
)

// A modelLog is a topic of the model, until it is made anew.
type modelLog struct {
	id      string
	extents []transport.Extent
	// copies says where each message is, by its number.
	copies map[int][]wire.End
	// backup is a layout that was once stored, or nil.
	backup *relaydata.Layout
}

func newModelLog(id string, partitions int) *modelLog {
	return &modelLog{id: id, extents: make([]transport.Extent, partitions), copies: map[int][]wire.End{}}
}

// modelPartition moves keys both to new partitions and among the old ones.
func modelPartition(key []byte, count int) int { return []int{14, 9, 22}[key[0]] % count }

// append adds a record, and checks that an inbox would take each earlier message of its key first.
func (m *model) append(msg *transport.Message, partition int) {
	seq, log := int(msg.Time.Unix()), m.logs[msg.Topic]
	after, _ := wire.ParseAfter(msg.After)
	if after.TopicID != log.id {
		after.Ends = nil
	}
	comesFirst := func(at wire.End) bool {
		return at.Partition == partition || at.Offset < log.extents[at.Partition].Start ||
			slices.ContainsFunc(after.Ends, func(e wire.End) bool { return e.Partition == at.Partition && at.Offset < e.Offset })
	}
	for earlier, e := range m.all[:seq] {
		if msg.Key == nil || e.discarded || !slices.Equal(e.key, msg.Key) {
			continue
		}
		if copies := log.copies[earlier]; len(copies) > 0 && !slices.ContainsFunc(copies, comesFirst) {
			m.fatalf("KeyOrder: message %d in partition %d says %q, but message %d is at %v", seq, partition, msg.After, earlier, copies)
		}
	}
	for _, e := range after.Ends {
		if e.Partition == partition || e.Offset > log.extents[e.Partition].End {
			m.fatalf("NoStall: message %d in partition %d waits for %v, which is not before it", seq, partition, e)
		}
	}
	log.copies[seq] = append(log.copies[seq], wire.End{Partition: partition, Offset: log.extents[partition].End})
	log.extents[partition].End++
}

func (m *model) survey() {
	s, log := m.surveys[0], m.logs[m.surveys[0].Topic]
	if m.surveys = m.surveys[1:]; m.off["cluster"] || m.off[fmt.Sprint("leaderless ", s.Topic, 0)] {
		m.planner.Surveyed(s, nil, errors.New("no leader"), m.now)
	} else {
		m.planner.Surveyed(s, log.extents[:s.Partitions], nil, m.now)
	}
}

// mergeOne moves the newest message of the topics' partition queues, and reports whether there was one.
func (m *model) mergeOne(topics []string) bool {
	for _, seq := range slices.Backward(m.seqs()) {
		if q := &m.stored[seq].queue; q.Level == relaydata.PartitionLevel && slices.Contains(topics, q.Topic) {
			q.Level, q.Slot = relaydata.TopicLevel, 0
			return true
		}
	}
	return false
}

func (m *model) saveLayouts() {
	maps.Copy(m.layouts, m.pending.Layouts)
	m.pending.Layouts = nil
}

// changeLog adds partitions, makes the topic anew, expires records, or takes or restores a backup of the layout.
func (m *model) changeLog() {
	topic := modelTopics[m.random.IntN(5)/4]
	log := m.logs[topic]
	switch n := m.random.IntN(12); {
	case n < 5 && len(log.extents) < 7:
		log.extents = append(log.extents, make([]transport.Extent, 1+m.random.IntN(2))...)
	case n == 5 && len(m.surveys) == 0 && m.pending == nil && m.planner.write.Layouts == nil:
		m.logs[topic] = newModelLog(log.id+"+", 1+m.random.IntN(4))
	case n == 6:
		e := &log.extents[m.random.IntN(len(log.extents))]
		e.Start, m.now = e.End, m.now.Add(surveyEvery)
	case n > 6 && log.backup != nil && m.random.IntN(2) == 0:
		m.layouts[topic] = *log.backup
		m.crash()
	case n > 6 && log.backup == nil && m.layouts[topic].TopicID == log.id:
		log.backup = new(m.layouts[topic])
		log.backup.Unconfirmed = true
	}
}

// sent returns the partition and header that a key's next message gets.
func (m *model) sent(key byte) string {
	m.enqueue()
	seq := len(m.all) - 1
	*m.all[seq] = modelMessage{topic: "a", key: []byte{key}}
	for {
		m.read()
		m.route()
		m.write()
		if m.inFlight = m.planner.Requests(m.now); len(m.inFlight) > 0 {
			b := &m.inFlight[0].Batches[0]
			msg := *b.Messages[0]
			m.appear(&msg, b.Partition)
			b.Sent = 1
			m.planner.Answered(m.inFlight[0], m.now)
			for m.stored[int64(seq)] != nil {
				m.write()
			}
			return fmt.Sprint(b.Partition, " ", msg.After)
		}
	}
}

func TestOnlyMovedKeysAreMarkedUntilTheirRecordsExpire(t *testing.T) {
	t.Parallel()
	m := newModel(t, 1)
	m.crash()
	log := m.logs["a"]
	expect := func(key byte, want string) {
		t.Helper()
		if got := m.sent(key); got != want {
			t.Fatalf("key %d is sent as %q, want %q", key, got, want)
		}
	}
	expect(0, "0 ")
	expect(1, "1 ")
	log.extents = append(log.extents, make([]transport.Extent, 2)...)
	expect(0, "2 a;1000000000000;0:1")
	expect(1, "1 ")
	m.crash()
	expect(0, "2 a;1000000000000;0:1")

	log.extents[0].Start, m.now = 1, m.now.Add(time.Hour)
	m.route()
	m.route() // the survey
	expect(0, "2 ")
}

// Enqueue leaves 2 KiB under Kafka's default limit, of which the relay's other headers and the batch take up to 600 bytes.
func TestTheHeaderFitsTheRoomThatEnqueueLeaves(t *testing.T) {
	t.Parallel()
	grown := topic{route: transport.Route{Partition: func(_ []byte, count int) int { return count - 1 }}}
	for i := range maxGrowths {
		from := 10_000 + 100*i
		grown.layout.Growths = append(grown.layout.Growths, relaydata.Growth{
			From: from, To: from + 100, Unseen: true, Time: time.Now().UnixMilli(), Ends: slices.Repeat([]int64{1 << 62}, from+100)})
	}
	header := grown.after([]byte("k"), 0)
	after, ok := wire.ParseAfter(header)
	if !ok || len(header) > 1400 || after.Ends[len(after.Ends)-1].Partition != 9_999 {
		t.Errorf("the header has %d bytes, or lacks the oldest growth: %s", len(header), header)
	}
}
