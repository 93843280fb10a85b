package admin

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	lagTimeout = 2 * time.Second
	kafkaRetry = 10 * time.Second
)

// A kafkaFault is remembered for a while, so that an outage does not slow every page.
type kafkaFault struct {
	err error
	at  time.Time
}

// A kafkaMemory has the last such fault. A nil one remembers nothing.
type kafkaMemory struct{ last atomic.Pointer[kafkaFault] }

func (m *kafkaMemory) remember(err error) {
	if m != nil {
		m.last.Store(&kafkaFault{err, time.Now()})
	}
}

func (m *kafkaMemory) recent() error {
	if m == nil {
		return nil
	}
	if fault := m.last.Load(); fault != nil && time.Since(fault.at) < kafkaRetry {
		return fault.err
	}
	return nil
}

// addLag replaces the replicas' own word, which misses partitions that nobody reads, with Kafka's.
func (a *Admin) addLag(ctx context.Context, consumers []ConsumerStatus) error {
	if a.kafka == nil {
		return nil
	}
	if err := a.kafkaDown.recent(); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, lagTimeout)
	defer cancel()
	var asking errgroup.Group
	asking.SetLimit(8)
	for i := range consumers {
		c := &consumers[i]
		topics := c.Topics
		switch {
		case c.Group == "" && c.Running > 0:
			continue // its own loop feeds it, under a group that we do not know
		case c.Group == "":
			topics = nil // only a guess at its group: take what that has read, if anything
		}
		asking.Go(func() error {
			lags, err := a.kafka.Lag(bounded, cmp.Or(c.Group, c.Name), topics...)
			if len(lags) > 0 {
				c.Lag = new(int64(0))
			}
			for _, l := range lags {
				*c.Lag += l.Behind
				c.TopicLags[l.Topic] += l.Behind
			}
			return err
		})
	}
	err := asking.Wait()
	if err != nil && ctx.Err() == nil && bounded.Err() != nil {
		a.kafkaDown.remember(err)
	}
	return err
}
