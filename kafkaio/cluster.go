package kafkaio

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

// hedgeAfter is how long one broker has to answer a question before the next is asked as well.
const hedgeAfter = time.Second

// askAny puts a read-only question to the brokers in turn, and returns the first answer.
// A frozen broker delays it by hedgeAfter, not by the timeout.
func askAny[R protocol.Message](ctx context.Context, p *pool, req protocol.Message) (R, error) {
	type answer struct {
		addr string
		res  R
		err  error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	addrs := p.candidates()
	answers := make(chan answer, len(addrs))
	var failed answer
	for asked, heard := 0, 0; heard < len(addrs); {
		var hedge <-chan time.Time
		if asked < len(addrs) {
			addr := addrs[asked]
			asked++
			asking.Go(func() {
				res, err := ask[R](ctx, p, addr, req)
				answers <- answer{addr, res, err}
			})
			hedge = time.After(min(hedgeAfter, p.client.timeout/4))
		}
		select {
		case <-hedge:
		case a := <-answers:
			if a.err == nil {
				p.mu.Lock()
				p.last = a.addr
				p.mu.Unlock()
				return a.res, nil
			}
			heard++
			// The same fault gives the same error, whatever the order of asking.
			if failed.err == nil || a.addr < failed.addr {
				failed = a
			}
		}
	}
	return failed.res, failed.err
}

// candidates lists every broker that we know of, with the one that last answered first.
func (p *pool) candidates() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	addrs := slices.Concat(p.client.brokers, p.known)
	slices.Sort(addrs)
	addrs = slices.Compact(addrs)
	rand.Shuffle(len(addrs), func(i, j int) { addrs[i], addrs[j] = addrs[j], addrs[i] })
	if i := slices.Index(addrs, p.last); i > 0 {
		addrs[0], addrs[i] = addrs[i], addrs[0]
	}
	return addrs
}

// A layout is the cluster as one broker described it just now.
type layout struct {
	id         string
	controller int32
	brokers    map[int32]string // addresses by node id
	topics     map[string]topicLayout
}

type topicLayout struct {
	err        error                        // a kafka.Error, such as UnknownTopicOrPartition
	partitions []metadata.ResponsePartition // by number
}

// leader returns the address of a partition's leader, or a kafka.Error that says why there is none.
func (l *layout) leader(topic string, partition int32) (string, error) {
	t := l.topics[topic]
	if t.err != nil {
		return "", t.err
	}
	if partition < 0 || int(partition) >= len(t.partitions) {
		return "", kafka.UnknownTopicOrPartition
	}
	addr, ok := l.brokers[t.partitions[partition].LeaderID]
	if !ok {
		return "", kafka.LeaderNotAvailable
	}
	return addr, nil
}

// layout asks a broker about topics. It is never answered from a cache, and never creates a topic.
func (p *pool) layout(ctx context.Context, topics ...string) (*layout, error) {
	// A nil list would mean every topic.
	res, err := askAny[*metadata.Response](ctx, p, &metadata.Request{TopicNames: append([]string{}, topics...)})
	if err != nil {
		return nil, err
	}
	l := &layout{
		id:         res.ClusterID,
		controller: res.ControllerID,
		brokers:    make(map[int32]string, len(res.Brokers)),
		topics:     make(map[string]topicLayout, len(topics)),
	}
	known := make([]string, len(res.Brokers))
	for i, b := range res.Brokers {
		known[i] = brokerAddr(b.Host, b.Port)
		l.brokers[b.NodeID] = known[i]
	}
	for _, name := range topics {
		l.topics[name] = topicLayout{err: kafka.UnknownTopicOrPartition}
	}
	for _, t := range res.Topics {
		if t.ErrorCode != 0 {
			l.topics[t.Name] = topicLayout{err: kafka.Error(t.ErrorCode)}
			continue
		}
		slices.SortFunc(t.Partitions, func(a, b metadata.ResponsePartition) int { return int(a.PartitionIndex - b.PartitionIndex) })
		l.topics[t.Name] = topicLayout{partitions: t.Partitions}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(known) > 0 {
		p.known = known
	}
	if !slices.Contains(known, p.last) {
		p.last = "" // a broker that the cluster has dropped may have a stale view
	}
	return l, nil
}

// coordinator returns the address of the broker in charge of a group or a transactional id.
func (p *pool) coordinator(ctx context.Context, kind kafka.CoordinatorKeyType, key string) (string, error) {
	res, err := askAny[*findcoordinator.Response](ctx, p, &findcoordinator.Request{Key: key, KeyType: int8(kind)})
	if err != nil {
		return "", err
	}
	if res.ErrorCode != 0 {
		return "", fmt.Errorf("find the coordinator of %q: %w", key, kafka.Error(res.ErrorCode))
	}
	return brokerAddr(res.Host, res.Port), nil
}

func brokerAddr(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// codeError turns an error code from an answer into an error, or nil.
func codeError(code int16) error {
	if code == 0 {
		return nil
	}
	return kafka.Error(code)
}
