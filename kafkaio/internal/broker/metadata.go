package broker

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
)

// Metadata is the cluster as its brokers described it just now.
type Metadata struct {
	ClusterID  string // empty if the brokers give none
	Controller int32
	Brokers    map[int32]string // addresses by node id
	Topics     map[string]TopicMetadata
}

// TopicMetadata describes a topic, or says why the broker could not.
type TopicMetadata struct {
	Err        error // a kafka.Error, such as UnknownTopicOrPartition
	ID         TopicID
	Partitions []PartitionMetadata // by number
}

// PartitionMetadata describes a partition.
type PartitionMetadata struct {
	Leader           string // its address, or empty for none
	LeaderEpoch      int32  // -1 before Kafka 2.1
	Replicas, InSync int
}

// A TopicID tells a topic from an earlier one of the same name. It is zero before Kafka 2.8.
type TopicID [16]byte

// String returns the id as Kafka's tools print it, or "" for none.
func (id TopicID) String() string {
	if id == (TopicID{}) {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// Missing reports whether the topic does not exist.
func (t TopicMetadata) Missing() bool { return errors.Is(t.Err, kafka.UnknownTopicOrPartition) }

// Leader returns the address of a partition's leader, or a kafka.Error that says why there is none.
func (md *Metadata) Leader(tp TopicPartition) (string, error) {
	t := md.Topics[tp.Topic]
	if t.Err != nil {
		return "", t.Err
	}
	if tp.Number < 0 || int(tp.Number) >= len(t.Partitions) {
		return "", kafka.UnknownTopicOrPartition
	}
	if addr := t.Partitions[tp.Number].Leader; addr != "" {
		return addr, nil
	}
	return "", kafka.LeaderNotAvailable
}

// LeaderEpoch returns the epoch of a partition's leader, or -1 if it is not known.
func (md *Metadata) LeaderEpoch(tp TopicPartition) int32 {
	if partitions := md.Topics[tp.Topic].Partitions; tp.Number >= 0 && int(tp.Number) < len(partitions) {
		return partitions[tp.Number].LeaderEpoch
	}
	return -1
}

func (md *Metadata) addrs() []string { return slices.Collect(maps.Values(md.Brokers)) }

// Metadata asks the cluster about topics, and never creates one. A broker that is cut off from its controller goes
// on describing the past, so two are asked, and no leader is older than one that the pool has seen.
// A shared pool gives one answer to several callers, so it may describe further topics, and must not be changed.
func (p *Pool) Metadata(ctx context.Context, topics ...string) (*Metadata, error) {
	if p.Shared() {
		return p.merger.fresh(ctx, topics)
	}
	return p.askForMetadata(ctx, topics)
}

// RecentMetadata is Metadata for a caller that polls. A shared pool may repeat what it was told in the last second,
// if it asked after since and every partition had a leader.
func (p *Pool) RecentMetadata(ctx context.Context, since time.Time, topics ...string) (*Metadata, error) {
	if p.Shared() {
		if md := p.merger.recent(since, topics); md != nil && md.ClusterID == p.ClusterID() {
			return md, nil
		}
	}
	return p.Metadata(ctx, topics...)
}

func (p *Pool) askForMetadata(ctx context.Context, topics []string) (*Metadata, error) {
	ask := func(ctx context.Context, addr string) (view, error) {
		v := view{from: addr, Metadata: &Metadata{}}
		return v, p.AskRaw(ctx, addr, metadataRequest(topics, v.Metadata))
	}
	v, err := firstAnswer(ctx, p, p.candidates(), ask)
	if err != nil {
		return nil, err
	}
	// An address that the cluster does not name may be another name of any broker, so it does not count.
	others, heard := shuffled(v.addrs()), 0
	if slices.Contains(others, v.from) {
		heard++
	}
	wanted := min(2, len(others))
	brief, cancel := context.WithTimeout(ctx, 2*p.hedgeAfter())
	defer cancel()
	for from := v.from; heard < wanted; heard++ {
		others = slices.DeleteFunc(others, func(addr string) bool { return addr == from || p.isSilent(addr) })
		other, err := firstAnswer(brief, p, others, ask)
		if err != nil {
			break
		}
		v, from = reconcile(v, other), other.from
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if v.ClusterID != "" && v.ClusterID != p.cluster {
		return nil, fmt.Errorf("broker %s: %w", v.from, ErrOtherCluster)
	}
	p.leaders.advance(v.Metadata, heard >= wanted, time.Now())
	if len(v.Brokers) > 0 {
		p.known = v.addrs()
	}
	if p.last = v.from; !slices.Contains(p.known, p.last) {
		p.last = ""
	}
	return v.Metadata, nil
}

// Ping asks one broker the smallest question that needs a login.
func (p *Pool) Ping(ctx context.Context, addr string) error {
	return p.AskRaw(ctx, addr, metadataRequest(nil, &Metadata{}))
}

func metadataRequest(topics []string, into *Metadata) RawRequest {
	return RawRequest{
		// Before version 4, asking about a topic may create it.
		Key: protocol.Metadata, MinVersion: 4, MaxVersion: 12, FlexibleFrom: 9, Repeatable: true,
		Write: func(w *Writer, version int16) {
			w.Array(len(topics))
			for _, name := range topics {
				if version >= 10 {
					w.TopicID(TopicID{})
				}
				w.String(name)
				w.NoTags()
			}
			w.Int8(0) // create no topic
			if version >= 8 && version <= 10 {
				w.Int8(0) // list no permissions on the cluster,
			}
			if version >= 8 {
				w.Int8(0) // or on the topics
			}
		},
		Read: func(r *Reader, version int16) {
			*into = Metadata{Brokers: map[int32]string{}, Topics: make(map[string]TopicMetadata, len(topics))}
			for _, name := range topics {
				into.Topics[name] = TopicMetadata{Err: kafka.UnknownTopicOrPartition}
			}
			into.read(r, version)
		},
	}
}

func (md *Metadata) read(r *Reader, version int16) {
	r.Throttle()
	for range r.Array() {
		id := r.Int32()
		md.Brokers[id] = brokerAddr(r.String(), r.Int32())
		_ = r.String() // the rack
		r.SkipTags()
	}
	md.ClusterID, md.Controller = r.String(), r.Int32()
	for range r.Array() {
		t := TopicMetadata{Err: CodeError(r.Int16())}
		name := r.String()
		if version >= 10 {
			t.ID = r.TopicID()
		}
		r.Int8() // whether it is internal
		if partitions := md.readPartitions(r, version); t.Err == nil {
			t.Partitions = partitions
		}
		if version >= 8 {
			r.Int32() // permissions
		}
		r.SkipTags()
		md.Topics[name] = t
	}
	if version >= 8 && version <= 10 {
		r.Int32() // permissions
	}
}

func (md *Metadata) readPartitions(r *Reader, version int16) []PartitionMetadata {
	countNodes := func() (n int) {
		for range r.Array() {
			r.Int32()
			n++
		}
		return n
	}
	byNumber := map[int32]PartitionMetadata{}
	for range r.Array() {
		r.Int16() // an error, which says no more than the leader and the replicas do
		number := r.Int32()
		p := PartitionMetadata{Leader: md.Brokers[r.Int32()], LeaderEpoch: -1}
		if version >= 7 {
			p.LeaderEpoch = r.Int32()
		}
		p.Replicas, p.InSync = countNodes(), countNodes()
		if version >= 5 {
			countNodes() // those offline
		}
		r.SkipTags()
		byNumber[number] = p
	}
	partitions := make([]PartitionMetadata, len(byNumber))
	for i := range partitions {
		partitions[i] = byNumber[int32(i)]
	}
	return partitions
}

// Coordinator returns the address of the broker in charge of a group or a transactional id.
func (p *Pool) Coordinator(ctx context.Context, kind kafka.CoordinatorKeyType, key string) (string, error) {
	res, err := AskAny[*findcoordinator.Response](ctx, p, &findcoordinator.Request{Key: key, KeyType: int8(kind)})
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
