package schedule

import (
	"cmp"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

type message struct{ entry Entry }

func (m *message) Entry() *Entry { return &m.entry }

// parse makes a message of each word, such as "a1". Its letter is its key, and the whole word its id. A suffix puts it
// in another group (+), in none (-), or makes it run alone (!).
func parse(words string, size int) (msgs []*message) {
	for i, word := range strings.Fields(words) {
		e := Entry{ID: word[:2], Key: KeyID{word[0]}, Offset: int64(i), Bytes: 10, Group: Group{1, size}, Alone: word[2:] == "!"}
		switch word[2:] {
		case "+":
			e.Group.ID++
		case "-":
			e.Group = Group{}
		}
		msgs = append(msgs, &message{e})
	}
	return msgs
}

func ids(msgs []*message) string {
	var all []string
	for _, m := range msgs {
		all = append(all, m.entry.ID)
	}
	return strings.Join(all, " ")
}

func TestTake(t *testing.T) {
	for _, c := range []struct {
		name, msgs string
		size       int
		work       Work
		want       string
	}{
		{"one that shares with none", "a1- a2- b1-", 9, Run, "a1"},
		{"a group, key by key", "a1 b1 a2", 9, Run, "a1 a2 b1"},
		{"up to the group's size", "a1 b1 a2", 2, Run, "a1 a2"},
		{"not past another group", "a1 a2+ a3 b1+ c1", 9, Run, "a1 c1"},
		{"no held key", "h1 a1 h2", 9, Run, "a1"},
		{"held keys of any group", "h1- a1 h2+ h3", 1, Park, "h1 h2 h3"},
	} {
		p := NewPartition[*message](func(key KeyID) bool { return key[0] == 'h' })
		p.Add(parse(c.msgs, c.size), 100)
		if got := ids(p.Take(c.work).Messages); got != c.want {
			t.Errorf("%s: took %q, want %q", c.name, got, c.want)
		}
	}
}

func TestMemoryBounds(t *testing.T) {
	p, msgs := NewPartition[*message](func(KeyID) bool { return false }), parse("a1 b1 c1", 9)
	msgs[0].entry.Bytes = MaxBatchBytes
	p.Add(msgs, 3)
	if !p.HasRoom(2*MaxBatchBytes, 1) || p.HasRoom(2*MaxBatchBytes, 2) {
		t.Error("the partition does not keep to its share")
	}
	if got := ids(p.Take(Run).Messages); got != "a1" {
		t.Errorf("took %q, although a1 fills a batch", got)
	}
	p.Add(slices.Repeat(parse("d1", 9), MaxTracked), 4)
	if p.HasRoom(1<<40, 1) {
		t.Error("there is room behind an unfinished message, however many follow")
	}
}

func TestNextTransaction(t *testing.T) {
	for _, c := range []struct {
		name, msgs, blocked string
		copies              bool
		want                string
	}{
		{"up to the group's size", "a1 b1 a2 c1", "", false, "a1 b1 a2"},
		{"nothing behind a blocked one", "a1 b1 a2", "a1", false, "b1"},
		{"none if each key is blocked", "a1 b1 a2", "a1 b1", false, ""},
		{"nothing behind another group", "a1 b1+ b2 a2", "", false, "a1 a2"},
		{"a suspect alone", "a1! b1", "", false, "a1"},
		{"without a suspect", "a1 b1! b2", "", false, "a1"},
		{"past a copy", "a1 a1 a2", "", true, "a1 a2"},
		{"not past a conflict", "a1 a1 a2", "", false, "a1"},
	} {
		got := NextTransaction(parse(c.msgs, 3), func(m *message) bool { return strings.Contains(c.blocked, m.entry.ID) },
			func(_, _ *message) bool { return c.copies })
		if ids(got) != c.want {
			t.Errorf("%s: got %q, want %q", c.name, ids(got), c.want)
		}
	}
}

// Workers take, finish and return batches at random, beside fetches with gaps and keys that come to be held.
// The model is the list of messages that have not been returned as done.
func TestModel(t *testing.T) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("POSTROOM_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("POSTROOM_SEED=%d", seed)
	var (
		random  = rand.New(rand.NewPCG(seed, 0))
		p       = NewPartition[*message](func(KeyID) bool { return random.IntN(4) == 0 })
		model   []*message
		batches []Batch[*message]
		taken   = map[KeyID]bool{}
		end     int64
	)
	firstOf := func(key KeyID) *message {
		return model[slices.IndexFunc(model, func(m *message) bool { return m.entry.Key == key && !m.entry.Done })]
	}
	finish := func(m *message) {
		if firstOf(m.entry.Key) != m {
			t.Fatalf("KeyOrder: offset %d runs before an earlier message of its key", m.entry.Offset)
		}
		m.entry.Done = true
	}
	const fetching = 20_000
	for step := 0; step < fetching || len(model) > 0; step++ {
		switch work, action := Work(random.IntN(2)), random.IntN(3); {
		case step > 2*fetching:
			t.Fatalf("NoStall: %d messages never finish", len(model))
		case step == 0 || action == 0 && step < fetching && p.HasRoom(600, 2):
			var fetched []*message
			for range random.IntN(6) {
				group := []Group{{}, {1, 4}, {2, 2}}[random.IntN(3)]
				fetched = append(fetched, &message{Entry{ID: strconv.FormatInt(end, 10), Key: KeyID{byte(random.IntN(8))}, Offset: end, Bytes: 10, Group: group}})
				end += 1 + random.Int64N(2)
			}
			end += random.Int64N(2)
			p.Add(fetched, end)
			model = append(model, fetched...)
		case action == 1 && p.Waiting(work) > 0:
			b := p.Take(work)
			for _, m := range b.Messages {
				if group := b.Messages[0].entry.Group; taken[m.entry.Key] || work == Run && (m.entry.Group != group || len(b.Messages) > max(group.Size, 1)) {
					t.Fatalf("offset %d does not belong in its batch", m.entry.Offset)
				}
			}
			for _, m := range b.Messages {
				taken[m.entry.Key] = true
			}
			batches = append(batches, b)
		case action == 2 && len(batches) > 0:
			i := random.IntN(len(batches))
			b := batches[i]
			for _, m := range NextTransaction(b.Messages, func(*message) bool { return random.IntN(5) == 0 }, nil) {
				finish(m)
			}
			for _, m := range b.Messages {
				delete(taken, m.entry.Key)
			}
			p.Return(b)
			batches, model = slices.Delete(batches, i, i+1), Unfinished(model)
		}
		want := end
		if len(model) > 0 {
			want = model[0].entry.Offset
		}
		if p.Next() != want || p.bytes != 10*len(model) {
			t.Fatalf("step %d: at offset %d with %d bytes, want %d with %d", step, p.Next(), p.bytes, want, 10*len(model))
		}
	}
	if len(p.keys) > 0 || p.offsets.tracked > 0 {
		t.Errorf("%d keys and %d offsets are left", len(p.keys), p.offsets.tracked)
	}
}
