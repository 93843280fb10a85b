package broker

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// A scriptedCluster answers each question when the test says so.
type scriptedCluster struct {
	asked   [][]string
	answers chan error
}

func newScripted() (*scriptedCluster, *merger) {
	c := &scriptedCluster{answers: make(chan error, 1)}
	return c, newMerger(func(ctx context.Context, topics []string) (*Metadata, error) {
		c.asked = append(c.asked, slices.Sorted(slices.Values(topics)))
		md := &Metadata{Controller: int32(len(c.asked)), Topics: map[string]TopicMetadata{}}
		for _, name := range topics {
			md.Topics[name] = TopicMetadata{Partitions: []PartitionMetadata{{Leader: "broker"}}}
		}
		md.Topics["leaderless"] = TopicMetadata{Partitions: []PartitionMetadata{{}}}
		select {
		case err := <-c.answers:
			return md, err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
}

func TestCallersShareTheNextQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, m := newScripted()
		call := func(ctx context.Context, topic string, question int32) {
			go func() {
				md, err := m.fresh(ctx, []string{topic})
				if question == 0 && !errors.Is(err, context.Canceled) || question > 0 && (err != nil || md.Controller != question) {
					t.Errorf("%s: got %+v and %v, want the answer to question %d", topic, md, err, question)
				}
			}()
			synctest.Wait()
		}
		leaving, leave := context.WithCancel(t.Context())
		call(t.Context(), "a", 1)
		call(leaving, "b", 0)
		call(t.Context(), "a", 2) // the first question was asked before this call
		call(t.Context(), "c", 2)
		c.answers <- nil
		synctest.Wait()
		leave()
		synctest.Wait()
		c.answers <- nil
		synctest.Wait()
		if len(c.asked) != 2 || !slices.Equal(c.asked[1], []string{"a", "b", "c"}) {
			t.Errorf("the questions are %q", c.asked)
		}

		leaving, leave = context.WithCancel(t.Context())
		call(leaving, "d", 0)
		leave()
		m.running.Wait() // no answer comes, so this shows that the question left with its caller
	})
}

func TestOnlyRecentAndWholeAnswersAreRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, m := newScripted()
		ask := func(err error, topics ...string) {
			c.answers <- err
			_, _ = m.fresh(t.Context(), topics)
			synctest.Wait()
		}
		expect := func(want bool, why string, since time.Time, topics ...string) {
			t.Helper()
			if got := m.recent(since, topics) != nil; got != want {
				t.Errorf("%s: repeated is %v", why, got)
			}
		}
		var never time.Time
		expect(false, "before any question", never)
		ask(nil, "a", "b")
		expect(true, "just asked", never, "a")
		expect(true, "no topics", never)
		expect(false, "the caller has had a failure since", time.Now(), "a")
		expect(false, "an unknown topic", never, "a", "c")
		expect(false, "a partition without a leader", never, "leaderless")
		time.Sleep(recentFor)
		expect(false, "too old", never, "a")
		ask(nil, "a")
		expect(true, "included in another's question", never, "b")
		ask(errors.New("down"))
		expect(false, "after a failure", never)
		ask(nil, "b")
		time.Sleep(wantedFor + time.Second)
		ask(nil, "a")
		expect(false, "no longer wanted", never, "b")
	})
}

func TestTurnsAddUpToTheBound(t *testing.T) {
	sum := 0
	for _, n := range turnsOf {
		sum += n
	}
	if sum != MaxSharedConnections {
		t.Errorf("the turns add up to %d", sum)
	}
}
