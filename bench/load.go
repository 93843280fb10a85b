package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/outbox"
)

const (
	eventType = "order.placed"
	// A payload starts with its message's number and the time of sending.
	payloadHead = 16
	// patience bounds each wait for something that must happen.
	patience = 3 * time.Minute
)

// A shape says what the messages look like.
type shape struct{ bytes, keys, topics, partitions int }

var standard = shape{bytes: 256, keys: 1000, topics: 1, partitions: 6}

// A load is a series of numbered messages and their topics. Message n has the key n % keys,
// so a gap, a repeat or a swap within a key shows.
type load struct {
	shape
	prefix string
	names  []string
	filler []byte // random, so that nothing compresses
}

func makeLoad(prefix string, s shape) *load {
	l := &load{shape: s, prefix: prefix, filler: make([]byte, s.bytes-payloadHead)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(l.filler)
	for i := range s.topics {
		l.names = append(l.names, prefix+strconv.Itoa(i))
	}
	return l
}

// newLoad creates the topics, and waits until they can be written to.
func (r *rig) newLoad(ctx context.Context, s shape) (*load, error) {
	l := makeLoad(r.name("t")+"-", s)
	created, err := r.admin.CreateTopics(ctx, int32(s.partitions), 1, nil, l.names...)
	if err = errors.Join(err, created.Error()); err != nil {
		return nil, fmt.Errorf("create topics: %w", err)
	}
	return l, until(ctx, "the topics to have leaders", func() (bool, error) {
		_, err := r.endOffsets(ctx, l)
		return err == nil, nil
	})
}

// dropLoad frees the disk. If that fails, the data goes with the broker.
func (r *rig) dropLoad(ctx context.Context, l *load) { _, _ = r.admin.DeleteTopics(ctx, l.names...) }

func (l *load) message(n int) outbox.Message {
	payload := binary.BigEndian.AppendUint64(make([]byte, 0, l.bytes), uint64(n))
	payload = binary.BigEndian.AppendUint64(payload, uint64(time.Now().UnixMicro()))
	key := n % l.keys
	return outbox.Message{
		Topic: l.names[key%l.topics], Key: []byte("key-" + strconv.Itoa(key)), Type: eventType, Payload: append(payload, l.filler...),
	}
}

// seriesSQL makes the same messages as [load.message], numbered $1 to $2 in steps, from the filler $3.
func (l *load) seriesSQL(step int) string {
	return fmt.Sprintf(`(SELECT '%[1]s' || n %% %[2]d %% %[3]d AS topic, 'key-' || n %% %[2]d AS key, '%[4]s' AS type,
		('01900000000070008000' || lpad(to_hex(%[5]d + n), 12, '0'))::uuid AS id, int8send(n) || int8send(0) || $3::bytea AS payload
		FROM generate_series($1::bigint, $2::bigint, %[6]d) n) m`, l.prefix, l.keys, l.topics, eventType, time.Now().UnixMicro()%(1<<40), step)
}

func numberOf(payload []byte) int64 { return int64(binary.BigEndian.Uint64(payload)) }
func sentAt(payload []byte) int64   { return int64(binary.BigEndian.Uint64(payload[8:])) }

// A checker is shown the records of a load, and fails at the first wrong one.
type checker struct {
	load    *load
	ordered bool // whether each key's messages were committed in order of number
	seen    []bool
	count   int
}

func (l *load) checker(total int, ordered bool) *checker {
	return &checker{load: l, ordered: ordered, seen: make([]bool, total)}
}

func (c *checker) check(key, payload []byte) error {
	if len(payload) != c.load.bytes || !bytes.Equal(payload[payloadHead:], c.load.filler) {
		return errors.New("a payload arrived changed")
	}
	n, keys := numberOf(payload), int64(c.load.keys)
	switch {
	case n < 0 || n >= int64(len(c.seen)):
		return fmt.Errorf("message %d arrived but was never sent", n)
	case string(key) != "key-"+strconv.FormatInt(n%keys, 10):
		return fmt.Errorf("message %d arrived with the key %q", n, key)
	case c.seen[n]:
		return fmt.Errorf("message %d arrived twice", n)
	case c.ordered && n >= keys && !c.seen[n-keys]:
		return fmt.Errorf("message %d arrived without message %d of its key before it", n, n-keys)
	}
	c.seen[n] = true
	c.count++
	return nil
}

func (r *rig) endOffsets(ctx context.Context, l *load) (kadm.ListedOffsets, error) {
	ends, err := r.admin.ListEndOffsets(ctx, l.names...)
	if err == nil && len(ends) != l.topics {
		err = errors.New("a topic is missing")
	}
	return ends, errors.Join(err, ends.Error())
}

// published is how many records the load's topics hold.
func (r *rig) published(ctx context.Context, l *load) (n int, err error) {
	ends, err := r.endOffsets(ctx, l)
	ends.Each(func(o kadm.ListedOffset) { n += int(o.Offset) })
	return n, err
}

// read passes the load's records to c, and then to each if it is set, until c has counted n.
func (r *rig) read(ctx context.Context, c *checker, n int, each func(*kgo.Record)) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(r.broker()), kgo.ConsumeTopics(c.load.names...), kgo.FetchMaxWait(500*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for c.count < n {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("%d of %d messages arrived: %w", c.count, n, err)
		}
		for record := range fetches.RecordsAll() {
			if err := c.check(record.Key, record.Value); err != nil {
				return err
			}
			if each != nil {
				each(record)
			}
		}
	}
	return nil
}

// until waits for a condition.
func until(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if !wait.Sleep(ctx, 10*time.Millisecond) {
			return fmt.Errorf("wait for %s: %w", what, ctx.Err())
		}
	}
}
