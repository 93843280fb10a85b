package schedule

import (
	"slices"
	"strings"
	"testing"
	"time"
)

type message struct{ entry Entry }

func (m *message) Entry() *Entry { return &m.entry }

// parse makes a message of each word, such as "a1". Its letter is its key, and the whole word its id. A suffix puts it
// in another group (+), in none (-), or makes it run alone (!), be single (=), wait (?) or fill a batch (*).
func parse(words string, size int) (msgs []*message) {
	for i, word := range strings.Fields(words) {
		e := Entry{ID: word[:2], Key: KeyID{word[0]}, Offset: int64(i), Bytes: 10, Route: 1, Group: Group{1, size}, Alone: word[2:] == "!"}
		switch word[2:] {
		case "+":
			e.Group.ID++
		case "-":
			e.Group = Group{}
		case "=":
			e.Single = true
		case "?":
			e.Waits = func() bool { return true }
		case "*":
			e.Bytes = MaxBatchBytes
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

var start = time.Unix(1_000_000, 0)

// opened returns a scheduler that takes key h for held, and a partition with msgs.
func opened(limits Limits, msgs []*message) (*Scheduler[*message], *Partition[*message]) {
	s := New[*message](limits, func(key KeyID) bool { return key[0] == 'h' })
	p := s.Open("t", 1)
	s.Add(p, msgs, int64(len(msgs)), start)
	return s, p
}

var roomy = Limits{Workers: 8, MaxBufferedBytes: 1 << 30, BreakerKeys: 50}

func TestTurns(t *testing.T) {
	for _, c := range []struct {
		name, msgs string
		size       int
		want       string
	}{
		{"one that shares with none", "a1- a2- b1-", 9, "a1, b1"},
		{"a group, key by key", "a1 b1 a2", 9, "a1 a2 b1"},
		{"up to the group's size", "a1 b1 a2", 2, "a1 a2, b1"},
		{"not past another group", "a1 a2+ a3 b1+", 9, "a1, b1"},
		{"held keys apart, of any group", "h1- a1 h2+ h3", 1, "a1, h1 h2 h3"},
		{"one that is single", "a1 b1= c1", 9, "a1, b1, c1"},
		{"not past one that waits", "a1 a2? a3 b1? h1 h2?", 9, "a1, h1"},
		{"no more than a batch's bytes", "a1* b1", 9, "a1, b1"},
	} {
		s, _ := opened(roomy, parse(c.msgs, c.size))
		var got []string
		for turn := s.Next(start); turn != nil; turn = s.Next(start) {
			got = append(got, ids(turn.Messages))
		}
		if got := strings.Join(got, ", "); got != c.want {
			t.Errorf("%s: took %q, want %q", c.name, got, c.want)
		}
	}
}

func TestKeysThatWaitLeaveRoomForWhatTheyWaitFor(t *testing.T) {
	shut, msgs := true, parse("a1* a2", 9)
	msgs[0].entry.Waits = func() bool { return shut }
	s, p := opened(Limits{Workers: 8, MaxBufferedBytes: 1000}, msgs)
	other := s.Open("t", 1)
	s.Want(p, false)
	s.Want(other, false)
	if got, _ := s.NextFetch(); got != other || s.Next(start) != nil || s.inTheWay(p, 0, true) != nil {
		t.Fatal("a key that waits runs, or is in the way")
	}
	shut = false
	s.Recheck(start)
	if turn := s.Next(start); turn == nil || s.bytes != MaxBatchBytes+10 {
		t.Errorf("once it may go on, the turn is %v with %d bytes", turn, s.bytes)
	}
}

func TestFetchingStopsFarPastAnUnfinishedMessage(t *testing.T) {
	s, p := opened(roomy, slices.Repeat(parse("d1", 9), MaxTracked))
	s.Want(p, false)
	if got, _ := s.NextFetch(); got != nil {
		t.Error("there is room behind an unfinished message, however many follow")
	}
}

func TestBreaker(t *testing.T) {
	s, _ := opened(Limits{Workers: 8, MaxBufferedBytes: 1000, BreakerKeys: 3}, parse("a1- b1- c1- h1-", 9))
	flow := Flow{"t", 1}
	for i := range 100 {
		s.Failed(flow, KeyID{byte(i % 2)}, false, start)
	}
	if len(s.Tripped()) > 0 {
		t.Fatal("two keys opened it")
	}
	s.Failed(flow, KeyID{2}, false, start)
	probe, park, none := s.Next(start), s.Next(start), s.Next(start)
	if ids(probe.Messages) != "c1" || park.Work != Park || none != nil {
		t.Fatalf("it lets %q through, then %v, then %v", ids(probe.Messages), park, none)
	}
	if s.Tick(start.Add(time.Hour)); len(s.Tripped()) == 0 {
		t.Fatal("it closed while it held messages back")
	}
	probe.Messages[0].entry.Done, probe.Messages[0].entry.Applied = true, true
	if s.Finish(probe, start); len(s.Tripped()) > 0 {
		t.Error("a success left it open")
	}

	s, _ = opened(Limits{Workers: 8, MaxBufferedBytes: 1000, BreakerKeys: 1}, nil)
	s.Failed(flow, KeyID{}, false, start)
	if s.Tick(start.Add(quietTime)); !s.Idle() {
		t.Error("it stays open on a quiet topic")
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

func TestHotKeyIsNamedWhileItsBacklogIsInMemory(t *testing.T) {
	for n, want := range map[int]bool{100: false, 2000: true} {
		s, _ := opened(roomy, parse(strings.Repeat("a1- ", n), 1))
		turn, later := s.Next(start), start.Add(20*time.Millisecond)
		turn.Messages[0].entry.Done = true
		s.Finish(turn, later)
		s.Next(later)
		_, early := s.Hot(later)
		if _, found := s.Hot(later.Add(hotAfter)); early || found != want {
			t.Errorf("a backlog of %d is hot: %v", n, found)
		}
	}
}
